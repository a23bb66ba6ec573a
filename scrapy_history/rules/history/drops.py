"""Telling a real drop from broken pagination, by what became of the missing items' pages."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

from scrapy_history.rules.terms import Whereabouts

# A shortfall under FEW means little, and so does one within this share of the items.
FEW = 3
_TOLERATED = 0.1
# The most pages that a run asks for, unless it is to confirm every removal.
MOST_PROBES = 20
# A low count that nothing explains is real once it has lasted this many runs, and the policy's time.
LASTING_RUNS = 3


class Drop(StrEnum):
    """Why a run is low. Stored with its counts."""

    EMPTY = "empty"
    GONE = "gone"
    UNLINKED = "unlinked"
    UNANSWERED = "unanswered"
    UNEXPLAINED = "unexplained"


def is_much(part: float, whole: int) -> bool:
    return part > _TOLERATED * whole and part >= min(FEW, whole)


@dataclass
class Evidence:
    """The missing items, counted by where they are: as probes found them, and as the run itself did."""

    probed: Counter[Whereabouts] = field(default_factory=Counter)
    found: Counter[Whereabouts] = field(default_factory=Counter)

    def explain(self, baseline: int, may_ask: bool) -> Drop:
        """The probes are a sample of the pages that the run didn't fetch, and stand for them all."""
        unasked, asked = self.found[Whereabouts.UNASKED], self.probed.total()
        missing = self.found.total() + asked
        estimate: Counter[Whereabouts] = Counter(self.found)
        for where, count in self.probed.items():
            estimate[where] += count + round(unasked * count / asked)
        if not asked:
            estimate[Whereabouts.UNANSWERED if may_ask else Whereabouts.NOT_SHOWN] += unasked
        left = 0
        for where, drop in (
            (Whereabouts.THERE, Drop.UNLINKED),
            (Whereabouts.FURTHER_ON, Drop.UNLINKED),
            (Whereabouts.UNANSWERED, Drop.UNANSWERED),
            (Whereabouts.NOT_SHOWN, Drop.UNEXPLAINED),
        ):
            left += estimate[where]
            if left and (is_much(left, baseline) or 2 * left >= missing):
                return drop
        return Drop.GONE if missing else Drop.UNEXPLAINED
