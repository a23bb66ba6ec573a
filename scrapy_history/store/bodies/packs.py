"""Immutable packs of frames in the cold store. Each holds every base that its frames need."""

import secrets
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection, select, text

from scrapy_history.errors import StoreError
from scrapy_history.store import bulk
from scrapy_history.store.bodies.body_tables import body_hashes, body_packed, body_packs
from scrapy_history.store.bodies.chains import NO_BASE, Chains, Decoded, Link
from scrapy_history.store.bodies.cold import ColdStore, OutOfReach, open_cold_store
from scrapy_history.store.bodies.frames import MIB, Cache
from scrapy_history.store.bodies.model import BodyState
from scrapy_history.store.database import Database

T = TypeVar("T")

MAGIC = b"scrapy_history pack 1\n"
# Reading across a gap this small is cheaper than another request.
MAX_GAP = MIB // 4
_RESTORE = "restore it, or point HISTORY_COLD_STORE at where it went"

_PACKS = select(*body_packs.c["id", "name", "address", "endpoint"])
_ENTRIES = bulk.text(
    "SELECT p.id, p.base_id, p.start, p.length, p.copies, h.sha256, h.size, h.state "
    "FROM body_packed p JOIN body_hashes h ON h.id = p.id WHERE p.pack_id = :pack_id AND p.id IN :keys"
)
_PACKS_IN_USE = text(
    "SELECT k.id, k.name, k.address, k.endpoint, k.size, n.bodies FROM body_packs k JOIN "
    "(SELECT pack_id, COUNT(*) AS bodies FROM body_hashes WHERE state = :cold GROUP BY pack_id) n "
    "ON n.pack_id = k.id ORDER BY k.id"
)


class PackProblem(NamedTuple):
    """Without `is_fault`, the pack could only not be looked at."""

    sentence: str
    is_fault: bool


class Pack(NamedTuple):
    id: int
    name: str
    address: str
    endpoint: str | None


class Entry(NamedTuple):
    """Where a frame lies in a pack, with what is needed to check it."""

    id: int
    base_id: int
    start: int
    length: int
    copies: int
    sha256: bytes
    size: int
    state: int

    @property
    def end(self) -> int:
        return self.start + self.length * self.copies


def locate(tx: Connection, pack_id: int, ids: Iterable[int]) -> tuple[Pack, list[Entry]]:
    """Where these bodies, and their bases, lie in a pack."""
    entries: dict[int, Entry] = {}
    wanted = set(ids)
    while wanted := wanted - entries.keys() - {NO_BASE}:
        found = [Entry._make(row) for row in bulk.among(tx, _ENTRIES, wanted, pack_id=pack_id)]
        entries.update((entry.id, entry) for entry in found)
        wanted = {entry.base_id for entry in found}
    pack = Pack._make(tx.execute(_PACKS.where(body_packs.c.id == pack_id)).one())
    return pack, sorted(entries.values(), key=lambda entry: entry.start)


def _spans(entries: list[Entry]) -> list[list[Entry]]:
    spans: list[list[Entry]] = []
    for entry in entries:
        if spans and entry.start - spans[-1][-1].end <= MAX_GAP:
            spans[-1].append(entry)
        else:
            spans.append([entry])
    return spans


