"""Pruning, forgetting and moving to the cold store, in steps that each leave a sound store."""

from collections.abc import Collection, Iterator

from sqlalchemy import Connection

from scrapy_history.errors import StoreError, UsageError
from scrapy_history.store.bodies import damage, locks, space
from scrapy_history.store.bodies.chains import Chains, Decoded, Link, dependants, within_budget
from scrapy_history.store.bodies.frames import MIB
from scrapy_history.store.bodies.model import KEPT, LOCAL, BodyCounts, State
from scrapy_history.store.bodies.packs import MAGIC, Packs, locate, publish, retire
from scrapy_history.store.bodies.rebase import Succession
from scrapy_history.store.bulk import batches
from scrapy_history.store.database import Database
from scrapy_history.store.legacy import Row

STEP_BODIES = 1000
STEP_BYTES = 16 * MIB
PACK_BODIES = 5000
PACK_BYTES = 16 * MIB

_STORED = State.STORED.value
_FORGOTTEN = State.FORGOTTEN.value


def _counts(tx: Connection, where: str, *params: object) -> BodyCounts:
    (row,) = tx.rows(
        "SELECT COUNT(*), SUM(h.size), SUM(COALESCE(p.length, LENGTH(f.data))) FROM body_hashes h "
        "LEFT JOIN body_frames f ON f.id = h.id "
        f"LEFT JOIN body_packed p ON p.pack_id = h.pack_id AND p.id = h.id WHERE {where}",
        *params,
    )
    return BodyCounts(row[0], int(row[1] or 0), int(row[2] or 0))


def _mark(tx: Connection, state: State, pack_id: int | None, where: str, *params: object) -> BodyCounts:
    counts = _counts(tx, where, *params)
    tx.run(f"UPDATE body_hashes AS h SET state = ?, pack_id = ? WHERE {where}", state.value, pack_id, *params)
    return counts


