"""Pruning, forgetting and moving to the cold store, in steps that each leave a sound store."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Executable, Row, func, select, text

from scrapy_history.errors import StoreError, UsageError
from scrapy_history.store import bulk
from scrapy_history.store.bodies import damage, space
from scrapy_history.store.bodies.body_tables import (
    body_frames,
    body_groups,
    body_hashes,
    body_members,
    body_packed,
    body_packs,
    body_spares,
    body_tightened,
    has_groups,
)
from scrapy_history.store.bodies.by_hash import LOCATIONS
from scrapy_history.store.bodies.chains import Chains, Decoded, Link, dependants, within_budget
from scrapy_history.store.bodies.frames import MIB, Encoder
from scrapy_history.store.bodies.group_retention import GroupRetention
from scrapy_history.store.bodies.model import KEPT, LOCAL, BodyCounts, BodyState
from scrapy_history.store.bodies.packs import MAGIC, Packs, locate, publish, retire
from scrapy_history.store.database import Database
from scrapy_history.store.locks import BODIES_MAINTENANCE, hold_for_retention

STEP_BODIES = 1000
STEP_BYTES = 16 * MIB
PACK_BODIES = 5000
PACK_BYTES = 16 * MIB

_STORED = BodyState.STORED.value
_FORGOTTEN = BodyState.FORGOTTEN.value

# Old bodies, and frames that only lived on as bases.
_PRUNABLE = bulk.text(
    "SELECT h.id, COALESCE(LENGTH(f.data), 0) AS size FROM body_hashes h "
    "LEFT JOIN body_frames f ON f.id = h.id WHERE h.id > :after "
    "AND (h.state IN :kept AND h.met_at < :met_before OR h.state NOT IN :local AND f.id IS NOT NULL) "
    "ORDER BY h.id LIMIT :limit"
)
# By base, newest first, so that a keyframe travels with its deltas and is seldom packed twice.
_PACKABLE = text(
    "SELECT f.base_id, f.id, LENGTH(f.data) AS size, COALESCE(LENGTH(b.data), 0) AS base_size "
    "FROM body_frames f JOIN body_hashes h ON h.id = f.id LEFT JOIN body_frames b ON b.id = f.base_id "
    "WHERE (f.base_id, f.id) < (:base_id, :id) AND h.state = :stored AND h.met_at < :met_before "
    "ORDER BY f.base_id DESC, f.id DESC LIMIT :limit"
)
_DEPENDANTS = text(
    "SELECT id, size FROM body_frames JOIN body_hashes USING (id) "
    "WHERE base_id = :base_id ORDER BY id LIMIT :limit"
)
_READ_FROM_PACK = text(
    "SELECT p.id FROM body_packed p JOIN body_hashes h ON h.id = p.id AND h.pack_id = p.pack_id "
    "WHERE p.pack_id = :pack_id ORDER BY p.start"
)


def _counts(tx: Connection, *where: ColumnElement[bool]) -> BodyCounts:
    h, f, p = body_hashes, body_frames, body_packed
    frame_sizes = [p.c.length, func.length(f.c.data)]
    if has_groups(tx):
        g, m = body_groups, body_members
        share = select(func.length(g.c.data) * h.c.size // g.c.size).join_from(m, g, g.c.id == m.c.group_id)
        frame_sizes.append(share.where(m.c.id == h.c.id).scalar_subquery())
    bodies, raw, stored = tx.execute(
        select(func.count(), func.sum(h.c.size), func.sum(func.coalesce(*frame_sizes)))
        .outerjoin_from(h, f, f.c.id == h.c.id)
        .outerjoin(p, (p.c.pack_id == h.c.pack_id) & (p.c.id == h.c.id))
        .where(*where)
    ).one()
    return BodyCounts(bodies, int(raw or 0), int(stored or 0))


def _mark(tx: Connection, state: BodyState, pack_id: int | None, *where: ColumnElement[bool]) -> BodyCounts:
    counts = _counts(tx, *where)
    tx.execute(body_hashes.update().where(*where).values(state=state.value, pack_id=pack_id))
    return counts


def _has_id(ids: list[int]) -> ColumnElement[bool]:
    return bulk.is_in(body_hashes.c.id, ids)


def _yet_to_forget(tx: Connection, shas: list[bytes]) -> ColumnElement[bool]:
    return _has_id([row.id for row in LOCATIONS.rows(tx, shas) if row.state != _FORGOTTEN])


class Retention:
    def __init__(self, db: Database, packs: Packs, decoded: Decoded) -> None:
        self._db = db
        self._packs = packs
        self._decoded = decoded
        self._groups = GroupRetention(db, decoded)

    def prune(self, met_before: int, dry_run: bool) -> BodyCounts:
        old = bulk.is_in(body_hashes.c.state, KEPT), body_hashes.c.met_at < met_before
        if dry_run:
            with self._db.read() as tx:
                return _counts(tx, *old)
        total = BodyCounts()
        with hold_for_retention(self._db, BODIES_MAINTENANCE):
            for ids in self._prunable(met_before):
                with self._db.write_step() as tx:
                    total += _mark(tx, BodyState.PRUNED, None, *old, _has_id(ids))
                    space.drop_unwanted(tx, ids)
            self._groups.shrink_sparse()
            space.reclaim(self._db)
            for pack_id in self._sparse_packs():
                self._repack(pack_id)
            self._packs.delete_orphans()
        return total

    def forget(self, shas: Collection[bytes], dry_run: bool) -> BodyCounts:
        if dry_run:
            with self._db.read() as tx:
                counts = (_counts(tx, _yet_to_forget(tx, batch)) for batch in bulk.batches(shas))
                return sum(counts, BodyCounts())
        total = BodyCounts()
        with hold_for_retention(self._db, BODIES_MAINTENANCE):
            for batch in bulk.batches(shas, STEP_BODIES):
                with self._db.write_step() as tx:
                    total += _mark(tx, BodyState.FORGOTTEN, None, _yet_to_forget(tx, batch))
            # From here the marks drive the work, so this also finishes a forget that was killed.
            self._groups.erase_forgotten()
            for id in self._holding_forgotten(body_frames.c.id):
                self._erase_frame(id)
            total += BodyCounts(remains=space.scrub(self._db))
            total += BodyCounts(remains=self._erase_from_packs())
        return total

    def _erase_from_packs(self) -> tuple[str, ...]:
        try:
            try:
                for pack_id in self._holding_forgotten(body_packed.c.pack_id):
                    self._repack(pack_id)
            finally:
                warnings = self._packs.delete_orphans()
        except StoreError as error:
            raise StoreError(
                f"The cold store may still hold the item's pages. {error} Then run `forget` again."
            ) from None
        return (*warnings, *self._packs.hidden())

    def move_to_cold(self, met_before: int, dry_run: bool) -> BodyCounts:
        if self._packs.cold is None:
            raise UsageError("There is no cold store: set HISTORY_COLD_STORE to a directory or s3://BUCKET.")
        old = body_hashes.c.state == _STORED, body_hashes.c.met_at < met_before
        if dry_run:
            with self._db.read() as tx:
                return _counts(tx, *old)
        total = BodyCounts()
        with hold_for_retention(self._db, BODIES_MAINTENANCE):
            in_groups = _packfuls(self._groups.old_as_frames(met_before))
            for links in chain(self._packable(met_before), in_groups):
                pack_id, entries = self._packs.upload(self._packs.cold, links)
                ids = [link.id for link in links]
                with self._db.write_step() as tx:
                    publish(tx, pack_id, entries)
                    total += _mark(tx, BodyState.COLD, pack_id, *old, _has_id(ids))
                    space.drop_unwanted(tx, ids)
            self._groups.shrink_sparse()
            space.reclaim(self._db)
            self._packs.delete_orphans()
        return total

    def _select(self, statement: Executable, **params: object) -> Sequence[Any]:
        with self._db.read() as tx:
            return tx.execute(statement, params).all()

    def _prunable(self, met_before: int) -> Iterator[list[int]]:
        params = {"kept": KEPT, "local": LOCAL, "met_before": met_before, "limit": STEP_BODIES}
        after = 0
        while rows := within_budget(self._select(_PRUNABLE, after=after, **params), STEP_BYTES):
            after = rows[-1].id
            yield [row.id for row in rows]

    def _packable(self, met_before: int) -> Iterator[list[Link]]:
        params = {"stored": _STORED, "met_before": met_before, "limit": PACK_BODIES}
        before = {"base_id": 2**62, "id": 0}
        while rows := _one_packful(self._select(_PACKABLE, **before, **params)):
            before = {"base_id": rows[-1].base_id, "id": rows[-1].id}
            ids = [row.id for row in rows]
            with self._db.read() as tx:
                chains = Chains(self._decoded).load(tx, ids)
            links = chains.sound(ids)
            damage.review(self._db, self._decoded, chains.faulty)
            if links:
                yield links

    def _holding_forgotten(self, column: Column[int]) -> list[int]:
        """Newest first: dependants mostly go before their bases, and need no re-encoding."""
        holding = select(column).distinct().join(body_hashes, body_hashes.c.id == column.table.c.id)
        with self._db.read() as tx:
            return sorted(tx.scalars(holding.where(body_hashes.c.state == _FORGOTTEN)), reverse=True)

    def _erase_frame(self, id: int) -> None:
        rebaser: _Rebaser | None = None
        while True:
            with self._db.write_step() as tx:
                rows = tx.execute(_DEPENDANTS, {"base_id": id, "limit": STEP_BODIES}).all()
                ids = [row.id for row in within_budget(rows, STEP_BYTES)]
                chains = Chains(self._decoded).load(tx, [id, *ids])
                gone = chains.links.get(id)
                if gone is None or gone.state != _FORGOTTEN:
                    return  # A crawl has met it again.
                rebaser = rebaser or _Rebaser(gone)
                if base := rebaser.new_base:
                    stored = chains.load(tx, [base.id]).links.get(base.id)
                    if stored is None or (stored.base_id, stored.frame) != (base.base_id, base.frame):
                        rebaser = _Rebaser(gone)
                _move_dependants(tx, ids, rebaser.rebase(chains, ids))
                space.drop_unwanted(tx, [id])
                if not ids:
                    return

    def _sparse_packs(self) -> Iterator[int]:
        for pack_id, size in self._select(select(*body_packs.c["id", "size"]).where(body_packs.c.live == 1)):
            with self._db.read() as tx:
                _, entries = locate(tx, pack_id, _read_from_pack(tx, pack_id))
            if not entries or 2 * sum(entry.end - entry.start for entry in entries) < size - len(MAGIC):
                yield pack_id

    def _repack(self, old_id: int) -> None:
        """Replaces a pack with one that holds only what is still wanted of it, and nothing forgotten."""
        with self._db.read() as tx:
            wanted = _read_from_pack(tx, old_id)
            pack, entries = locate(tx, old_id, wanted)
        chains = self._packs.fetch(pack, entries)
        for id in [entry.id for entry in entries if entry.state == _FORGOTTEN]:
            on_it = [link.id for link in chains.links.values() if link.base_id == id]
            _Rebaser(chains.links[id]).rebase(chains, on_it)
            del chains.links[id]
        links = chains.sound(wanted)
        uploaded = self._packs.upload(self._packs.place_of(pack), links) if links else None
        with self._db.write_step() as tx:
            if uploaded:
                new_id, new_entries = uploaded
                publish(tx, new_id, new_entries)
                moved = body_hashes.c.pack_id == old_id, _has_id([link.id for link in links])
                tx.execute(body_hashes.update().where(*moved).values(pack_id=new_id))
            retire(tx, old_id)


def _one_packful(rows: Sequence[Row[Any]]) -> Sequence[Row[Any]]:
    """Each base is counted once."""
    base_sizes = {row.base_id: row.base_size for row in rows}
    return within_budget(rows, PACK_BYTES, lambda row: row.size + base_sizes.pop(row.base_id, 0))


def _packfuls(pieces: Iterable[list[Link]]) -> Iterator[list[Link]]:
    """A piece stays whole, since it holds its own bases."""
    links: dict[int, Link] = {}
    size = 0
    for piece in pieces:
        size += sum(len(link.frame) for link in piece if link.id not in links)
        links.update((link.id, link) for link in piece)
        if len(links) >= PACK_BODIES or size >= PACK_BYTES:
            yield list(links.values())
            links, size = {}, 0
    if links:
        yield list(links.values())


def _read_from_pack(tx: Connection, pack_id: int) -> list[int]:
    """The bodies that are read from this pack; its other frames are bases, or no longer wanted."""
    return list(tx.scalars(_READ_FROM_PACK, {"pack_id": pack_id}))


def _move_dependants(tx: Connection, ids: list[int], moved: list[Link]) -> None:
    frames = [(link.base_id, link.frame, link.id) for link in moved]
    spares = [(link.id, link.spare) for link in moved if link.spare is not None]
    bulk.update(tx, body_frames, ["base_id", "data"], ["id"], frames)
    bulk.insert(tx, body_spares, ("id", "data"), spares)
    bulk.delete(tx, body_tightened, [(link.id,) for link in moved])
    lost = set(ids) - {link.id for link in moved}
    lost |= dependants(tx, lost)
    damage.change_state(tx, lost, BodyState.STORED, BodyState.DAMAGED)
    space.drop(tx, lost)


class _Rebaser:
    """Re-encodes the frames whose base is to be erased.

    The first readable one takes the base's place and the rest move onto it, so none gets deeper.
    """

    def __init__(self, gone: Link) -> None:
        self.gone = gone
        self.new_base: Link | None = None
        self._encoder = Encoder()

    def rebase(self, chains: Chains, ids: Iterable[int]) -> list[Link]:
        """Re-encodes these in `chains`, which holds the new base too. Leaves out those that can't be read."""
        moved = []
        base = chains.read(self.new_base.id) if self.new_base else None
        for id in ids:
            data = chains.read(id)
            if data is None:
                continue
            if self.new_base is None or base is None:
                frame = self._encoder.encode(data, chains.read(self.gone.base_id) or b"")
                spare = None if self.gone.spare is None else frame
                link = chains.links[id]._replace(base_id=self.gone.base_id, frame=frame, spare=spare)
                self.new_base, base = link, data
            else:
                frame = self._encoder.encode(data, base, shared=True)
                link = chains.links[id]._replace(base_id=self.new_base.id, frame=frame, spare=None)
            chains.links[id] = link
            moved.append(link)
        return moved
