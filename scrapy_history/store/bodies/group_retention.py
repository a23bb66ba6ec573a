"""Taking bodies out of their groups, under the maintenance lock: for `forget`, `prune` and the cold store."""

from collections.abc import Iterable, Iterator

from sqlalchemy import Executable, text

from scrapy_history.store import bulk
from scrapy_history.store.bodies import damage
from scrapy_history.store.bodies.body_tables import body_frames
from scrapy_history.store.bodies.chains import Chains, Decoded, Link
from scrapy_history.store.bodies.frames import Encoder
from scrapy_history.store.bodies.groups import Body, Groups, make_group, replace_groups
from scrapy_history.store.bodies.model import LOCAL, BodyState
from scrapy_history.store.database import Database

_COLD_LEVEL = 9
_STORED = BodyState.STORED.value
_FORGOTTEN = BodyState.FORGOTTEN.value

_TOUCHED_BY = text(
    "SELECT m.group_id FROM body_members m JOIN body_hashes h ON h.id = m.id WHERE h.state = :state UNION "
    "SELECT g.id FROM body_groups g JOIN body_hashes h ON h.id = g.base_id WHERE h.state = :state"
)
# A quarter, so that a daily prune doesn't encode each page's oldest group again every day.
_SPARSE = bulk.text(
    "SELECT m.group_id FROM body_members m JOIN body_hashes h ON h.id = m.id GROUP BY m.group_id "
    "HAVING 4 * SUM(CASE WHEN h.state IN :local THEN 0 ELSE h.size END) >= SUM(h.size)"
)
_OLD_MEMBERS = (
    "FROM body_members m JOIN body_hashes h ON h.id = m.id WHERE h.state = :stored "
    "AND h.met_at < :met_before AND NOT EXISTS (SELECT 1 FROM body_frames f WHERE f.id = m.id)"
)
_WITH_OLD_MEMBERS = text(f"SELECT DISTINCT m.group_id {_OLD_MEMBERS} ORDER BY m.group_id")
_OLD_IN_GROUP = text(f"SELECT m.id {_OLD_MEMBERS} AND m.group_id = :group_id")


class GroupRetention:
    def __init__(self, db: Database, decoded: Decoded) -> None:
        self._db = db
        self._decoded = decoded

    def erase_forgotten(self) -> None:
        """Afterwards no group holds a forgotten body, or stands on one."""
        for group_id in self._ids(_TOUCHED_BY, state=_FORGOTTEN):
            self._rewrite(group_id, at_any_loss=True)

    def shrink_sparse(self) -> None:
        for group_id in self._ids(_SPARSE, local=LOCAL):
            self._rewrite(group_id, at_any_loss=False)

    def old_as_frames(self, met_before: int) -> Iterator[list[Link]]:
        """Each group's old members as ordinary frames, after the frame that they stand on, for a pack."""
        old = {"stored": _STORED, "met_before": met_before}
        encoder = Encoder(_COLD_LEVEL)
        for group_id in self._ids(_WITH_OLD_MEMBERS, **old):
            with self._db.read() as tx:
                ids = set(tx.scalars(_OLD_IN_GROUP, {"group_id": group_id, **old}))
                groups = Groups(Chains(self._decoded)).load(tx, ids)
            links = []
            if bodies := list(groups.read(ids)):
                links = _as_frames(encoder, groups.chains, groups.base_ids[group_id], bodies)
            damage.review(self._db, self._decoded, ids - {link.id for link in links})
            yield links

    def _ids(self, statement: Executable, **params: object) -> list[int]:
        with self._db.read() as tx:
            return list(tx.scalars(statement, params))

    def _rewrite(self, group_id: int, at_any_loss: bool) -> None:
        """Leaves only the members that are read from it. One that can't be read may yet be healed."""
        with self._db.read() as tx:
            groups = Groups(Chains(self._decoded)).load_whole(tx, group_id)
            chains = groups.chains.load(tx, groups.members)
        wanted = {id for id, each in groups.members.items() if each.state in LOCAL and id not in chains.links}
        bodies = list(groups.read(wanted))
        lost = wanted - {body.id for body in bodies}
        if lost and not at_any_loss:
            return
        old_base = groups.base_ids.get(group_id, 0)
        new, frames = [], []
        if bodies and chains.links[old_base].state == _FORGOTTEN:
            _, base = _as_frames(Encoder(), chains, old_base, bodies[:1])
            frames.append((base.id, base.base_id, base.frame))
            new.append(make_group(bodies, base.id, bodies[0].data))
        elif bodies:
            new.append(make_group(bodies, old_base, chains.read(old_base) or b""))
        with self._db.write_step() as tx:
            # A crawl that has met the new base meanwhile gave it a frame.
            bulk.insert(tx, body_frames, body_frames.c, frames, "ignore")
            replace_groups(tx, {group_id: old_base}, new)
        damage.review(self._db, self._decoded, lost)


def _as_frames(encoder: Encoder, chains: Chains, group_base: int, bodies: Iterable[Body]) -> list[Link]:
    """The frame that stands alone under a group, then keyframes on it and deltas, chosen as a crawl does."""
    root = chains.chain(group_base)[-1]
    root_data = chains.read(root.id, keep=True) or b""
    links = [root]
    keyframe: Body | None = None
    sizes: list[int] = []
    for body in bodies:
        frame = encoder.encode(body.data, keyframe.data, shared=True) if keyframe else b""
        if keyframe and len(frame) * len(sizes) <= sum(sizes):
            base_id = keyframe.id
        else:
            keyframe, sizes, base_id, frame = body, [], root.id, encoder.encode(body.data, root_data)
        sizes.append(len(frame))
        links.append(Link(body.id, base_id, frame, None, body.sha256, len(body.data), _STORED))
    check = Chains(chains.decoded)
    check.links = {link.id: link for link in links}
    return check.sound(check.links)
