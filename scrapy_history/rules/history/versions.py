"""From one item's sightings and removals, in time order, to its versions and events.

Records, processes, pages and bodies appear as the store's ids; a `Reader` answers questions about them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from scrapy_history.rules.terms import Kind


class Evidence(NamedTuple):
    record: int
    process: int
    page: int
    body: int | None
    status: int | None
    fetched_at: int


class Sighting(NamedTuple):
    at: int
    record: int
    snapshot: int
    process: int
    body: int | None
    input: int | None
    page: int = 0
    status: int | None = None

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.record, self.process, self.page, self.body, self.status, self.at)


class Presence(NamedTuple):
    """An empty observation: the item is there, with no values to go by."""

    at: int


class Miss(NamedTuple):
    """A run that started `at` didn't find the item. With `removal`, that makes it removed as of then."""

    at: int
    snapshot: int
    removal: int | None


Fact = Sighting | Presence | Miss


class Version(NamedTuple):
    number: int
    kind: Kind
    valid_from: int
    window_from: int | None
    snapshot: int
    evidence: Evidence
    valid_to: int | None = None
    removal_at: int | None = None  # the start of the run that decided on its removal
    # The time of each correction, with the evidence that it replaced.
    # Evidence also gives way to the first that knows a column which an imported table lacked.
    corrections: tuple[tuple[int, Evidence], ...] = ()
    # The fields that changed, where an import keeps the two versions' records from showing it.
    changed: tuple[str, ...] | None = None

    def as_it_stood(self, at: int) -> "Version":
        """Open again, and without the corrections that came after `at`."""
        kept = tuple(correction for correction in self.corrections if correction[0] <= at)
        undone = self.corrections[len(kept) :]
        evidence = undone[0][1] if undone else self.evidence
        return self._replace(valid_to=None, removal_at=None, evidence=evidence, corrections=kept)


class Event(NamedTuple):
    kind: Kind
    at: int
    decided_at: int
    snapshot: int
    old_record: int | None
    new_record: int | None


class Reader(Protocol):
    def same_values(self, old_record: int, new_record: int) -> bool: ...

    def reveals(self, old_record: int, new_record: int) -> bool:
        """Whether the new record fills a tracked field that is unknown in the old."""

    def changed_beside_import(self, shown: Evidence, old: Sighting, new: Sighting) -> tuple[str, ...] | None:
        """The fields that changed, if the version `shown` or the new sighting is an import's."""

    def same_extractor(self, old: Sighting, new: Sighting) -> bool: ...

    def precedence(self, sighting: Sighting) -> tuple[bytes, int, bytes]:
        """The fingerprint, then whatever else orders sightings regardless of their arrival."""

    def confirmed_before(self, snapshot: int) -> int | None:
        """When an earlier run of the same job last saw all that there was."""


@dataclass(slots=True)
class Timeline:
    """The tail of an item's history: its latest versions, and the events since it was picked up."""

    versions: list[Version] = field(default_factory=list)
    last: Sighting | None = None
    first_seen: int | None = None
    missing_since: int | None = None
    as_of: int | None = None
    events: list[Event] = field(default_factory=list)

    def extend(self, facts: Sequence[Fact], reader: Reader) -> None:
        """All of `facts` are later than `as_of`."""
        present_at = None
        for fact in in_order(facts, reader):
            if isinstance(fact, Miss):
                if fact.at != present_at:
                    self._miss(fact)
            else:
                present_at = fact.at
                if isinstance(fact, Sighting):
                    self._sight(fact, reader)
                if self.versions and self.versions[-1].valid_to is None:
                    self.missing_since = None
            self.as_of = fact.at

    def _sight(self, now: Sighting, reader: Reader) -> None:
        last, self.last = self.last, now
        if last is None:
            self.first_seen = now.at
            self._open(Kind.NEW, now, None, reader.confirmed_before(now.snapshot), reader)
            return
        current = self.versions[-1]
        if current.removal_at is not None:
            confirmed = max(current.removal_at, reader.confirmed_before(now.snapshot) or current.removal_at)
            self._open(Kind.REAPPEARED, now, last, confirmed, reader)
        elif reader.same_values(last.record, now.record):
            if reader.reveals(last.record, now.record):
                self._replace_evidence(now)
        elif reader.same_extractor(last, now):
            self._succeed(Kind.CHANGED, now, last, reader)
        elif same_input(last, now):
            self._replace_evidence(now)
            self.events.append(Event(Kind.CORRECTED, now.at, now.at, now.snapshot, last.record, now.record))
        else:
            self._succeed(Kind.UNCERTAIN, now, last, reader)

    def _replace_evidence(self, now: Sighting) -> None:
        current = self.versions[-1]
        corrections = (*current.corrections, (now.at, current.evidence))
        self.versions[-1] = current._replace(evidence=now.evidence, corrections=corrections)

    def _succeed(self, kind: Kind, now: Sighting, last: Sighting, reader: Reader) -> None:
        self.versions[-1] = self.versions[-1]._replace(valid_to=now.at)
        self._open(kind, now, last, last.at, reader)

    def _open(
        self, kind: Kind, now: Sighting, last: Sighting | None, window_from: int | None, reader: Reader
    ) -> None:
        number = self.versions[-1].number + 1 if self.versions else 1
        changed = reader.changed_beside_import(self.versions[-1].evidence, last, now) if last else None
        self.versions.append(
            Version(number, kind, now.at, window_from, now.snapshot, now.evidence, changed=changed)
        )
        old_record = last.record if last else None
        self.events.append(Event(kind, now.at, now.at, now.snapshot, old_record, now.record))

    def _miss(self, miss: Miss) -> None:
        if self.last is None or self.versions[-1].valid_to is not None:
            return
        if self.missing_since is None:
            self.missing_since = miss.at
        # A run that is still open isn't judged yet, but what it has seen already rules a removal out.
        if miss.removal is not None and miss.removal > self.last.at:
            self.versions[-1] = self.versions[-1]._replace(valid_to=miss.removal, removal_at=miss.at)
            self.events.append(
                Event(Kind.REMOVED, miss.removal, miss.at, miss.snapshot, self.last.record, None)
            )


def same_input(old: Sighting, new: Sighting) -> bool:
    return old.body is not None and old.input is not None and (old.body, old.input) == (new.body, new.input)


def in_order(facts: Sequence[Fact], reader: Reader) -> Sequence[Fact]:
    """By time, with one sighting for each instant, and misses after whatever else shares theirs."""
    if len(facts) < 2:
        return facts
    sightings: dict[int, Sighting] = {}
    others: list[Fact] = []
    for fact in facts:
        if not isinstance(fact, Sighting):
            others.append(fact)
        elif (rival := sightings.get(fact.at)) is None or reader.precedence(fact) > reader.precedence(rival):
            sightings[fact.at] = fact
    return sorted([*sightings.values(), *others], key=lambda fact: (fact.at, isinstance(fact, Miss)))
