"""BodyStore, through which all other code stores, reads and deletes bodies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sqlalchemy import func, select

from scrapy_history.errors import StoreError
from scrapy_history.store import bulk
from scrapy_history.store.bodies import damage, space
from scrapy_history.store.bodies.body_retention import Retention
from scrapy_history.store.bodies.body_tables import (
    body_frames,
    body_groups,
    body_hashes,
    body_packs,
    body_spares,
    has_groups,
)
from scrapy_history.store.bodies.body_writer import Writer
from scrapy_history.store.bodies.by_hash import LOCATIONS
from scrapy_history.store.bodies.chains import Chains, Decoded
from scrapy_history.store.bodies.cold import ColdStore
from scrapy_history.store.bodies.frames import MIB
from scrapy_history.store.bodies.groups import Groups
from scrapy_history.store.bodies.model import (
    KEPT,
    LOCAL,
    BodyCounts,
    BodyState,
    BodyUnavailable,
    NewBody,
    Usage,
)
from scrapy_history.store.bodies.packs import PackProblem, Packs, locate
from scrapy_history.store.bodies.reading_order import in_reading_order
from scrapy_history.store.database import Database
from scrapy_history.store.locks import BODIES_MAINTENANCE, Locks, hold_for_retention

if TYPE_CHECKING:
    from scrapy_history.store.bodies.compactor import Compactor

Answer = bytes | BodyUnavailable


class BodyStore:
    """Safe to share between threads, and beside other processes."""

    def __init__(self, db: Database, cold: ColdStore | None = None) -> None:
        self.db = db
        self._decoded = Decoded(16 * MIB)
        self._writer = Writer(db, self._decoded)
        self._packs = Packs(db, cold, self._decoded)
        self._retention = Retention(db, self._packs, self._decoded)

    def put_many(self, bodies: Iterable[NewBody]) -> None:
        """Durable on return. A body that is here already only has its `met_at` moved forward."""
        self._writer.put_many(bodies)

    def get(self, sha256: bytes) -> bytes:
        answer = self.get_many([sha256], cold=True)[sha256]
        if isinstance(answer, BodyUnavailable):
            raise answer
        return answer

    def get_many(self, shas: Iterable[bytes], *, cold: bool = False) -> dict[bytes, Answer]:
        """Without `cold`, the cold store is left alone, and its bodies are unavailable as "cold"."""
        return dict(self._read(set(shas), cold))

    def states(self, shas: Iterable[bytes]) -> dict[bytes, str]:
        """For each hash, "stored" or a reason of BodyUnavailable, as far as is known without decoding."""
        states = dict.fromkeys(shas, "missing")
        with self.db.read() as tx:
            rows = LOCATIONS.rows(tx, states)
        return states | {row.sha256: BodyState(row.state).word for row in rows}

    def check(self) -> Iterator[tuple[bytes, str]]:
        """Each hash with "ok" or a reason. Cold bodies are read too: "cold" means that they couldn't be."""
        for shas in in_reading_order(self.db):
            for sha256, answer in self._read(shas, cold=True):
                yield sha256, answer.reason if isinstance(answer, BodyUnavailable) else "ok"

    def survey_packs(self) -> Iterator[PackProblem]:
        """Tells a pack that is gone from one that is out of reach, which to `check` look the same."""
        return self._packs.survey()

    def usage(self) -> Usage:
        kept = select(func.count(), func.sum(body_hashes.c.size)).where(bulk.is_in(body_hashes.c.state, KEPT))
        with self.db.read() as tx:
            bodies, raw = tx.execute(kept).one()
            stored = tx.scalar(select(func.sum(func.length(body_frames.c.data))))
            if has_groups(tx):
                stored = (stored or 0) + (tx.scalar(select(func.sum(func.length(body_groups.c.data)))) or 0)
            spare = tx.scalar(select(func.sum(func.length(body_spares.c.data))))
            cold = tx.scalar(select(func.sum(body_packs.c.size)).where(body_packs.c.live == 1))
        return Usage(*(int(number or 0) for number in (bodies, raw, stored, spare, cold)))

    def prune(self, met_before: int, *, dry_run: bool = False) -> BodyCounts:
        """Drops the bodies, cold ones too, that were last met before then. Their hashes stay."""
        return self._retention.prune(met_before, dry_run)

    def forget(self, shas: Iterable[bytes], *, dry_run: bool = False) -> BodyCounts:
        """Erases these bodies and finishes any interrupted forget. Rewrites the files, so call it once."""
        return self._retention.forget(set(shas), dry_run)

    def move_to_cold(self, met_before: int, *, dry_run: bool = False) -> BodyCounts:
        return self._retention.move_to_cold(met_before, dry_run)

    @contextmanager
    def compacting(self, before: int) -> Iterator["Compactor"]:
        """Packs the bodies that its pages had left by then. At its end the space is given back."""
        from scrapy_history.store.bodies.compactor import Compactor

        with hold_for_retention(self.db, BODIES_MAINTENANCE):
            yield (compactor := Compactor(self.db, self._decoded, before))
            space.reclaim_after_compacting(self.db, compactor.saved_bytes)

    @contextmanager
    def compacting_a_share(self, before: int, budget: int) -> Iterator["Compactor | None"]:
        """Waits for nothing, and makes nothing wait long. None while other maintenance is at work."""
        from scrapy_history.store.bodies.compactor import Compactor

        with Locks(self.db).hold(BODIES_MAINTENANCE) as had:
            yield (compactor := Compactor(self.db, self._decoded, before, budget) if had else None)
            if compactor and compactor.saved_bytes and not self.db.postgres:
                space.release_free_pages(self.db)

    def size(self) -> int:
        """Of the SQLite file. On PostgreSQL, whose files keep freed space for reuse, of the frames."""
        if self.db.postgres:
            usage = self.usage()
            return usage.stored_bytes + usage.spare_bytes
        with self.db.read() as tx:
            return space.file_bytes(tx)

    def _read(self, shas: set[bytes], cold: bool, retry: bool = True) -> Iterator[tuple[bytes, Answer]]:
        local: dict[int, tuple[bytes, int]] = {}
        packed: dict[int, dict[int, bytes]] = defaultdict(dict)
        reasons = dict.fromkeys(shas, "missing")
        with self.db.read() as tx:
            for sha256, id, state, pack_id in LOCATIONS.rows(tx, shas):
                del reasons[sha256]
                if state in LOCAL:
                    local[id] = sha256, state
                elif state == BodyState.COLD and cold:
                    packed[pack_id][id] = sha256
                else:
                    reasons[sha256] = BodyState(state).word
            groups = Groups(Chains(self._decoded)).load_unframed(tx, local)
            located = [locate(tx, pack_id, ids) for pack_id, ids in packed.items()]
        yield from ((sha256, BodyUnavailable(sha256, reason)) for sha256, reason in reasons.items())
        yield from self._read_local(groups, local)
        for pack, entries in located:
            wanted = packed[pack.id]
            try:
                chains = self._packs.fetch(pack, entries)
            except StoreError as error:
                if retry and not self._packs.is_live(pack):
                    yield from self._read(set(wanted.values()), cold, retry=False)
                else:
                    yield from ((sha, BodyUnavailable(sha, "cold", str(error))) for sha in wanted.values())
            else:
                yield from ((sha256, _answer(sha256, chains.read(id))) for id, sha256 in wanted.items())

    def _read_local(self, groups: Groups, wanted: dict[int, tuple[bytes, int]]) -> list[tuple[bytes, Answer]]:
        chains, found = groups.chains, dict(groups.read_either(wanted))
        answers = []
        to_review: set[int] = set()
        for id, (sha256, state) in wanted.items():
            data = found.get(id)
            answers.append((sha256, _answer(sha256, data)))
            # Damage that is on record needs no second note, which would take the write lock.
            if (data is None) != (state == BodyState.DAMAGED):
                to_review.add(id)
            if data is not None or state != BodyState.DAMAGED:
                to_review.update(link.id for link in groups.chain(id) if link.id in chains.faulty)
        damage.review(self.db, self._decoded, to_review)
        return answers


def _answer(sha256: bytes, data: bytes | None) -> Answer:
    return BodyUnavailable(sha256, "damaged") if data is None else data
