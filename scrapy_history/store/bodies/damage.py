"""Recording which bodies are damaged, so that the next crawl to meet one stores it again."""

import logging
from collections.abc import Collection

from sqlalchemy import Connection

from scrapy_history.errors import StoreError
from scrapy_history.store import bulk
from scrapy_history.store.bodies.body_tables import body_frames, body_hashes, body_spares
from scrapy_history.store.bodies.chains import Chains, Decoded, Link, dependants
from scrapy_history.store.bodies.frames import decode
from scrapy_history.store.bodies.groups import Groups, read_through
from scrapy_history.store.bodies.model import BodyState
from scrapy_history.store.database import Database

logger = logging.getLogger(__name__)


def review(db: Database, decoded: Decoded, ids: Collection[int]) -> None:
    """Looks at these frames again under the write lock, since a writer may have healed them meanwhile."""
    try:
        for batch in bulk.batches(ids, 100):
            with db.write() as tx:
                _review(tx, Groups(Chains(decoded)).load_unframed(tx, batch), batch)
    except StoreError as error:
        # Reading must work on a store that can't be written.
        logger.warning("Damage to a body could not be recorded. %s", error)


def _review(tx: Connection, groups: Groups, ids: list[int]) -> None:
    chains = groups.chains
    sound = {id for id, _ in groups.read_either(ids)}
    for id in sound & chains.faulty:
        _repair_copies(tx, chains.links[id])
    damaged = set(ids) - sound
    change_state(tx, sound, BodyState.DAMAGED, BodyState.STORED)
    damaged |= dependants(tx, damaged)
    change_state(tx, damaged | read_through(tx, damaged), BodyState.STORED, BodyState.DAMAGED)


def _repair_copies(tx: Connection, link: Link) -> None:
    if decode(link.frame, b"", link.sha256, link.size) is None:
        tx.execute(body_frames.update().where(body_frames.c.id == link.id).values(data=link.spare))
    else:
        tx.execute(body_spares.update().where(body_spares.c.id == link.id).values(data=link.frame))
    logger.warning("One copy of the body %s was damaged, and was mended from the other.", link.sha256.hex())


def change_state(tx: Connection, ids: Collection[int], old: BodyState, new: BodyState) -> None:
    for batch in bulk.batches(ids):
        chosen = body_hashes.c.state == old.value, bulk.is_in(body_hashes.c.id, batch)
        tx.execute(body_hashes.update().where(*chosen).values(state=new.value))