class Packs:
    def __init__(self, db: Database, cold: ColdStore | None, decoded: Decoded) -> None:
        self.cold = cold
        self._db = db
        self._decoded = decoded
        self._remembered: Cache[ColdStore] = Cache(MIB)

    def fetch(self, pack: Pack, entries: list[Entry]) -> Chains:
        return self._from_any(pack, lambda place: self._fetch(place, pack, entries))

    def _fetch(self, place: ColdStore, pack: Pack, entries: list[Entry]) -> Chains:
        chains = Chains(self._decoded)
        for span in _spans(entries):
            data = place.read(pack.name, span[0].start, span[-1].end - span[0].start)
            for entry in span:
                copies = data[entry.start - span[0].start : entry.end - span[0].start]
                spare = copies[entry.length :] if entry.copies > 1 else None
                chains.links[entry.id] = Link(
                    entry.id,
                    entry.base_id,
                    copies[: entry.length],
                    spare,
                    entry.sha256,
                    entry.size,
                    entry.state,
                )
        return chains

    def _places(self, pack: Pack) -> list[ColdStore]:
        """Where it was written, after the configured place, to which the user may have moved it."""
        key = pack.address, pack.endpoint
        if self.cold and (self.cold.address, self.cold.endpoint) == key:
            return [self.cold]
        place = self._remembered.get(key)
        if place is None:
            aws = {"AWS_ENDPOINT_URL": pack.endpoint}
            place = self.cold.open_other(*key) if self.cold else open_cold_store(pack.address, aws)
            self._remembered.put(key, place, MIB // 16)
        return [self.cold, place] if self.cold else [place]

    def _from_any(self, pack: Pack, action: Callable[[ColdStore], T]) -> T:
        failures = []
        for place in self._places(pack):
            try:
                return action(place)
            except StoreError as error:
                failures.append(str(error))
        raise StoreError(" ".join(failures))

    def place_of(self, pack: Pack) -> ColdStore:
        """Where a pack that replaces this one should go."""
        return self._places(pack)[0]

    def upload(self, place: ColdStore, links: Collection[Link]) -> tuple[int, list[Entry]]:
        """Returns the pack's id and its entries. It is an orphan until `publish`."""
        data = bytearray(MAGIC)
        entries = []
        for link in links:
            copies = [link.frame] if link.spare is None else [link.frame, link.spare]
            position = len(data), len(link.frame), len(copies)
            entries.append(Entry(link.id, link.base_id, *position, link.sha256, link.size, link.state))
            data += b"".join(copies)
        name = f"{secrets.token_hex(16)}.pack"
        place.prepare()
        # Recorded first, so that whatever a kill leaves in the cold store can be found and deleted.
        with self._db.write() as tx:
            pack = Pack(bulk.next_id(tx, body_packs), name, place.address, place.endpoint)
            tx.execute(body_packs.insert().values(**pack._asdict(), size=len(data), live=0))
        place.write(name, bytes(data))
        if place.read(name, 0, len(data)) != data:
            raise StoreError(f"The cold store {place.address} gave back other bytes than were written to it.")
        return pack.id, entries

    def survey(self) -> Iterator[PackProblem]:
        """What keeps the packs that bodies are read from out of use."""
        with self._db.read() as tx:
            rows = tx.execute(_PACKS_IN_USE, {"cold": BodyState.COLD.value}).all()
        for row in rows:
            pack = Pack(row.id, row.name, row.address, row.endpoint)
            if (problem := self._look_at(pack, row.size, row.bodies)) and self.is_live(pack):
                yield problem

    def _look_at(self, pack: Pack, size: int, bodies: int) -> PackProblem | None:
        places, failures = self._places(pack), []
        named = f"the pack {pack.name}, with {bodies} bodies,"
        for place in places:
            try:
                if (found := place.size(pack.name)) is None:
                    continue
                if found != size:
                    return PackProblem(
                        f"{named} has {found} bytes in {place.address} and not {size}; {_RESTORE}", True
                    )
                if place.read(pack.name, 0, len(MAGIC)) != MAGIC:
                    return PackProblem(f"{named} is some other file in {place.address}; {_RESTORE}", True)
                return None
            except StoreError as error:
                failures.append(str(error))
        if failures:
            return PackProblem(" ".join(failures), False)
        where = " and ".join(place.address for place in places)
        return PackProblem(f"{named} is missing from {where}; {_RESTORE}", True)

    def is_live(self, pack: Pack) -> bool:
        """A prune or a forget may have replaced it since it was looked up."""
        with self._db.read() as tx:
            return bool(tx.scalar(select(body_packs.c.live).where(body_packs.c.name == pack.name)))

    def delete_orphans(self) -> list[str]:
        """Only under the maintenance lock: a pack that is being uploaded looks the same.

        Returns sentences on where copies may be left. A pack that can't be deleted holds up no other.
        """
        with self._db.write() as tx:  # which, unlike a read, confirms that the lock is still held
            rows = tx.execute(_PACKS.where(body_packs.c.live == 0)).all()
        warnings: list[str] = []
        failures: list[StoreError] = []
        for pack in map(Pack._make, rows):
            try:
                warnings += self._delete(pack)
            except OutOfReach:
                raise  # Each further try would wait as long.
            except StoreError as error:
                failures.append(error)
                continue
            with self._db.write() as tx:
                tx.execute(body_packs.delete().where(body_packs.c.id == pack.id))
        if failures:
            raise failures[0]
        return warnings

    def _delete(self, pack: Pack) -> list[str]:
        """From every place. One may be out of reach if another has the pack, as after a move."""
        places = self._places(pack)
        written, found, unreached = places[-1], False, {}
        for place in reversed(places):
            try:
                found |= place.delete(pack.name)
            except OutOfReach as error:
                unreached[place] = error
        if written in unreached and not found:
            raise unreached[written]
        if not (found or unreached):
            return [f"The pack {pack.name} was not in {written.address}. If it was moved, delete it there."]
        return [
            f"{place.address} couldn't be reached. If it has a copy of {pack.name}, delete that."
            for place in unreached
        ]

    def hidden(self) -> list[str]:
        """Sentences on packs that a plain delete only hid. They may be another store's, so they stay."""
        with self._db.read() as tx:
            one_for_each_place = {(row.address, row.endpoint): Pack._make(row) for row in tx.execute(_PACKS)}
        places = [self.cold] if self.cold else []
        places += map(self.place_of, one_for_each_place.values())
        sentences = []
        for place in dict.fromkeys(places):
            try:
                names = place.hidden_packs()
            except StoreError as error:
                sentences.append(f"Old versions of deleted packs couldn't be looked for. {error}")
                continue
            if names:
                sentences.append(
                    f"{place.address} keeps old versions of {len(names)} deleted packs, such as {names[0]}, "
                    "which may hold its pages. Delete those versions."
                )
        return sentences


def publish(tx: Connection, pack_id: int, entries: list[Entry]) -> None:
    rows = [(pack_id, each.id, each.base_id, each.start, each.length, each.copies) for each in entries]
    bulk.insert(tx, body_packed, ("pack_id", "id", "base_id", "start", "length", "copies"), rows)
    tx.execute(body_packs.update().where(body_packs.c.id == pack_id).values(live=1))


def retire(tx: Connection, pack_id: int) -> None:
    """Makes it an orphan. Whatever still counted on it could not be read from it."""
    packed = select(body_packed.c.id).where(body_packed.c.pack_id == pack_id)
    left_behind = body_hashes.update().where(body_hashes.c.pack_id == pack_id, body_hashes.c.id.in_(packed))
    tx.execute(left_behind.values(state=BodyState.DAMAGED.value, pack_id=None))
    tx.execute(body_packed.delete().where(body_packed.c.pack_id == pack_id))
    tx.execute(body_packs.update().where(body_packs.c.id == pack_id).values(live=0))
