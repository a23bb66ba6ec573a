"""What one item's events in a period add up to."""

from collections.abc import Sequence
from typing import Literal

from scrapy_history.rules.terms import Kind
from scrapy_history.rules.values.differences import Differences
from scrapy_history.rules.values.nesting import outer_field
from scrapy_history.store.queries.events import Event, EventReader

Presence = Literal["new", "removed", "reappeared", "came_and_went"]


def net_presence(kinds: Sequence[str]) -> Presence | None:
    """From the kinds of its events. None for an item that was there throughout."""
    if kinds[-1] == Kind.REMOVED:
        return "came_and_went" if kinds[0] in (Kind.NEW, Kind.REAPPEARED) else "removed"
    if kinds[0] == Kind.NEW:
        return "new"
    return "reappeared" if Kind.REAPPEARED in kinds else None


def net_differences(reader: EventReader, events: Sequence[Event]) -> Differences:
    """Each value before its first change and after its last. An item that is new or gone has none."""
    if not (events[0].old and events[-1].new):
        return {}
    steps = [event for event in events if event.new]
    # Field by field, since an imported table that lacks a column says nothing about it.
    first: dict[str, Event] = {}
    last: dict[str, Event] = {}
    for event in steps:
        for field in map(outer_field, event.differences):
            first.setdefault(field, event)
            last[field] = event
    net: Differences = {}
    for field, begun in first.items():
        ended = last[field]
        found = begun.differences if begun is ended else reader.differences(begun.old, ended.new, begun.past)
        net |= {name: pair for name, pair in found.items() if outer_field(name) == field}
    for correction in (event for event in steps if event.change.kind == Kind.CORRECTED):
        for name in misread(correction):
            net.pop(name, None)
            if pair := reader.differences(correction.new, last[outer_field(name)].new).get(name):
                net[name] = pair
    return net


def misread(correction: Event) -> list[str]:
    """The values that can't be compared with their earlier selves. A respelled amount still can."""
    fields = correction.change.fields
    return [name for name in correction.differences if fields[name].difference != 0]
