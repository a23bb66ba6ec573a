"""Going on from what was applied of an open run, so as not to derive the whole run again."""

from collections.abc import Collection
from dataclasses import replace

from sqlalchemy import Connection

from scrapy_history.rules.history.versions import Sighting
from scrapy_history.store.settling.by_ids import ByIds
from scrapy_history.store.settling.deriving.deriver import Deriver
from scrapy_history.store.settling.deriving.facts import observed_facts
from scrapy_history.store.settling.settle_context import Tail

_LAST_SIGHTINGS = ByIds("SELECT id, last_seen, record FROM items WHERE id {ids} AND snapshot + 0 = :snapshot")


class Continuation:
    """Its `deriver` is like the one given, but reads only the run's tail."""

    def __init__(self, whole: Deriver, tail: Tail) -> None:
        self._tail = tail
        self.deriver = replace(whole, context=whole.context.with_tail(tail), since=tail.since)

    def among(self, tx: Connection, items: Collection[int]) -> set[int]:
        """The items whose stored history leads up to the tail.

        It doesn't if some of their values were never applied, or if another of their pages counts now.
        """
        rows = _LAST_SIGHTINGS.rows(tx, items, snapshot=self._tail.id)
        last = {item: (at, record) for item, at, record in rows}
        return {
            item
            for item, facts in observed_facts(tx, self._tail, last).items()
            if any(isinstance(fact, Sighting) and (fact.at, fact.record) == last[item] for fact in facts)
        }
