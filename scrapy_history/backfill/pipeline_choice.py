"""Which of the project's pipelines a backfill runs.

History records items as the pipelines left them, so leaving out one that cleans would falsify it, while
running one that writes would put last year's prices into the user's database. Each is tried under a guard.
One that the guard stops is left out if crawls never saw it alter an item, and otherwise the user must choose.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from scrapy_history.errors import UsageError
from scrapy_history.pipelines import FingerprintPipeline, HistoryPipeline, RawBodyPipeline
from scrapy_history.recording.pipeline_watch import is_media, path_of
from scrapy_history.store.recording.pipeline_effects import PipelineEffects

_OURS = (RawBodyPipeline, FingerprintPipeline, HistoryPipeline)


class Handling(Enum):
    RUN = auto()
    GUARDED = auto()
    STORED = auto()
    LEFT_OUT = auto()
    OFF = auto()


class Choice(NamedTuple):
    name: str
    handling: Handling
    why: str
    conduct: PipelineEffects | None = None
    gets_items: bool = True

    @property
    def altered(self) -> bool:
        return self.conduct is not None and self.conduct.altered

    @property
    def runs(self) -> bool:
        return self.handling not in (Handling.LEFT_OUT, Handling.OFF)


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

    def learn(self, conduct: Mapping[str, PipelineEffects]) -> None:
        self.choices = {path: choice._replace(conduct=conduct[path]) for path, choice in self.choices.items()}
        for path, choice in self.choices.items():
            if choice.handling is Handling.OFF and choice.altered:
                self.choices[path] = choice._replace(why=f"{choice.why}, although crawls saw it alter items")

    def leave_out(self, path: str, why: str) -> None:
        """For one that was stopped. It raises unless the items are sure to be right without it."""
        choice = self.choices[path]
        if choice.handling is Handling.GUARDED and not choice.gets_items:
            self.choices[path] = choice._replace(handling=Handling.OFF, why=f"{why}, and it gets no items")
            return
        if choice.handling is Handling.GUARDED and choice.conduct and choice.conduct.is_passive:
            why = f"{why}, and crawls never saw it alter an item"
            self.choices[path] = choice._replace(handling=Handling.LEFT_OUT, why=why)
            return
        if choice.handling is Handling.GUARDED:
            why += ", and " + (
                "crawls saw it alter items" if choice.altered else "no crawl has watched its code of today"
            )
        raise UsageError(
            f"{choice.name} may be needed, and may do harm: {why}. Say which pipelines are to run on the old "
            f"items: {self._options(choice)}. Those that you name run unguarded, in a dry run too. "
            "HISTORY_BACKFILL_PIPELINES keeps the choice."
        )

    def _options(self, doubtful: Choice) -> str:
        others = [
            each
            for each in self.choices.values()
            if each.handling is Handling.GUARDED and each is not doubtful
        ]
        needed = [each.name for each in others if each.altered]
        with_it, without = ",".join([*needed, doubtful.name]), ",".join(needed) or "none"
        text = f"--pipelines {with_it} with it, or --pipelines {without} without"
        unwatched = [
            each.name for each in others if not (each.altered or (each.conduct and each.conduct.met))
        ]
        return text + f", and add those of {', '.join(unwatched)} that clean items" * bool(unwatched)


def _choose(kind: type, late: bool, wanted: Collection[str] | None) -> Choice:
    name = kind.__name__
    if late:
        return Choice(name, Handling.OFF, "it comes after history")
    if is_media(kind):
        return Choice(
            name, Handling.STORED, "it downloads nothing, and items get the results that the run stored"
        )
    if wanted is None:
        return Choice(name, Handling.GUARDED, "it only computes", gets_items=hasattr(kind, "process_item"))
    return Choice(
        name,
        Handling.OFF if {"all", name, path_of(kind)}.isdisjoint(wanted) else Handling.RUN,
        "as you chose",
    )
