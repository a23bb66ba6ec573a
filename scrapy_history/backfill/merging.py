"""Which lines of a run's manifest a backfill replaces, and which still stand with their observations."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from scrapy_history.rules.terms import Outcome

Key = tuple[int, int]  # a page and a visit


class Line(NamedTuple):
    parent: int | None
    outcome: int
    items: int
    made_up: bool  # it stands for start() or an errback, whose items no stored page proves

    @property
    def replayed(self) -> bool:
        return self.outcome != Outcome.UNSTORED


class Verdicts(NamedTuple):
    void: set[Key]  # the backfill's lines that don't count
    standing: set[Key]  # old lines that stand whole
    shared: set[Key]  # old lines that stand for the items that the backfill didn't find


def what_stands(
    old: Mapping[Key, Line], new: Mapping[Key, Line], doubted: Collection[int], thorough: bool
) -> Verdicts:
    """`thorough` says that the spider ran to its end, so what it didn't ask for it no longer wants."""
    old = {key: line for key, line in old.items() if line.replayed}
    parents = {page: line.parent for (page, _), line in sorted(old.items(), reverse=True)}
    troubled = {key[0] for key, line in new.items() if line.outcome == Outcome.EXCEPTION}
    void = {key for key, line in new.items() if key[0] in doubted or _is_void(line, old.get(key))}
    # These lead somewhere new today, which may be the way to whatever they led to or gave before.
    diverted = {line.parent for key, line in new.items() if not line.replayed and key[0] not in parents}
    answered = {key[0] for key, line in new.items() if key not in void and line.replayed}
    stuck = {key[0] for key in void} | {key[0] for key, line in new.items() if not line.replayed}
    # For each page, whether what lies behind it and wasn't asked for again still stands.
    keeps = {page: not thorough or page in diverted or page in troubled for page in answered}
    keeps |= dict.fromkeys(stuck - answered, True)
    standing, shared = set(), set()
    for key, line in old.items():
        if key in void or (key not in new and key[0] not in answered and _stands(key[0], parents, keeps)):
            standing.add(key)
        elif key[0] in answered and keeps[key[0]] and line.items > (new[key].items if key in new else 0):
            shared.add(key)
    return Verdicts(void, standing, shared)


def _is_void(now: Line, then: Line | None) -> bool:
    if now.made_up:
        return True
    if not now.replayed:
        # As a start request it would make the run cover what it never did.
        return then is not None or now.parent is None
    return now.outcome == Outcome.EXCEPTION and then is not None and then.outcome != Outcome.EXCEPTION


def _stands(page: int | None, parents: Mapping[int, int | None], keeps: dict[int, bool]) -> bool:
    """By its nearest ancestor that was asked for again. With none, today's spider has no say."""
    walked: dict[int, None] = {}
    while page is not None and page not in keeps and page not in walked:
        walked[page] = None
        page = parents.get(page)
    stands = page is None or keeps.get(page, True)
    keeps.update(dict.fromkeys(walked, stands))
    return stands
