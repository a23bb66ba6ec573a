"""Storing bodies: encode from a snapshot, then check under the write lock that the snapshot still holds."""

import hashlib
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import Connection, select

from scrapy_history.errors import StoreError
from scrapy_history.store import bulk
from scrapy_history.store.bodies import damage, space
from scrapy_history.store.bodies.body_tables import (
    body_frames,
    body_hashes,
    body_hosts,
    body_pages,
    body_spares,
)
from scrapy_history.store.bodies.by_hash import ByHash
from scrapy_history.store.bodies.chains import MAX_DEPTH, NO_BASE, Chains, Decoded
from scrapy_history.store.bodies.frames import MIB, Encoder
from scrapy_history.store.bodies.model import BodyState, NewBody
from scrapy_history.store.database import Database
from scrapy_history.store.locks import BODIES_REWRITE, Locks

BATCH_BODIES = 2000
BATCH_BYTES = 64 * MIB
MAX_HOST_BASE = 2 * MIB
# A host's first body is often robots.txt or a sitemap, and sites get redesigned. So its first keyframes,
# and a sample of the rest, are also encoded alone, and take over where the base saved too little.
FIRST_TRIALS = 4
TRIAL_EVERY = 128
WORTHWHILE = 0.9

_STORED = BodyState.STORED.value

_KNOWN = ByHash(
    "SELECT h.sha256, h.id, h.state, h.met_at, CASE WHEN m.id IS NULL THEN 0 "
    "WHEN EXISTS (SELECT 1 FROM body_frames f WHERE f.id = h.id) THEN 0 ELSE 1 END "
    "FROM body_hashes h LEFT JOIN body_members m ON m.id = h.id"
)
_PAGES = select(body_pages).where(bulk.is_in(body_pages.c.name_hash))
_HOSTS = select(body_hosts).where(bulk.is_in(body_hosts.c.name_hash))
_USED_AS_BASES = select(body_frames.c.base_id).distinct().where(bulk.is_in(body_frames.c.base_id))
_FRAME_STATES = bulk.text(
    "SELECT id, base_id, state FROM body_frames JOIN body_hashes USING (id) WHERE id IN :keys"
)


class _Known(NamedTuple):
    id: int
    state: int
    met_at: int
    only_in_group: int

    @property
    def has_frame(self) -> bool:
        """A body that is met is one that a 304 may replay, so a group, being slower to read, won't do."""
        return self.state == _STORED and not self.only_in_group


class _Base(NamedTuple):
    sha256: bytes
    data: bytes
    depth: int


class _Frame(NamedTuple):
    data: bytes
    base_sha256: bytes | None = None
    depth: int = 0


@dataclass(slots=True)
class _Lineage:
    """A host's base or a page's keyframe (an id if stored, a hash if new), and what was encoded on it."""

    base: int | bytes
    members: int
    stored_bytes: int = 0


