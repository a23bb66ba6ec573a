"""Recording damage, so that the next crawl to meet a harmed body stores it again."""

import logging
from collections.abc import Collection

from sqlalchemy import Connection

from scrapy_history.errors import StoreError
from scrapy_history.store.bodies.chains import Chains, Decoded, Link, dependants
from scrapy_history.store.bodies.frames import decode
from scrapy_history.store.bodies.model import State
from scrapy_history.store.bulk import batches
from scrapy_history.store.database import Database

logger = logging.getLogger(__name__)


def review(db: Database, decoded: Decoded, ids: Collection[int]) -> None:
    """Looks at these frames again under the write lock, since a writer may have healed them meanwhile."""
    try:
        for batch in batches(ids, 100):
            with db.write() as tx:
                _review(tx, Chains(decoded).load(tx, batch), batch)
    except StoreError as error:
        # Reading must work on a store that can't be written.
        logger.warning("Damage to a body could not be recorded. %s", error)


def _review(tx: Connection, chains: Chains, ids: list[int]) -> None:
    sound = {id for id in ids if chains.read(id) is not None}
    for id in sound & chains.faulty:
        _mend_copies(tx, chains.links[id])
    harmed = set(ids) - sound
    change_state(tx, sound, State.DAMAGED, State.STORED)
    change_state(tx, harmed | dependants(tx, harmed), State.STORED, State.DAMAGED)


def _mend_copies(tx: Connection, link: Link) -> None:
    if decode(link.frame, b"", link.sha256, link.size) is None:
        tx.run("UPDATE body_frames SET data = ? WHERE id = ?", link.spare, link.id)
    else:
        tx.run("UPDATE body_spares SET data = ? WHERE id = ?", link.frame, link.id)
    logger.warning("One copy of the body %s was damaged, and was mended from the other.", link.sha256.hex())


def change_state(tx: Connection, ids: Collection[int], old: State, new: State) -> None:
    for batch in batches(ids):
        tx.run("UPDATE body_hashes SET state = ? WHERE state = ? AND id IN ?", new.value, old.value, batch)
