"""What compaction has to do for a page, judged from its past and from how its bodies are stored."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from sqlalchemy import Connection

from scrapy_history.store.bodies.by_hash import ByHash
from scrapy_history.store.bodies.frames import MIB
from scrapy_history.store.bodies.model import BodyState, PagePast

# A read decodes its group up to the body, so this bounds its time, and compaction's memory.
GROUP_BYTES = 16 * MIB
# A frame that is nearly as large as its body holds an image or an archive, which no effort shrinks.
_INCOMPRESSIBLE = 0.9
# Encoding takes time by the body's size, and saves a share of the frame's.
_NEGLIGIBLE = 0.002

_STORAGE = ByHash(
    "SELECT h.sha256, h.id, h.size, h.state, h.met_at, f.base_id, LENGTH(f.data), m.group_id, g.size, "
    "f.id IS NOT NULL AND (EXISTS (SELECT 1 FROM body_frames d WHERE d.base_id = h.id) "
    "OR EXISTS (SELECT 1 FROM body_groups d WHERE d.base_id = h.id)), "
    "f.id IS NOT NULL AND EXISTS (SELECT 1 FROM body_tightened t WHERE t.id = h.id) "
    "FROM body_hashes h LEFT JOIN body_frames f ON f.id = h.id "
    "LEFT JOIN body_members m ON m.id = h.id LEFT JOIN body_groups g ON g.id = m.group_id"
)


class Stored(NamedTuple):
    """How one body is stored. It may have a frame, a group, both or neither."""

    sha256: bytes
    id: int
    size: int
    state: int
    met_at: int
    base_id: int | None
    frame_size: int | None
    group_id: int | None
    group_size: int | None
    is_base: bool
    tightened: bool

    @property
    def has_sound_frame(self) -> bool:
        return bool(self.frame_size) and self.state == BodyState.STORED

    @property
    def may_shrink(self) -> bool:
        return (self.frame_size or 0) < _INCOMPRESSIBLE * self.size


class PageSurvey:
    """Bodies are old if the page had left them by `before`. Lists are oldest first."""

    def __init__(self, past: PagePast, stored: Mapping[bytes, Stored], before: int) -> None:
        self.past = past
        self._before = before
        self._since = dict(reversed(past.bodies))
        in_order = sorted(self._since.keys() & stored.keys(), key=self._since.__getitem__)
        self._bodies = [stored[sha256] for sha256 in in_order]
        current = (stored.get(sha256) for sha256 in (past.replayed, past.bodies[-1][0]) if sha256)
        self._current = [body for body in current if body]
        self._left_at = {sha256: since for (sha256, _), (_, since) in pairwise(past.bodies)}
        candidates = (*self._current, *reversed(self._bodies))
        self.newest = next((body for body in candidates if body.has_sound_frame), None)
        self.loose = self._loose()

    def _is_old(self, body: Stored) -> bool:
        """One that was met after this page left it is another page's, which will pack it in its turn."""
        left_at = self._left_at.get(body.sha256)
        return left_at is not None and body.met_at <= left_at < self._before and body not in self._current

    def _loose(self) -> list[Stored]:
        if self.newest is None:
            return []
        bases = {body.id: body.base_id for body in self._bodies}
        staying = self.newest.id, self.newest.base_id, bases.get(self.newest.base_id or 0)
        return [
            body
            for body in self._bodies
            if body.has_sound_frame and body.group_id is None and body.id not in staying
            if body.may_shrink and body.size <= GROUP_BYTES // 2 and self._is_old(body)
        ]

    def open_group(self) -> tuple[int | None, int]:
        """The id and size of the page's newest group, if that has room and holds no other page's bodies."""
        members = [body for body in self._bodies if body.group_id is not None]
        if members and self.loose:
            id, size = members[-1].group_id, members[-1].group_size or 0
            own = sum(body.size for body in members if body.group_id == id)
            if size == own and size + self.loose[0].size <= GROUP_BYTES:
                return id, size
        return None, 0

    def stored_twice(self) -> list[Stored]:
        """Old bodies that are in a group, and have a frame too. None while all of those are bases."""
        twice = [b for b in self._bodies if b.group_id is not None and b.has_sound_frame and self._is_old(b)]
        return [] if all(body.is_base for body in twice) else twice

    def to_tighten(self) -> list[Stored]:
        """Frames from before then that will stay frames, and are as a crawl wrote them."""
        passing = {body.id for body in self.loose if not body.is_base}
        return [
            body
            for body in self._bodies
            if body.has_sound_frame and not body.tightened and self._since[body.sha256] < self._before
            if body.may_shrink and (body.frame_size or 0) > _NEGLIGIBLE * body.size
            if body.id not in passing and body.size <= GROUP_BYTES and not self._is_yet_to_age(body)
        ]

    def _is_yet_to_age(self, body: Stored) -> bool:
        return body not in self._current and not body.is_base and self._left_at[body.sha256] >= self._before


def survey(tx: Connection, pages: Sequence[PagePast], before: int) -> Iterator[PageSurvey]:
    """Each is made when it is asked for, from what was read at the call."""
    shas = {sha256 for page in pages for sha256, _ in page.bodies}
    stored = {row[0]: Stored._make(row) for row in _STORAGE.rows(tx, shas)}
    return (PageSurvey(page, stored, before) for page in pages)
