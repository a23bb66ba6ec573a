"""Which of the project's pipelines a backfill runs.

History records items as the pipelines left them, so leaving out one that cleans would falsify it, while
running one that writes would put last year's prices into the user's database. Each is tried under a guard.
One that the guard stops is left out if crawls never saw it alter an item, and otherwise the user must choose.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from scrapy_history.crawl.pipelines import FingerprintPipeline, HistoryPipeline, RawBodyPipeline
from scrapy_history.crawl.watching import is_media, path_of
from scrapy_history.errors import UsageError
from scrapy_history.store.conduct import Conduct

_OURS = (RawBodyPipeline, FingerprintPipeline, HistoryPipeline)


class Way(Enum):
    RUN = auto()
    GUARDED = auto()
    STORED = auto()
    ABSENT = auto()
    OFF = auto()


class Choice(NamedTuple):
    name: str
    way: Way
    why: str
    conduct: Conduct | None = None

    @property
    def runs(self) -> bool:
        return self.way not in (Way.ABSENT, Way.OFF)


class Pipelines:
    def __init__(self, order: Sequence[type], wanted: Collection[str] | None) -> None:
        """`wanted` has names or import paths, or "all" or "none"."""
        end = next((n for n, kind in enumerate(order) if issubclass(kind, _OURS[1:])), None)
        if end is None or not any(issubclass(kind, HistoryPipeline) for kind in order):
            raise UsageError(
                "HistoryPipeline is switched off for this spider, so a backfill would record nothing."
            )
        self.theirs = [kind for kind in order if not issubclass(kind, _OURS)]
        names = {name for kind in self.theirs for name in (kind.__name__, path_of(kind))}
        if unknown := sorted(set(wanted or ()) - names - {"all", "none"}):
            known = ", ".join(kind.__name__ for kind in self.theirs) or "none"
            raise UsageError(f"This spider has no pipeline {unknown[0]}. Its pipelines: {known}.")
        self.choices = {path_of(kind): _choose(kind, order.index(kind) > end, wanted) for kind in self.theirs}

    def learn(self, conduct: Mapping[str, Conduct]) -> None:
        self.choices = {path: choice._replace(conduct=conduct[path]) for path, choice in self.choices.items()}

    def leave_out(self, path: str, why: str) -> None:
        """For one that was stopped. It raises unless the items are sure to be right without it."""
        choice = self.choices[path]
        if choice.way is Way.GUARDED and choice.conduct and choice.conduct.is_passive:
            why = f"{why}, and crawls never saw it alter an item"
            self.choices[path] = choice._replace(way=Way.ABSENT, why=why)
            return
        if choice.way is Way.GUARDED:
            altered = choice.conduct and choice.conduct.altered
            why += (
                ", and crawls saw it alter items"
                if altered
                else ", and no crawl has watched its code of today"
            )
        others = [
            each.name for each in self.choices.values() if each.way is Way.GUARDED and each is not choice
        ]
        also = f" The list must also have those of {', '.join(others)} that only clean items." * bool(others)
        raise UsageError(
            f"{choice.name} may both change items and write elsewhere: {why}. Say which pipelines are to run "
            f"on the old items: --pipelines {choice.name}, or --pipelines none.{also} Those that you name "
            "run unguarded, in a dry run too. HISTORY_BACKFILL_PIPELINES keeps the choice."
        )


def _choose(kind: type, late: bool, wanted: Collection[str] | None) -> Choice:
    name = kind.__name__
    if late:
        return Choice(name, Way.OFF, "it comes after history")
    if is_media(kind):
        return Choice(name, Way.STORED, "it downloads nothing, and items get the results that the run stored")
    if wanted is None:
        return Choice(name, Way.GUARDED, "it only computes")
    return Choice(
        name, Way.OFF if {"all", name, path_of(kind)}.isdisjoint(wanted) else Way.RUN, "as you chose"
    )
