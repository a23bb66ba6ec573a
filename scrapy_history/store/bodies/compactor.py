"""Compacting pages' bodies, in steps that each leave a sound store. All under the maintenance lock."""

import math
from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import Connection, select

from scrapy_history.store import bulk
from scrapy_history.store.bodies import damage, page_survey, space
from scrapy_history.store.bodies.body_tables import body_frames, body_hashes, body_spares, body_tightened
from scrapy_history.store.bodies.chains import MAX_DEPTH, Chains, Decoded, Link
from scrapy_history.store.bodies.frames import MIB, Encoder, decode
from scrapy_history.store.bodies.groups import Body, Groups, NewGroup, make_group, replace_groups
from scrapy_history.store.bodies.model import PagePast
from scrapy_history.store.bodies.page_survey import PageSurvey, Stored, survey
from scrapy_history.store.database import Database

# Work is counted in bytes put into groups. A step is some pages whose work is about this much.
STEP_WORK = 16 * MIB
_TIGHTENING_COST = 20
_OVERHEAD = MIB // 16
_TIGHT_LEVEL = 19
# Above this size the best level's tables take too much time and memory.
_LARGE, _LARGE_LEVEL = MIB, 10
# Under a budget, a group is encoded again only to take this many bodies, and to grow by this share.
_FEWEST, _LEAST_GROWTH = 4, 0.25

_BASES = bulk.text("SELECT id, base_id FROM body_frames WHERE id IN :keys")
_MET = select(body_hashes.c.id, body_hashes.c.met_at).where(bulk.is_in(body_hashes.c.id))


