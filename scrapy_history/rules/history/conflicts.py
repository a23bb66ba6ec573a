"""Choosing among several observations of one key in one run."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Candidate(NamedTuple, Generic[T]):
    page: int
    url: str
    at: int
    visit: int
    place: int  # in an imported file, where a later record wins; otherwise 0
    filled: int
    fingerprint: bytes
    data: str
    payload: T


class Choice(NamedTuple, Generic[T]):
    """`sightings` are what counts, `page` is the winner's, and `outvoted` is 0 unless it was a conflict."""

    sightings: list[T]
    page: int
    outvoted: int


def _rank(candidate: Candidate[T]) -> tuple[int, int, str, bytes, str]:
    return -candidate.place, -candidate.filled, candidate.url, candidate.fingerprint, candidate.data


def choose(candidates: Sequence[Candidate[T]]) -> Choice[T]:
    visits: dict[tuple[int, int], list[Candidate[T]]] = defaultdict(list)
    for candidate in sorted(candidates, key=lambda candidate: (candidate.at, candidate.visit)):
        visits[candidate.page, candidate.visit].append(candidate)
    pages: dict[int, list[Candidate[T]]] = defaultdict(list)
    last_values: dict[int, set[bytes]] = {}
    for (page, _), rivals in visits.items():
        pages[page].append(min(rivals, key=_rank))
        last_values[page] = {rival.fingerprint for rival in rivals}
    winner = min((sightings[-1] for sightings in pages.values()), key=_rank)
    outvoted = len(set().union(*last_values.values())) - 1
    return Choice([sighting.payload for sighting in pages[winner.page]], winner.page, outvoted)
