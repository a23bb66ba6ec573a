"""Events as the rows of a table, for templates/events.html."""

from collections.abc import Sequence
from typing import NamedTuple

from scrapy_history.alerts.alert_rules import concerns
from scrapy_history.rules.values.field_paths import parse_path
from scrapy_history.rules.values.text_diff import Differ
from scrapy_history.store.queries.events import Change, FieldChange
from scrapy_history.web.field_diff import Field, field
from scrapy_history.web.item_rows import short_keys
from scrapy_history.web.words import key_words, text_of

_FIELDS = 4
_LONGEST = 300


class EventRow(NamedTuple):
    event: Change
    short_key: str
    fields: list[Field]


def event_rows(events: Sequence[Change], wanted: str | None = None, order: str = "") -> list[EventRow]:
    """The `wanted` field comes first, then the amounts that moved most, then the short values."""
    differ, rows = Differ(), []
    short = short_keys([key_words(event.key) for event in events])

    def rank(entry: tuple[str, FieldChange]) -> tuple[bool, float, bool]:
        name, change = entry
        percent = change.percent or 0
        size = {"drop": percent, "rise": -percent}.get(order, -abs(percent))
        is_wanted = wanted is not None and concerns(wanted, name, parse_path(name).field)
        return not is_wanted, size, len(text_of(change.new or change.old)) > _LONGEST // 10

    for event in events:
        first = sorted(event.fields.items(), key=rank)[:_FIELDS]
        fields = [_field(differ, event.kind, name, change) for name, change in first]
        rows.append(EventRow(event, short[key_words(event.key)], fields))
    return rows


def _field(differ: Differ, kind: str, name: str, change: FieldChange) -> Field:
    old = change.new if kind == "new" else change.old
    new = old if kind == "removed" else change.new
    if kind == "corrected":  # nothing moved on the site
        return field(differ, name, old, new, _LONGEST)
    return field(differ, name, old, new, _LONGEST, change.percent, change.difference, change.measured_from)
