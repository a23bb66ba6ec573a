"""An answer under examination."""

from dataclasses import dataclass

from scrapy_history.rules.history.doubts import Streak
from scrapy_history.rules.terms import Doubt, Flag
from scrapy_history.store.settling.looks import Line


@dataclass(slots=True, eq=False)
class Case:
    """`shown` is the line, with the body of its redirect's target if it got none itself."""

    line: Line
    shown: Line
    good: Line | None
    streak: Streak | None
    doubt: Doubt | None = None
    undecided: bool = False

    @property
    def is_newcomer(self) -> bool:
        return self.good is None or (self.line.gave and not self.good.gave)


def is_as_whole(line: Line, other: Line) -> bool:
    """As far as its size and its flags tell."""
    if not (line.size and other.size) or line.status >= 300 or line.redirects != other.redirects:
        return False
    if (line.flags | other.flags) & Flag.OPEN_ENDED or line.flags & ~other.flags & Flag.COMPLAINS:
        return False
    return other.size < 1.25 * line.size < 2.5 * other.size
