"""Bodies, addressed by SHA-256 and kept as zstd deltas and groups. docs/body-store.md gives the format."""

from scrapy_history.store.bodies.body_store import BodyStore
from scrapy_history.store.bodies.cold import ColdStore, open_cold_store
from scrapy_history.store.bodies.model import BodyCounts, BodyUnavailable, NewBody, PagePast, Usage

__all__ = [
    "BodyCounts",
    "BodyStore",
    "BodyUnavailable",
    "ColdStore",
    "NewBody",
    "PagePast",
    "Usage",
    "open_cold_store",
]
