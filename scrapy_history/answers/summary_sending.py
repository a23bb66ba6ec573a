"""Sending a summary through the alert receivers: JSON for webhooks, the page for mail, and text for chat."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from scrapy_history.alerts.chat_text import link, words
from scrapy_history.alerts.receivers import Message, Receiver
from scrapy_history.alerts.sending import send_with_retries
from scrapy_history.answers import summary_outline as outline
from scrapy_history.answers.summary_types import Summary
from scrapy_history.errors import UsageError
from scrapy_history.rules.times import iso
from scrapy_history.rules.values.keys import digest

if TYPE_CHECKING:
    from scrapy.settings import BaseSettings

_LONGEST_LINE = 400
# Discord takes 2,000 characters, the fewest among the common chat services.
_LONGEST_TEXT = 1800


@dataclass(frozen=True)
class SummaryDelivery:
    """`problem` says why it wasn't sent."""

    receiver: str
    problem: str | None


def send_summary(summary: Summary, settings: "BaseSettings | Mapping[str, Any]") -> list[SummaryDelivery]:
    from scrapy_history.alerts.alert_settings import shared_receivers

    spiders = sorted({spider for each in summary.datasets for spider in each.spiders})
    receivers, timeout = shared_receivers(settings, spiders)
    if not receivers:
        raise UsageError(
            "There is nobody to send the summary to. Set HISTORY_ALERT_WEBHOOK or HISTORY_ALERT_APPRISE "
            "in the project's settings, or choose with --dataset a spider that has receivers of its own."
        )
    message = as_message(summary)

    def send(receiver: Receiver) -> SummaryDelivery:
        failure = send_with_retries(receiver, message, timeout)
        return SummaryDelivery(receiver.name, failure.why if failure else None)

    with ThreadPoolExecutor(len(receivers), "history-summary") as pool:
        return list(pool.map(send, receivers))


def as_message(summary: Summary) -> Message:
    title = words(f"{outline.title(summary)}: {outline.headline(summary)}", 200)
    bodies = list(dict.fromkeys(_bodies(summary)))
    body = next((body for body in bodies if len(title) + len(body) < _LONGEST_TEXT), bodies[-1])
    data = json.dumps(asdict(summary), default=iso)
    head = {"type": "summary", "id": digest(data), "title": title, "text": f"{title}\n{body}"}
    return Message(head | json.loads(data), bodies, summary.to_html())


def _bodies(summary: Summary) -> Iterator[str]:
    """Longest first. All lists shrink alike, and each says what it leaves out."""
    tables = outline.tables(summary)
    rows = max((len(table.rows) for table in tables), default=0)
    while rows > 3:
        yield _body(summary, [(table, rows) for table in tables], rows)
        rows = rows * 3 // 4
    # The first list is the one that people look for, so it keeps its rows the longest.
    for first, others in ((3, 3), (3, 2), (3, 1), (3, 0), (2, 0), (1, 0), (0, 0)):
        yield _body(summary, [(t, others if place else first) for place, t in enumerate(tables)], first)
    yield f"{outline.period(summary)}\nDetails: scrapy history summary"


def _body(summary: Summary, tables: Sequence[tuple[outline.Table, int]], matters: int) -> str:
    lines = [outline.period(summary)]
    shown = summary.attention[:matters]
    if total := summary.totals["attention"]:
        lines += ["", f"Needs attention ({total:,})", *(f"- {_words(matter.message)}" for matter in shown)]
        lines += [outline.more(total - len(shown))] * (0 < len(shown) < total)
    lines += ["", *(_words(row.line) for row in outline.runs_table(summary).rows)]
    lines += map(_words, outline.notes(summary))
    is_cut = len(shown) < total
    for table, most in tables:
        rows = table.rows[:most]
        lines += [*[""] * bool(rows), _words(table.heading), *map(_line, rows)]
        lines += [outline.more(table.total - len(rows))] * (0 < len(rows) < table.total)
        is_cut = is_cut or len(rows) < table.total
    if is_cut:
        lines += ["", f"The whole lists: {_words(summary.command)}"]
    return "\n".join(lines)


def _line(row: outline.Row) -> str:
    return f"- {_words(row.line)} {link(row.url) if row.url else ''}".rstrip()


def _words(text: str) -> str:
    return words(text, _LONGEST_LINE)
