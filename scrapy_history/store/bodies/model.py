"""What goes into the body store and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from scrapy_history.errors import NotFoundError


class BodyState(IntEnum):
    """Stored as numbers. The first two are the bodies whose frames are wanted for their own sake."""

    STORED = 0
    DAMAGED = 1
    COLD = 2
    PRUNED = 3
    FORGOTTEN = 4
    TOO_LARGE = 5

    @property
    def word(self) -> str:
        return self.name.lower().replace("_", " ")


LOCAL = (BodyState.STORED.value, BodyState.DAMAGED.value)
KEPT = (*LOCAL, BodyState.COLD.value)


@dataclass(frozen=True, slots=True)
class NewBody:
    """`data` is None for a body over the size limit. `page` is the URL whose keyframe it builds on."""

    sha256: bytes
    size: int
    data: bytes | None
    page: str
    host: str
    met_at: int


@dataclass(frozen=True, slots=True)
class PagePast:
    """A page's bodies, oldest first, each with the time since when it had it; and what a 304 replays."""

    bodies: Sequence[tuple[bytes, int]]
    replayed: bytes | None = None


@dataclass(frozen=True)
class Usage:
    """`bodies` and `raw_bytes` count what is kept, here or cold. `stored_bytes` leaves out spare copies."""

    bodies: int
    raw_bytes: int
    stored_bytes: int
    spare_bytes: int
    cold_bytes: int


@dataclass(frozen=True)
class BodyCounts:
    """The bodies that an operation took: their size as fetched, and as stored, bases aside.

    `remains` tells the user, in sentences, what `forget` could not reach.
    """

    bodies: int = 0
    raw_bytes: int = 0
    stored_bytes: int = 0
    remains: tuple[str, ...] = ()

    def __add__(self, other: "BodyCounts") -> "BodyCounts":
        return BodyCounts(
            self.bodies + other.bodies,
            self.raw_bytes + other.raw_bytes,
            self.stored_bytes + other.stored_bytes,
            self.remains + other.remains,
        )


_EXPLANATIONS = {
    "missing": "is not in this store",
    "too large": "was over HISTORY_MAX_BODY_SIZE, so only its hash was kept",
    "pruned": "was pruned: only its hash is kept",
    "forgotten": "was erased by `forget`",
    "damaged": "is damaged. Restore a backup; a crawl that meets the same bytes also stores it again",
    "cold": "is in the cold store",
}


class BodyUnavailable(NotFoundError):
    """`reason` is "missing", "too large", "pruned", "forgotten", "damaged" or "cold"."""

    def __init__(self, sha256: bytes, reason: str, detail: str = "") -> None:
        super().__init__(sha256, reason, detail)
        self.sha256 = sha256
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"The body {self.sha256.hex()} {_EXPLANATIONS[self.reason]}. {self.detail}".rstrip()