class Retention:
    def __init__(self, db: Database, packs: Packs, decoded: Decoded) -> None:
        self._db = db
        self._packs = packs
        self._decoded = decoded

    def prune(self, met_before: int, dry_run: bool) -> BodyCounts:
        old = "h.state IN ? AND h.met_at < ?"
        if dry_run:
            with self._db.read() as tx:
                return _counts(tx, old, KEPT, met_before)
        total = BodyCounts()
        with locks.hold(self._db, locks.MAINTENANCE):
            for ids in self._prunable(met_before):
                with locks.turn(self._db) as tx:
                    total += _mark(tx, State.PRUNED, None, f"{old} AND h.id IN ?", KEPT, met_before, ids)
                    space.drop_unwanted(tx, ids)
            space.reclaim(self._db)
            for pack_id in self._sparse_packs():
                self._repack(pack_id)
            self._packs.delete_orphans()
        return total

    def forget(self, shas: Collection[bytes], dry_run: bool) -> BodyCounts:
        named = "h.state <> ? AND h.sha256 IN ?"
        if dry_run:
            with self._db.read() as tx:
                return sum((_counts(tx, named, _FORGOTTEN, batch) for batch in batches(shas)), BodyCounts())
        total = BodyCounts()
        with locks.hold(self._db, locks.MAINTENANCE):
            for batch in batches(shas, STEP_BODIES):
                with locks.turn(self._db) as tx:
                    total += _mark(tx, State.FORGOTTEN, None, named, _FORGOTTEN, batch)
            # From here the marks drive the work, so this also finishes a forget that was killed.
            for id in self._holding_forgotten("id", "body_frames"):
                self._erase_frame(id)
            total += BodyCounts(remains=space.scrub(self._db))
            total += BodyCounts(remains=self._erase_from_packs())
        return total

    def _erase_from_packs(self) -> tuple[str, ...]:
        try:
            try:
                for pack_id in self._holding_forgotten("pack_id", "body_packed"):
                    self._repack(pack_id)
            finally:
                doubts = self._packs.delete_orphans()
        except StoreError as error:
            raise StoreError(
                f"The cold store may still hold the item's pages. {error} Then run `forget` again."
            ) from None
        return (*doubts, *self._packs.hidden())

    def move_to_cold(self, met_before: int, dry_run: bool) -> BodyCounts:
        if self._packs.cold is None:
            raise UsageError("There is no cold store: set HISTORY_COLD_STORE to a directory or s3://BUCKET.")
        old = "h.state = ? AND h.met_at < ?"
        if dry_run:
            with self._db.read() as tx:
                return _counts(tx, old, _STORED, met_before)
        total = BodyCounts()
        with locks.hold(self._db, locks.MAINTENANCE):
            for links in self._packable(met_before):
                pack_id, entries = self._packs.upload(self._packs.cold, links)
                ids = [link.id for link in links]
                with locks.turn(self._db) as tx:
                    publish(tx, pack_id, entries)
                    total += _mark(tx, State.COLD, pack_id, f"{old} AND h.id IN ?", _STORED, met_before, ids)
                    space.drop_unwanted(tx, ids)
            space.reclaim(self._db)
            self._packs.delete_orphans()
        return total

    def _select(self, sql: str, *params: object) -> list[Row]:
        with self._db.read() as tx:
            return tx.rows(sql, *params)

    def _prunable(self, met_before: int) -> Iterator[list[int]]:
        """Old bodies, and frames that only lived on as bases."""
        sql = (
            "SELECT h.id, COALESCE(LENGTH(f.data), 0) FROM body_hashes h "
            "LEFT JOIN body_frames f ON f.id = h.id "
            "WHERE h.id > ? AND (h.state IN ? AND h.met_at < ? OR h.state NOT IN ? AND f.id IS NOT NULL) "
            f"ORDER BY h.id LIMIT {STEP_BODIES}"
        )
        after = 0
        while rows := within_budget(self._select(sql, after, KEPT, met_before, LOCAL), STEP_BYTES):
            after = rows[-1][0]
            yield [row[0] for row in rows]

    def _packable(self, met_before: int) -> Iterator[list[Link]]:
        """By base, newest first, so that a keyframe travels with its deltas and is seldom packed twice."""
        sql = (
            "SELECT f.base_id, f.id, LENGTH(f.data), COALESCE(LENGTH(b.data), 0) FROM body_frames f "
            "JOIN body_hashes h ON h.id = f.id LEFT JOIN body_frames b ON b.id = f.base_id "
            "WHERE (f.base_id, f.id) < (?, ?) AND h.state = ? AND h.met_at < ? "
            f"ORDER BY f.base_id DESC, f.id DESC LIMIT {PACK_BODIES}"
        )
        before = 2**62, 0
        while rows := self._select(sql, *before, _STORED, met_before):
            bases = {row[0]: row[3] for row in rows}
            rows = within_budget(
                [(base, id, size + bases.pop(base, 0)) for base, id, size, _ in rows], PACK_BYTES
            )
            before = rows[-1][:2]
            with self._db.read() as tx:
                chains = Chains(self._decoded).load(tx, (row[1] for row in rows))
            links = chains.sound(row[1] for row in rows)
            damage.review(self._db, self._decoded, chains.faulty)
            if links:
                yield links

    def _holding_forgotten(self, column: str, table: str) -> list[int]:
        """Newest first: dependants mostly go before their bases, and need no re-encoding."""
        sql = f"SELECT DISTINCT t.{column} FROM {table} t JOIN body_hashes h ON h.id = t.id WHERE h.state = ?"
        return sorted((row[0] for row in self._select(sql, _FORGOTTEN)), reverse=True)

    def _erase_frame(self, id: int) -> None:
        sql = (
            "SELECT id, size FROM body_frames JOIN body_hashes USING (id) "
            f"WHERE base_id = ? ORDER BY id LIMIT {STEP_BODIES}"
        )
        succession: Succession | None = None
        while True:
            with locks.turn(self._db) as tx:
                ids = [row[0] for row in within_budget(tx.rows(sql, id), STEP_BYTES)]
                chains = Chains(self._decoded).load(tx, [id, *ids])
                gone = chains.links.get(id)
                if gone is None or gone.state != _FORGOTTEN:
                    return  # A crawl has met it again.
                succession = succession or Succession(gone)
                if succession.heir:
                    chains.load(tx, [succession.heir.id])
                    if chains.links.get(succession.heir.id, ())[:3] != succession.heir[:3]:
                        succession = Succession(gone)
                _move_dependants(tx, ids, succession.rebase(chains, ids))
                space.drop_unwanted(tx, [id])
                if not ids:
                    return

    def _sparse_packs(self) -> Iterator[int]:
        for pack_id, size in self._select("SELECT id, size FROM body_packs WHERE live = 1"):
            with self._db.read() as tx:
                _, entries = locate(tx, pack_id, _residents(tx, pack_id))
            if not entries or 2 * sum(entry.end - entry.start for entry in entries) < size - len(MAGIC):
                yield pack_id

    def _repack(self, old_id: int) -> None:
        """Replaces a pack with one that holds only what is still wanted of it, and nothing forgotten."""
        with self._db.read() as tx:
            residents = _residents(tx, old_id)
            pack, entries = locate(tx, old_id, residents)
        chains = self._packs.fetch(pack, entries)
        for id in [entry.id for entry in entries if entry.state == _FORGOTTEN]:
            standing = [link.id for link in chains.links.values() if link.base_id == id]
            Succession(chains.links[id]).rebase(chains, standing)
            del chains.links[id]
        links = chains.sound(residents)
        uploaded = self._packs.upload(self._packs.place_of(pack), links) if links else None
        with locks.turn(self._db) as tx:
            if uploaded:
                publish(tx, *uploaded)
                ids = [link.id for link in links]
                tx.run(
                    "UPDATE body_hashes SET pack_id = ? WHERE pack_id = ? AND id IN ?",
                    uploaded[0],
                    old_id,
                    ids,
                )
            retire(tx, old_id)


def _residents(tx: Connection, pack_id: int) -> list[int]:
    """The bodies that are read from this pack; its other frames are bases, or no longer wanted."""
    return tx.column(
        "SELECT p.id FROM body_packed p JOIN body_hashes h ON h.id = p.id AND h.pack_id = p.pack_id "
        "WHERE p.pack_id = ? ORDER BY p.start",
        pack_id,
    )


def _move_dependants(tx: Connection, ids: list[int], moved: list[Link]) -> None:
    tx.update("body_frames", "base_id, data", "id", [(link.base_id, link.frame, link.id) for link in moved])
    tx.insert("body_spares", "id, data", [(link.id, link.spare) for link in moved if link.spare is not None])
    lost = set(ids) - {link.id for link in moved}
    lost |= dependants(tx, lost)
    damage.change_state(tx, lost, State.STORED, State.DAMAGED)
    space.drop(tx, lost)
