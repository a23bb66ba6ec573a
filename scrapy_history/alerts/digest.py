"""What a run's digest says, as JSON and as plain text. Both have a bounded size."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from scrapy_history.alerts.alert_rules import Rule
from scrapy_history.alerts.outbox import Due, News
from scrapy_history.rules.times import iso
from scrapy_history.rules.values import keys
from scrapy_history.rules.values.codec import plain
from scrapy_history.store.queries.run_list import Run

Digest = dict[str, Any]

_MOST_BYTES = 500_000
_MOST_FIELDS = 20
_LONGEST_VALUE = 300
# Discord takes 2,000 characters, the fewest among the common chat services.
_LONGEST_TEXT = 1800
_LONGEST_WORDS = 80
# What chat services would turn into a tag, a mention, a labelled link or a code block.
_MARKUP = str.maketrans("<>[]`@", "‹›()'＠")
_ENTITY = re.compile(r"&(?=#?\w+;)")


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
        if fitting := [rule for rule in item_rules if rule.matches(each.about, each.differences)]:
            matched.update(["retracted"] if each.change.retracts else [rule.text for rule in fitting])
            total += 1
            if len(events) < most_events and size < _MOST_BYTES:
                events.append(_event(each, fitting))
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


def _event(news: News, rules: Sequence[Rule]) -> dict[str, Any]:
    change, asked = news.change, {rule.field for rule in rules}
    names = islice(sorted(change.fields, key=lambda name: name not in asked), _MOST_FIELDS)
    return {
        "id": change.cursor,
        "dataset": news.dataset,
        "key": change.key,
        "kind": change.kind,
        "at": iso(change.at),
        "rules": [rule.text for rule in rules],
        "retracts": change.retracts,
        "fields": {
            _cut(name): {"old": _cut(change.fields[name].old), "new": _cut(change.fields[name].new)}
            for name in names
        },
    }


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _cut(value: Any) -> Any:
    text = _spelled(value := plain(value))
    return value if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _words(value: Any, longest: int = _LONGEST_WORDS) -> str:
    """One line that no service reads as markup. The JSON has the value itself."""
    text = " ".join(("(empty)" if value is None else _spelled(value)).split())
    text = text if len(text) <= longest else f"{text[:longest]}…"
    text = "".join("\ufffd" if unicodedata.category(c) in ("Cc", "Cf", "Cs") else c for c in text)
    return _ENTITY.sub("＆", text.translate(_MARKUP))


def _title(digest: Digest) -> str:
    counts = ", ".join(f"{rule} ({count:,})" for rule, count in digest["matched"].items())
    return _words(f"{digest['spider']}, run {digest['run']}: {counts}", 200)


def _text(digest: Digest) -> str:
    return "\n".join(filter(None, [digest["title"], bodies(digest)[0]]))


def bodies(digest: Digest) -> list[str]:
    """The text below the title, longest first, with ever fewer lines. Each says what it leaves out."""
    verdicts = []
    for each in digest["datasets"][:3]:
        if each["verdict"] not in ("complete", None):
            name, why = each["dataset"] or digest["spider"], "; ".join(each["reasons"])
            verdicts.append(_words(f"{name} is {each['verdict']}{why and ': '}{why}", 300))
    lines: list[str] = []
    for line in map(_line, digest["events"]):
        if len("\n".join([digest["title"], *verdicts, *lines, line])) > _LONGEST_TEXT - 100:
            break
        lines.append(line)

    def body(verdicts: list[str], shown: int) -> str:
        more = len(digest["events"]) + digest["omitted"] - shown
        rest = [f"And {more:,} more: scrapy history changes --after {digest['after']}"] if more else []
        return "\n".join([*verdicts, *lines[:shown], *rest])

    return [*(body(verdicts, shown) for shown in range(len(lines), -1, -1)), body([], 0)]


def _line(event: dict[str, Any]) -> str:
    fields = [
        f"{_words(name)} {_words(pair['old'])} → {_words(pair['new'])}"
        if pair["old"] is not None
        else f"{_words(name)} {_words(pair['new'])}"
        for name, pair in islice(event["fields"].items(), 0 if event["kind"] == "removed" else 3)
    ]
    return f"{event['kind']} {_words(event['key'])}{': ' if fields else ''}{', '.join(fields)}"
