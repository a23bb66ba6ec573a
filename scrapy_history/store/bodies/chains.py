"""Reading a body through the frames that it stands on."""

from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import Connection

from scrapy_history.store.bodies.frames import Cache, decode
from scrapy_history.store.legacy import Row

MAX_DEPTH = 2
NO_BASE = 0


class Link(NamedTuple):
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
        self._decoded = decoded

    def load(self, tx: Connection, ids: Iterable[int]) -> "Chains":
        wanted = set(ids)
        while wanted := wanted - self.links.keys() - {NO_BASE}:
            rows = tx.among(
                "SELECT f.id, f.base_id, f.data, s.data, h.sha256, h.size, h.state FROM body_frames f "
                "JOIN body_hashes h ON h.id = f.id LEFT JOIN body_spares s ON s.id = f.id WHERE f.id IN ?",
                wanted,
            )
            self.links.update((row[0], Link(*row)) for row in rows)
            wanted = {row[1] for row in rows}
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
            data = self._decoded.get(key)
            if data is None:
                data = decode(frame, base, link.sha256, link.size)
                if data is not None and keep:
                    self._decoded.put(key, data, len(data) + len(frame))
            if data is not None:
                return data
        self.faulty.add(link.id)
        return None


def dependants(tx: Connection, ids: Iterable[int]) -> set[int]:
    """All that stands on these frames, at any depth."""
    found: set[int] = set()
    level = set(ids)
    while level:
        level = {row[0] for row in tx.among("SELECT id FROM body_frames WHERE base_id IN ?", level)} - found
        found |= level
    return found


def within_budget(rows: list[Row], budget: int) -> list[Row]:
    """The first rows, at least one, whose sizes (their last column) fit the budget."""
    for count, total in enumerate(accumulate(row[-1] for row in rows)):
        if count and total > budget:
            return rows[:count]
    return rows