class Compactor:
    """Packs the bodies that pages had left by `before`. Past the `budget`, it only ends the step in hand."""

    def __init__(self, db: Database, decoded: Decoded, before: int, budget: float = math.inf) -> None:
        self.packed = 0
        self.tightened = 0
        self.saved_bytes = 0
        self._db = db
        self._decoded = decoded
        self._before = before
        self._budget = budget
        self._encoders = Encoder(_TIGHT_LEVEL), Encoder(_LARGE_LEVEL)

    def compact(self, pages: Sequence[PagePast]) -> Iterator[int]:
        """After each step, how many pages it has finished. The budget may end it before the last page."""
        for step in self._steps(self._survey(pages)):
            if self._budget <= 0:
                return
            finished = self._pack(step)
            if any(map(self._is_due, step)):
                step = self._again(step)
            if self._drop_frames(step):
                step = self._again(step)
            if not (finished and self._tighten(step)):
                return
            yield len(step)

    def _survey(self, pages: Sequence[PagePast]) -> Iterator[PageSurvey]:
        with self._db.read() as tx:
            return survey(tx, pages, self._before)

    def _again(self, step: list[PageSurvey]) -> list[PageSurvey]:
        return list(self._survey([page.past for page in step]))

    def _steps(self, pages: Iterable[PageSurvey]) -> Iterator[list[PageSurvey]]:
        step, work = [], 0
        for page in pages:
            step.append(page)
            work += sum(map(_tightening_work, page.to_tighten()))
            if self._is_due(page):
                work += page.open_group()[1] + sum(body.size for body in page.loose)
            if work >= STEP_WORK:
                yield self._again(step)  # Earlier steps may have packed bodies that its pages share.
                step, work = [], 0
        if step:
            yield self._again(step) if work else step

    def _is_due(self, page: PageSurvey) -> bool:
        if self._budget == math.inf:
            return bool(page.loose)
        growth = sum(body.size for body in page.loose)
        worthwhile = len(page.loose) >= _FEWEST or growth > page_survey.GROUP_BYTES // 2
        return worthwhile and growth >= _LEAST_GROWTH * page.open_group()[1]

    def _pack(self, step: list[PageSurvey]) -> bool:
        """False if the budget cut a page's groups short."""
        old: dict[int, int] = {}
        new: list[NewGroup] = []
        taken: set[int] = set()
        for page in filter(self._is_due, step):
            group_id, size = page.open_group()
            loose = [body for body in page.loose if body.id not in taken]
            taken.update(body.id for body in loose)
            for number, bodies in enumerate(_groupfuls(loose, size)):
                if number:
                    self._write_groups(old, new)
                    if self._budget <= 0:
                        return False
                self._plan_group(page, bodies, None if number or group_id in old else group_id, old, new)
        self._write_groups(old, new)
        return True

    def _plan_group(
        self,
        page: PageSurvey,
        loose: list[Stored],
        open_id: int | None,
        old: dict[int, int],
        new: list[NewGroup],
    ) -> None:
        assert page.newest is not None
        with self._db.read() as tx:
            chains = Chains(self._decoded).load(tx, [page.newest.id, *(body.id for body in loose)])
            groups = Groups(chains) if open_id is None else Groups(chains).load_whole(tx, open_id)
        chain = chains.chain(page.newest.id)
        # A delta's keyframe outlasts it.
        base_id = chain[1].id if len(chain) > MAX_DEPTH else page.newest.id
        base = chains.read(base_id, keep=True)
        bodies = [Body(b.id, b.sha256, data) for b in loose[::-1] if (data := chains.read(b.id)) is not None]
        self._budget -= _OVERHEAD + sum(body.size for body in loose)
        if base is not None and bodies:
            self.packed += len(bodies)
            earlier = list(groups.read(groups.members))
            # A group with damage is left as it is, to be healed or given up.
            if len(earlier) == len(groups.members):
                bodies += earlier
                old.update(groups.base_ids)
                self._budget -= sum(len(body.data) for body in earlier)
            new.append(make_group(bodies, base_id, base))
        damage.review(self._db, self._decoded, chains.faulty)

    def _write_groups(self, old: dict[int, int], new: list[NewGroup]) -> None:
        """Only the holder of the lock takes a frame away, so the bases still stand."""
        if new:
            with self._db.write_step() as tx:
                replace_groups(tx, old, new)
        old.clear()
        new.clear()

    def _drop_frames(self, step: list[PageSurvey]) -> bool:
        """Deletes frames whose bodies read back from the stored groups. False if there were none."""
        twice = {body.id: body for page in step for body in page.stored_twice()}
        sound: list[Stored] = []
        for batch in bulk.batches(sorted(twice, key=lambda id: twice[id].group_id or 0), 1000):
            with self._db.read() as tx:
                groups = Groups(Chains(self._decoded)).load(tx, batch)
            sound += (twice[body.id] for body in groups.read(batch))
        if sound:
            with self._db.write_step() as tx:
                met = set(map(tuple, bulk.among(tx, _MET, (body.id for body in sound))))
                gone = space.drop_unless_bases(tx, {b.id for b in sound if (b.id, b.met_at) in met})
            self.saved_bytes += sum(twice[id].frame_size or 0 for id in gone)
        return bool(sound)

    def _tighten(self, step: list[PageSurvey]) -> bool:
        """Encodes frames again on the same bases, with more effort. False if the budget cut that short."""
        bodies = {body.id: body for page in step for body in page.to_tighten()}
        for number, batch in enumerate(_stepfuls(bodies.values())):
            if number and self._budget <= 0:
                return False
            with self._db.read() as tx:
                chains = Chains(self._decoded).load(tx, [body.id for body in batch])
            links = [link for body in batch if (link := self._tighter(chains, body.id))]
            with self._db.write_step() as tx:
                _write_tightened(tx, links)
            damage.review(self._db, self._decoded, chains.faulty)
            self._budget -= sum(map(_tightening_work, batch))
            self.tightened += len(links)
        return True

    def _tighter(self, chains: Chains, id: int) -> Link | None:
        if (data := chains.read(id)) is None or id in chains.faulty:
            return None
        link, *bases = chains.chain(id)
        base = (chains.read(link.base_id, keep=True) or b"") if bases else b""
        encoder = self._encoders[len(base) + len(data) > _LARGE]
        frame = encoder.encode(data, base, shared=len(bases) == 1)
        if len(frame) >= len(link.frame) or decode(frame, base, link.sha256, link.size) is None:
            return link
        self.saved_bytes += len(link.frame) - len(frame)
        return link._replace(frame=frame)


def _tightening_work(body: Stored) -> int:
    return body.size * _TIGHTENING_COST + _OVERHEAD


def _groupfuls(loose: list[Stored], taken: int) -> Iterator[list[Stored]]:
    """The first of them shares its group with `taken` bytes."""
    bodies: list[Stored] = []
    for body in loose:
        if bodies and taken + body.size > page_survey.GROUP_BYTES:
            yield bodies
            bodies, taken = [], 0
        bodies.append(body)
        taken += body.size
    if bodies:
        yield bodies


def _stepfuls(bodies: Iterable[Stored]) -> Iterator[list[Stored]]:
    batch, work = [], 0
    for body in bodies:
        batch.append(body)
        if (work := work + _tightening_work(body)) >= 2 * STEP_WORK:
            yield batch
            batch, work = [], 0
    if batch:
        yield batch


def _write_tightened(tx: Connection, links: list[Link]) -> None:
    """An id always means the same bytes, so a frame is right for as long as its base's id is the same."""
    standing = set(map(tuple, bulk.among(tx, _BASES, (link.id for link in links))))
    links = [link for link in links if (link.id, link.base_id) in standing]
    bulk.update(tx, body_frames, ["data"], ["id"], [(link.frame, link.id) for link in links])
    bulk.update(tx, body_spares, ["data"], ["id"], [(link.frame, link.id) for link in links if link.spare])
    bulk.insert(tx, body_tightened, ["id"], [(link.id,) for link in links], "ignore")
