"""Values that flip back and forth, night after night."""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from scrapy_history.rules.times import DAY, to_micros
from scrapy_history.rules.values.differences import Leaf
from scrapy_history.rules.values.normal_form import normal_json
from scrapy_history.store.queries.events import Event, EventReader

# There and back twice: once is an offer that ended.
_FLIPS = 4
# Whatever recurs once a week, like a weekend's price, leaves a pause at least this long.
_PAUSE = 7 * DAY // 2


class Flip(NamedTuple):
    at: int
    spider: str | None
    old: Leaf
    new: Leaf


def earlier_flapping(reader: EventReader, event: Event, name: str) -> list[Flip] | None:
    """None unless the value is flapping. Else its last flip each way, as far as it was flapping by then."""
    flips = list(islice(_earlier_flips(reader, event, name), _FLIPS + 1))
    return flips[: len(flips) - _FLIPS + 1] if len(flips) + 1 >= _FLIPS else None


def _earlier_flips(reader: EventReader, event: Event, name: str) -> Iterator[Flip]:
    """Those between the same two values with no pause, the latest first."""
    at, left = to_micros(event.change.at), event.differences[name][1]
    for newer, older in pairwise(event.past.versions()):
        if at - newer.at >= _PAUSE:
            return
        if pair := reader.differences(older.record, newer.record).get(name):
            if normal_json(pair[0].normal) != normal_json(left.normal):
                return
            yield Flip(newer.at, newer.spider, *pair)
            at, left = newer.at, pair[1]
