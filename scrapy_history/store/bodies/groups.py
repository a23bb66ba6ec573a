"""Groups: many old bodies of a page, end to end in one zstd frame that stands on an ordinary frame."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from sqlalchemy import Connection

from scrapy_history.errors import StoreError
from scrapy_history.store import bulk
from scrapy_history.store.bodies import space
from scrapy_history.store.bodies.body_tables import body_groups, body_members, has_groups
from scrapy_history.store.bodies.chains import Chains, Link
from scrapy_history.store.bodies.frames import Part, decode_parts, encode_solid

_MEMBERS = (
    "SELECT m.id, m.group_id, m.start, h.size, h.sha256, h.state "
    "FROM body_members m JOIN body_hashes h ON h.id = m.id"
)
_BY_BODY = bulk.text(f"{_MEMBERS} WHERE m.id IN :keys")
_BY_GROUP = bulk.text(f"{_MEMBERS} WHERE m.group_id IN :keys ORDER BY m.start")
_GROUPS = bulk.text("SELECT id, base_id, data FROM body_groups WHERE id IN :keys")
_UNFRAMED_ON = bulk.text(
    "SELECT m.id FROM body_groups g JOIN body_members m ON m.group_id = g.id "
    "WHERE g.base_id IN :keys AND NOT EXISTS (SELECT 1 FROM body_frames f WHERE f.id = m.id)"
)


class Member(NamedTuple):
    id: int
    group_id: int
    start: int
    size: int
    sha256: bytes
    state: int


class Body(NamedTuple):
    id: int
    sha256: bytes
    data: bytes


class NewGroup(NamedTuple):
    """`starts` are by body."""

    base_id: int
    size: int
    frame: bytes
    starts: dict[int, int]


class Groups:
    """Some members with their groups, whose bases go into `chains`. Decoding needs no transaction."""

    def __init__(self, chains: Chains) -> None:
        self.chains = chains
        self.members: dict[int, Member] = {}
        self.base_ids: dict[int, int] = {}
        self._frames: dict[int, bytes] = {}

    def load(self, tx: Connection, ids: Collection[int]) -> "Groups":
        """Those of these bodies that are in a group."""
        return self._load(tx, bulk.among(tx, _BY_BODY, ids)) if ids and has_groups(tx) else self

    def load_unframed(self, tx: Connection, ids: Collection[int]) -> "Groups":
        """The frames of these bodies, and the groups of those that have none."""
        self.chains.load(tx, ids)
        return self.load(tx, [id for id in ids if id not in self.chains.links])

    def load_whole(self, tx: Connection, group_id: int) -> "Groups":
        return self._load(tx, bulk.among(tx, _BY_GROUP, [group_id]))

    def _load(self, tx: Connection, rows: Iterable[Sequence[object]]) -> "Groups":
        self.members.update((member.id, member) for member in map(Member._make, rows))
        for id, base_id, frame in bulk.among(tx, _GROUPS, {each.group_id for each in self.members.values()}):
            self.base_ids[id], self._frames[id] = base_id, frame
        self.chains.load(tx, self.base_ids.values())
        return self

    def read(self, ids: Iterable[int]) -> Iterator[Body]:
        """Those that can be read from their groups, in the order in which they lie there."""
        by_group: dict[int, list[Member]] = defaultdict(list)
        for id in ids:
            if (member := self.members.get(id)) and isinstance(member.start, int):
                by_group[member.group_id].append(member)
        for group_id in by_group.keys() & self._frames.keys():
            if (base := self.chains.read(self.base_ids[group_id], keep=True)) is None:
                continue
            members = sorted(by_group[group_id], key=lambda each: each.start)
            parts = [Part(each.start, each.size, each.sha256) for each in members]
            for member, data in zip(members, decode_parts(self._frames[group_id], base, parts), strict=True):
                if data is not None:
                    yield Body(member.id, member.sha256, data)

    def chain(self, id: int) -> list[Link]:
        """The frames that the body is read through."""
        member = self.members.get(id)
        return self.chains.chain(self.base_ids.get(member.group_id, id) if member else id)

    def read_either(self, ids: Collection[int]) -> Iterator[tuple[int, bytes]]:
        """After `load_unframed`, those that can be read. A body with a frame is read from that."""
        yield from ((body.id, body.data) for body in self.read(ids))
        for id in ids:
            if id not in self.members and (data := self.chains.read(id)) is not None:
                yield id, data


def make_group(bodies: Sequence[Body], base_id: int, base: bytes) -> NewGroup:
    *starts, size = accumulate((len(body.data) for body in bodies), initial=0)
    frame = encode_solid([body.data for body in bodies], base)
    parts = [Part(start, len(body.data), body.sha256) for start, body in zip(starts, bodies, strict=True)]
    if any(data is None for data in decode_parts(frame, base, parts)):
        raise StoreError("A new group of bodies didn't read back, so it wasn't stored. Check this machine.")
    return NewGroup(base_id, size, frame, dict(zip((body.id for body in bodies), starts, strict=True)))


def add_groups(tx: Connection, groups: Sequence[NewGroup]) -> None:
    numbered = list(enumerate(groups, bulk.next_id(tx, body_groups)))
    rows = [(id, group.base_id, group.size, group.frame) for id, group in numbered]
    members = [(body, id, start) for id, group in numbered for body, start in group.starts.items()]
    bulk.insert(tx, body_groups, body_groups.c, rows)
    bulk.insert(tx, body_members, body_members.c, members)


def replace_groups(tx: Connection, old: dict[int, int], new: Sequence[NewGroup]) -> None:
    """`old` gives each group's base, which goes too if nothing else wants it."""
    for batch in bulk.batches(old):
        tx.execute(body_members.delete().where(bulk.is_in(body_members.c.group_id, batch)))
        tx.execute(body_groups.delete().where(bulk.is_in(body_groups.c.id, batch)))
    add_groups(tx, new)
    space.drop_unwanted(tx, set(old.values()))


def read_through(tx: Connection, base_ids: Iterable[int]) -> set[int]:
    """The bodies that are read from groups that stand on these frames."""
    return {row.id for row in bulk.among(tx, _UNFRAMED_ON, base_ids)}