def name_hash(name: str) -> int:
    """URLs can hold personal data, so none is kept. A collision only costs compression."""
    digest = hashlib.blake2b(name.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


class Writer:
    def __init__(self, db: Database, decoded: Decoded) -> None:
        self._db = db
        self._decoded = decoded
        self._encoder = Encoder()
        self._lock = threading.Lock()

    def put_many(self, bodies: Iterable[NewBody]) -> None:
        for batch in _distinct_batches(bodies):
            with self._lock:
                plan = self._put_after_any_rewrite(batch)
            damage.review(self._db, self._decoded, plan.faulty)

    def _put_after_any_rewrite(self, batch: dict[bytes, NewBody]) -> "_Plan":
        try:
            return self._put(batch)
        except StoreError:
            # `forget` and `compact` may need longer than the lock timeout to rewrite a large store.
            if not Locks(self._db).wait_for_release(BODIES_REWRITE):
                raise
        return self._put(batch)

    def _put(self, batch: dict[bytes, NewBody]) -> "_Plan":
        for _ in range(2):
            with self._db.read() as tx:
                plan = _Plan(tx, batch, self._decoded, self._encoder)
            plan.encode()
            with self._db.write() as tx:
                if plan.apply(tx):
                    return plan
        # Others keep getting there first; under the lock, nobody can.
        with self._db.write() as tx:
            plan = _Plan(tx, batch, self._decoded, self._encoder)
            plan.encode()
            plan.apply(tx)
        return plan


def _distinct_batches(bodies: Iterable[NewBody]) -> Iterator[dict[bytes, NewBody]]:
    batch: dict[bytes, NewBody] = {}
    weight = 0
    for body in bodies:
        if twin := batch.get(body.sha256):
            body = replace(body if twin.data is None else twin, met_at=max(body.met_at, twin.met_at))
        batch[body.sha256] = body
        weight += len(body.data or b"")
        if len(batch) == BATCH_BODIES or weight >= BATCH_BYTES:
            yield batch
            batch, weight = {}, 0
    if batch:
        yield batch


def _look_up(tx: Connection, shas: Iterable[bytes]) -> dict[bytes, _Known]:
    return {row[0]: _Known._make(row[1:]) for row in _KNOWN.rows(tx, shas)}


def _lacking(batch: dict[bytes, NewBody], known: dict[bytes, _Known]) -> dict[bytes, bytes]:
    return {
        sha256: body.data
        for sha256, body in batch.items()
        if body.data is not None and (sha256 not in known or not known[sha256].has_frame)
    }


class _Plan:
    """How one batch is to be stored: made in a read transaction, encoded in none, applied in a write."""

    def __init__(
        self, tx: Connection, batch: dict[bytes, NewBody], decoded: Decoded, encoder: Encoder
    ) -> None:
        self._batch = batch
        self._encoder = encoder
        self._known = _look_up(tx, batch)
        self._lacking = _lacking(batch, self._known)
        self._page_of = {sha256: name_hash(batch[sha256].page) for sha256 in self._lacking}
        self._host_of = {host: name_hash(host) for host in {batch[sha256].host for sha256 in self._lacking}}
        pages = bulk.among(tx, _PAGES, self._page_of.values())
        hosts = bulk.among(tx, _HOSTS, self._host_of.values())
        self._pages = {key: _Lineage(base_id, members, size) for key, base_id, members, size in pages}
        self._hosts = {key: _Lineage(base_id, keyframes) for key, base_id, keyframes in hosts}
        self._returning = [self._known[sha256].id for sha256 in self._lacking if sha256 in self._known]
        self._chains = Chains(decoded).load(tx, [row.base_id for row in pages + hosts] + self._returning)
        self._used_as_bases = {row.base_id for row in bulk.among(tx, _USED_AS_BASES, self._returning)}
        self._frames: dict[bytes, _Frame] = {}
        self._spares: set[bytes] = set()
        self._host_bases: dict[int | bytes, _Base | None] = {}

    @property
    def faulty(self) -> set[int]:
        return self._chains.faulty

    def encode(self) -> None:
        for sha256, data in self._lacking.items():
            known = self._known.get(sha256)
            link = self._chains.links.get(known.id) if known else None
            if link and self._chains.read(link.id) is not None:
                continue  # It lived on as a base.
            if known and known.id in self._used_as_bases:
                # Alone, so that nothing on it gets deeper. The same bytes heal all of that too.
                self._frames[sha256] = _Frame(self._encoder.encode(data))
                self._spares.add(sha256)
            elif not self._encode_delta(sha256, data):
                self._encode_keyframe(sha256, data)

    def _encode_delta(self, sha256: bytes, data: bytes) -> bool:
        page = self._pages.get(self._page_of[sha256])
        keyframe = self._base(page.base, MAX_DEPTH - 1) if page else None
        if page is None or keyframe is None:
            return False
        frame = self._encoder.encode(data, keyframe.data)
        if len(frame) * page.members > page.stored_bytes:
            return False
        self._frames[sha256] = _Frame(frame, keyframe.sha256, keyframe.depth + 1)
        page.members += 1
        page.stored_bytes += len(frame)
        return True

    def _encode_keyframe(self, sha256: bytes, data: bytes) -> None:
        key = self._host_of[self._batch[sha256].host]
        host = self._hosts.get(key) or _Lineage(NO_BASE, 0)
        host.members += 1
        if host.base not in self._host_bases:
            self._host_bases[host.base] = self._base(host.base, 0)
        base = self._host_bases[host.base]
        frame = self._encoder.encode(data, base.data if base else b"", shared=True)
        on_trial = base is None or host.members <= FIRST_TRIALS or host.members % TRIAL_EVERY == 0
        if on_trial and len(data) <= MAX_HOST_BASE:
            alone = self._encoder.encode(data) if base else frame
            # Images and archives share nothing with other pages.
            if WORTHWHILE * len(alone) < len(frame) and len(alone) < WORTHWHILE * len(data):
                base, frame = None, alone
                self._hosts[key] = _Lineage(sha256, host.members)
                self._spares.add(sha256)
        self._frames[sha256] = _Frame(frame, base.sha256, 1) if base else _Frame(frame)
        self._pages[self._page_of[sha256]] = _Lineage(sha256, 1, len(frame))

    def _base(self, which: int | bytes, max_depth: int) -> _Base | None:
        if isinstance(which, bytes):
            return _Base(which, self._lacking[which], self._frames[which].depth)
        link = self._chains.links.get(which)
        if link is None or link.state == BodyState.FORGOTTEN:
            return None
        depth = len(self._chains.chain(which)) - 1
        data = self._chains.read(which, keep=max_depth == 0) if depth <= max_depth else None
        return None if data is None else _Base(link.sha256, data, depth)

    def apply(self, tx: Connection) -> bool:
        """Writes nothing, and returns False, if another writer or a deleter has spoilt the plan."""
        known = _look_up(tx, self._batch)
        if _lacking(self._batch, known).keys() != self._lacking.keys() or not self._bases_unchanged(
            tx, known
        ):
            return False
        ids = {link.sha256: link.id for link in self._chains.links.values()} | self._write_hashes(tx, known)
        if self._frames:
            self._write_frames(tx, ids, replaced=[ids[sha256] for sha256 in self._frames if sha256 in known])
            self._write_lineages(tx, ids)
        return True

    def _bases_unchanged(self, tx: Connection, known: dict[bytes, _Known]) -> bool:
        for sha256 in self._lacking:
            new, old = known.get(sha256), self._known.get(sha256)
            if (new and (new.id, new.state)) != (old and (old.id, old.state)):
                return False
        links = self._chains.links
        now = set(map(tuple, bulk.among(tx, _FRAME_STATES, {*links, *self._returning})))
        return now == {(link.id, link.base_id, link.state) for link in links.values()}

    def _write_hashes(self, tx: Connection, known: dict[bytes, _Known]) -> dict[bytes, int]:
        ids = {sha256: row.id for sha256, row in known.items()}
        next_id = bulk.next_id(tx, body_hashes)
        new: list[tuple[int, bytes, int, int, int]] = []
        met, returned = [], []
        for sha256, body in self._batch.items():
            row = known.get(sha256)
            if row is None:
                ids[sha256] = next_id + len(new)
                state = BodyState.TOO_LARGE.value if body.data is None else _STORED
                size = body.size if body.data is None else len(body.data)
                new.append((ids[sha256], sha256, size, body.met_at, state))
            elif sha256 in self._lacking:
                returned.append((max(body.met_at, row.met_at), _STORED, None, row.id))
            elif body.met_at > row.met_at:
                met.append((body.met_at, row.id))
        bulk.insert(tx, body_hashes, ("id", "sha256", "size", "met_at", "state"), new)
        bulk.update(tx, body_hashes, ["met_at"], ["id"], met)
        bulk.update(tx, body_hashes, ["met_at", "state", "pack_id"], ["id"], returned)
        return ids

    def _write_frames(self, tx: Connection, ids: dict[bytes, int], replaced: list[int]) -> None:
        space.drop(tx, replaced)
        rows = [
            (ids[sha256], ids[frame.base_sha256] if frame.base_sha256 else NO_BASE, frame.data)
            for sha256, frame in self._frames.items()
        ]
        bulk.insert(tx, body_frames, ("id", "base_id", "data"), rows)
        spares = [(ids[sha256], self._frames[sha256].data) for sha256 in self._spares]
        bulk.insert(tx, body_spares, ("id", "data"), spares)

    def _write_lineages(self, tx: Connection, ids: dict[bytes, int]) -> None:
        def base_id(lineage: _Lineage) -> int:
            return ids[lineage.base] if isinstance(lineage.base, bytes) else lineage.base

        hosts = [(key, base_id(host), host.members) for key, host in self._hosts.items()]
        pages = [(key, base_id(page), page.members, page.stored_bytes) for key, page in self._pages.items()]
        bulk.insert(tx, body_hosts, body_hosts.c, hosts, "update")
        bulk.insert(tx, body_pages, body_pages.c, sorted(pages), "update")
