"""Immutable packs of frames in the cold store. Each holds every base that its frames need."""

import secrets
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection

from scrapy_history.errors import StoreError
from scrapy_history.store.bodies.chains import NO_BASE, Chains, Decoded, Link
from scrapy_history.store.bodies.cold import ColdStore, OutOfReach, open_cold_store
from scrapy_history.store.bodies.frames import MIB, Cache
from scrapy_history.store.bodies.model import State
from scrapy_history.store.database import Database
from scrapy_history.store.legacy import Row

T = TypeVar("T")

MAGIC = b"scrapy_history pack 1\n"
# Reading across a gap this small is cheaper than another request.
MAX_GAP = MIB // 4
_RESTORE = "restore it, or point HISTORY_COLD_STORE at where it went"


class Trouble(NamedTuple):
    """Without `is_fault`, the pack could only not be looked at."""

    sentence: str
    is_fault: bool


class Pack(NamedTuple):
    id: int
    name: str
    address: str
    endpoint: str | None


class Entry(NamedTuple):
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
        rows = tx.among(
            "SELECT p.id, p.base_id, p.start, p.length, p.copies, h.sha256, h.size, h.state "
            "FROM body_packed p JOIN body_hashes h ON h.id = p.id WHERE p.pack_id = ? AND p.id IN ?",
            pack_id,
            wanted,
        )
        entries.update((row[0], Entry(*row)) for row in rows)
        wanted = {row[1] for row in rows}
    (row,) = tx.rows("SELECT id, name, address, endpoint FROM body_packs WHERE id = ?", pack_id)
    return Pack(*row), sorted(entries.values(), key=lambda entry: entry.start)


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
            place = self.cold.beside(*key) if self.cold else open_cold_store(pack.address, aws)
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

    def upload(self, place: ColdStore, links: Collection[Link]) -> tuple[int, list[Row]]:
        """Returns the pack's id and its entries. It is an orphan until `publish`."""
        data = bytearray(MAGIC)
        entries = []
        for link in links:
            copies = [link.frame] if link.spare is None else [link.frame, link.spare]
            entries.append((link.id, link.base_id, len(data), len(link.frame), len(copies)))
            data += b"".join(copies)
        name = f"{secrets.token_hex(16)}.pack"
        place.prepare()
        # Recorded first, so that whatever a kill leaves in the cold store can be found and deleted.
        with self._db.write() as tx:
            pack_id = tx.next_id("body_packs")
            row = pack_id, name, place.address, place.endpoint, len(data), 0
            tx.insert("body_packs", "id, name, address, endpoint, size, live", [row])
        place.write(name, bytes(data))
        if place.read(name, 0, len(data)) != data:
            raise StoreError(f"The cold store {place.address} gave back other bytes than were written to it.")
        return pack_id, entries

    def survey(self) -> Iterator[Trouble]:
        """What keeps the packs that bodies are read from out of use."""
        with self._db.read() as tx:
            rows = tx.rows(
                "SELECT k.id, k.name, k.address, k.endpoint, k.size, n.bodies FROM body_packs k JOIN "
                "(SELECT pack_id, COUNT(*) AS bodies FROM body_hashes WHERE state = ? GROUP BY pack_id) n "
                "ON n.pack_id = k.id ORDER BY k.id",
                State.COLD.value,
            )
        for *row, size, bodies in rows:
            pack = Pack(*row)
            if (trouble := self._look_at(pack, size, bodies)) and self.is_live(pack):
                yield trouble

    def _look_at(self, pack: Pack, size: int, bodies: int) -> Trouble | None:
        places, failures = self._places(pack), []
        named = f"the pack {pack.name}, with {bodies} bodies,"
        for place in places:
            try:
                if (found := place.size(pack.name)) is None:
                    continue
                if found != size:
                    return Trouble(
                        f"{named} has {found} bytes in {place.address} and not {size}; {_RESTORE}", True
                    )
                if place.read(pack.name, 0, len(MAGIC)) != MAGIC:
                    return Trouble(f"{named} is some other file in {place.address}; {_RESTORE}", True)
                return None
            except StoreError as error:
                failures.append(str(error))
        if failures:
            return Trouble(" ".join(failures), False)
        where = " and ".join(place.address for place in places)
        return Trouble(f"{named} is missing from {where}; {_RESTORE}", True)

    def is_live(self, pack: Pack) -> bool:
        """A prune or a forget may have replaced it since it was looked up."""
        with self._db.read() as tx:
            return bool(tx.value("SELECT live FROM body_packs WHERE name = ?", pack.name))

    def delete_orphans(self) -> list[str]:
        """Only under the maintenance lock: a pack that is being uploaded looks the same.

        Returns sentences on where copies may be left. A pack that can't be deleted holds up no other.
        """
        with self._db.write() as tx:  # which, unlike a read, confirms that the lock is still held
            rows = tx.rows("SELECT id, name, address, endpoint FROM body_packs WHERE live = 0")
        doubts: list[str] = []
        failures: list[StoreError] = []
        for pack in map(Pack._make, rows):
            try:
                doubts += self._delete(pack)
            except OutOfReach:
                raise  # Each further try would wait as long.
            except StoreError as error:
                failures.append(error)
                continue
            with self._db.write() as tx:
                tx.run("DELETE FROM body_packs WHERE id = ?", pack.id)
        if failures:
            raise failures[0]
        return doubts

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
            rows = tx.rows("SELECT id, name, address, endpoint FROM body_packs")
        places = [self.cold] if self.cold else []
        places += [self._places(Pack(*row))[0] for row in {row[2:]: row for row in rows}.values()]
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


def publish(tx: Connection, pack_id: int, entries: list[Row]) -> None:
    rows = [(pack_id, *entry) for entry in entries]
    tx.insert("body_packed", "pack_id, id, base_id, start, length, copies", rows)
    tx.run("UPDATE body_packs SET live = 1 WHERE id = ?", pack_id)


def retire(tx: Connection, pack_id: int) -> None:
    """Makes it an orphan. Whatever still counted on it could not be read from it."""
    tx.run(
        "UPDATE body_hashes SET state = ?, pack_id = NULL "
        "WHERE pack_id = ? AND id IN (SELECT id FROM body_packed WHERE pack_id = ?)",
        State.DAMAGED.value,
        pack_id,
        pack_id,
    )
    tx.run("DELETE FROM body_packed WHERE pack_id = ?", pack_id)
    tx.run("UPDATE body_packs SET live = 0 WHERE id = ?", pack_id)
