"""Reading a body through its chain: its own frame, that frame's base, and so on."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, select

from scrapy_history.store import bulk
from scrapy_history.store.bodies.body_tables import body_frames
from scrapy_history.store.bodies.frames import Cache, decode

MAX_DEPTH = 2
NO_BASE = 0

_LINKS = bulk.text(
    "SELECT f.id, f.base_id, f.data AS frame, s.data AS spare, h.sha256, h.size, h.state FROM body_frames f "
    "JOIN body_hashes h ON h.id = f.id LEFT JOIN body_spares s ON s.id = f.id WHERE f.id IN :keys"
)


class Link(NamedTuple):
    """One frame of a chain, with what is needed to check it."""

    id: int
    base_id: int
    frame: bytes
    spare: bytes | None
    sha256: bytes
    size: int
    state: int


# Keyed by all that went into decoding, so that a hit can't hide damage done since.
Decoded = Cache[bytes]


class Chains:
    """Some frames and all their bases, by id. Decoding needs no transaction."""

    def __init__(self, decoded: Decoded) -> None:
        self.links: dict[int, Link] = {}
        self.faulty: set[int] = set()
        self.decoded = decoded

    def load(self, tx: Connection, ids: Iterable[int]) -> "Chains":
        wanted = set(ids)
        while wanted := wanted - self.links.keys() - {NO_BASE}:
            links = [Link._make(row) for row in bulk.among(tx, _LINKS, wanted)]
            self.links.update((link.id, link) for link in links)
            wanted = {link.base_id for link in links}
        return self

    def chain(self, id: int) -> list[Link]:
        """From the frame down to the one that stands alone; empty if it doesn't get there."""
        found: list[Link] = []
        while id in self.links and len(found) <= MAX_DEPTH:
            found.append(self.links[id])
            id = found[-1].base_id
        return found if id == NO_BASE else []

    def read(self, id: int, *, keep: bool = False) -> bytes | None:
        """None where it is damaged. Frames that fail, even where the spare serves, are put in `faulty`."""
        chain = self.chain(id)
        if not chain:
            self.faulty.add(id)
            return None
        data, base_sha256 = b"", b""
        for link in reversed(chain):
            found = self._decode(link, data, base_sha256, keep or link.id != id)
            if found is None:
                return None
            data, base_sha256 = found, link.sha256
        return data

    def sound(self, ids: Iterable[int]) -> list[Link]:
        """The frames of those that can be read, each after its bases."""
        readable = (id for id in ids if self.read(id) is not None)
        return list({link.id: link for id in readable for link in reversed(self.chain(id))}.values())

    def _decode(self, link: Link, base: bytes, base_sha256: bytes, keep: bool) -> bytes | None:
        if link.spare is not None and link.spare != link.frame:
            self.faulty.add(link.id)
        for frame in (link.frame,) if link.spare is None else (link.frame, link.spare):
            key = link.sha256, base_sha256, frame
            data = self.decoded.get(key)
            if data is None:
                data = decode(frame, base, link.sha256, link.size)
                if data is not None and keep:
                    self.decoded.put(key, data, len(data) + len(frame))
            if data is not None:
                return data
        self.faulty.add(link.id)
        return None


def dependants(tx: Connection, ids: Iterable[int]) -> set[int]:
    """All that stands on these frames, at any depth."""
    on_these = select(body_frames.c.id).where(bulk.is_in(body_frames.c.base_id))
    found: set[int] = set()
    level = set(ids)
    while level:
        level = {row.id for row in bulk.among(tx, on_these, level)} - found
        found |= level
    return found


def within_budget(
    rows: Sequence[Row[Any]], budget: int, size: Callable[[Row[Any]], int] = attrgetter("size")
) -> Sequence[Row[Any]]:
    """The first rows, at least one, whose sizes fit the budget."""
    for count, total in enumerate(accumulate(map(size, rows))):
        if count and total > budget:
            return rows[:count]
    return rows
