"""Bodies, addressed by SHA-256 and kept as zstd deltas. docs/body-store.md gives the format."""

from scrapy_history.store.bodies.cold import ColdStore, open_cold_store
from scrapy_history.store.bodies.model import BodyUnavailable, NewBody, Tally, Usage
from scrapy_history.store.bodies.store import BodyStore
from scrapy_history.store.bodies.tables import PAGE_SIZE, TABLES, create_tables

__all__ = [
    "PAGE_SIZE",
    "TABLES",
    "BodyStore",
    "BodyUnavailable",
    "ColdStore",
    "NewBody",
    "Tally",
    "Usage",
    "create_tables",
    "open_cold_store",
]
