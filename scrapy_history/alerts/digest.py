"""What a run's digest says, as JSON and as plain text. Both have a bounded size."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from scrapy_history.alerts.alert_rules import Rule
from scrapy_history.alerts.chat_text import LONGEST_WORDS, field_words, link, one_line, spelled, words
from scrapy_history.alerts.matching_news import Match, match_news
from scrapy_history.alerts.outbox import Due, News
from scrapy_history.rules.times import iso
from scrapy_history.rules.values import keys
from scrapy_history.rules.values.amounts import signed_percent
from scrapy_history.rules.values.codec import plain
from scrapy_history.rules.values.text_diff import excerpts
from scrapy_history.store.queries.events import Change, FieldChange
from scrapy_history.store.queries.run_list import Run

Digest = dict[str, Any]

_MOST_BYTES = 500_000
_MOST_FIELDS = 20
_FIELDS_IN_A_LINE = 3
_FLAPPING = " is flapping: no more alerts while it goes on"
_LONGEST_VALUE = 300
# Discord takes 2,000 characters, the fewest among the common chat services.
_LONGEST_TEXT = 1800


def make_digest(
    due: Due, runs: Sequence[Run], news: Iterable[News], rules: Sequence[Rule], most_events: int
) -> Digest | None:
    """`runs` has a row for each of the run's datasets. None where no rule matches."""
    verdicts = {_verdict(run) for run in runs} if due.verdict_is_news else set()
    matched = Counter(rule.text for rule in rules if rule.is_about_runs and rule.verb in verdicts)
    events: list[dict[str, Any]] = []
    total = size = 0
    item_rules = [rule for rule in rules if not rule.is_about_runs]
    for each in news if item_rules else ():
        if match := match_news(each, item_rules, due):
            change = each.event.change
            matched.update(["retracted"] if change.retracts else [rule.text for rule in match.rules])
            total += 1
            if len(events) < most_events and size < _MOST_BYTES:
                events.append(_event(change, match))
                size += len(json.dumps(events[-1]))
    if not matched:
        return None
    run = runs[0]
    digest = {
        "id": keys.digest(f"{run.spider} {run.id} {due.mark} {due.after} {due.until}"),
        "spider": run.spider,
        "run": run.id,
        "started_at": iso(run.started_at),
        "datasets": [
            {
                "dataset": r.dataset,
                "verdict": _verdict(r),
                "reasons": list(map(_cut, r.reasons)),
                "items": r.items,
            }
            for r in runs
        ],
        "matched": dict(matched),
        "events": events,
        "omitted": total - len(events),
        "after": due.after,
    }
    digest["title"] = _title(digest)
    return digest | {"text": _text(digest)}


def _verdict(run: Run) -> str | None:
    """A spider's first run has no dataset to judge if it gave no items, but it can have gone wrong."""
    return run.verdict or ("partial" if run.reasons else None)


def _event(change: Change, match: Match) -> dict[str, Any]:
    names = islice(sorted(change.fields, key=lambda name: name not in match.fields), _MOST_FIELDS)
    event = {
        "id": change.cursor,
        "dataset": change.dataset,
        "key": change.key,
        "label": change.label,
        "url": change.url,
        "kind": change.kind,
        "at": iso(change.at),
        "rules": [rule.text for rule in match.rules],
        "retracts": change.retracts,
        "fields": {_cut(name): _field(change.fields[name]) for name in names},
    }
    return event | {"flapping": list(map(_cut, match.flapping[:_MOST_FIELDS]))} if match.flapping else event


def _field(change: FieldChange) -> dict[str, Any]:
    old, new = _cut(change.old), _cut(change.new)
    if old is not None and new is not None:
        whole = spelled(plain(change.old)), spelled(plain(change.new))
        if max(map(len, whole)) > _LONGEST_VALUE:
            old, new = excerpts(*whole, _LONGEST_VALUE)
    moved = {
        "difference": change.difference,
        "percent": change.percent,
        "measured_from": change.measured_from,
    }
    return {"old": old, "new": new} | {
        name: _cut(value) for name, value in moved.items() if value is not None
    }


def _cut(value: Any) -> Any:
    text = spelled(value := plain(value))
    return value if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _title(digest: Digest) -> str:
    counts = ", ".join(f"{rule} ({count:,})" for rule, count in digest["matched"].items())
    return words(f"{digest['spider']}, run {digest['run']}: {counts}", 200)


def _text(digest: Digest) -> str:
    return "\n".join(filter(None, [digest["title"], bodies(digest)[0]]))


def bodies(digest: Digest) -> list[str]:
    """The text below the title, longest first, with ever fewer lines. Each says what it leaves out."""
    verdicts = []
    for each in digest["datasets"][:3]:
        if each["verdict"] not in ("complete", None):
            name, why = each["dataset"] or digest["spider"], "; ".join(each["reasons"])
            verdicts.append(words(f"{name} is {each['verdict']}{why and ': '}{why}", 300))
    lines: list[str] = []
    several = len(digest["datasets"]) > 1
    for line in (_line(event, several) for event in digest["events"]):
        if len("\n".join([digest["title"], *verdicts, *lines, line])) > _LONGEST_TEXT - 100:
            break
        lines.append(line)

    def body(verdicts: list[str], shown: int) -> str:
        more = len(digest["events"]) + digest["omitted"] - shown
        rest = [f"And {more:,} more: scrapy history changes --after {digest['after']}"] if more else []
        return "\n".join([*verdicts, *lines[:shown], *rest])

    return [*(body(verdicts, shown) for shown in range(len(lines), -1, -1)), body([], 0)]


def _line(event: dict[str, Any], names_dataset: bool) -> str:
    label, key, url = event["label"], event["key"], link(event["url"])
    item = (
        words(key)
        if label is None
        else words(label)
        if key in (label, url)
        else f"{words(label)} ({words(key)})"
    )
    shown = list(islice(event["fields"].items(), 0 if event["kind"] == "removed" else _FIELDS_IN_A_LINE))
    steps = [
        f"{field_words(name)} {_step(pair)}{_FLAPPING * (name in event.get('flapping', ()))}"
        for name, pair in shown
    ]
    if shown and (more := len(event["fields"]) - len(shown)):
        steps.append("and more" if len(event["fields"]) == _MOST_FIELDS else f"and {more} more")
    where = f" in {words(event['dataset'])}" if names_dataset else ""
    head = f"{event['kind']} {item}{where}{':' if steps else ''}"
    return " ".join(filter(None, [head, ", ".join(steps), "" if url == item else url]))


def _step(pair: dict[str, Any]) -> str:
    if pair["old"] is None and "measured_from" not in pair:
        return words(pair["new"])
    step = " → ".join(map(words, excerpts(one_line(pair["old"]), one_line(pair["new"]), LONGEST_WORDS)))
    if "percent" not in pair:
        return step
    start = f" from {words(pair['measured_from'])}" if "measured_from" in pair else ""
    return f"{step} ({signed_percent(pair['percent'])}{start})"
