"""Bodies, addressed by SHA-256 and kept as zstd deltas. docs/body-store.md gives the format."""

from scrapy_history.store.bodies.body_store import BodyStore
from scrapy_history.store.bodies.cold import ColdStore, open_cold_store
from scrapy_history.store.bodies.model import BodyUnavailable, NewBody, Tally, Usage

__all__ = [
    "BodyStore",
    "BodyUnavailable",
    "ColdStore",
    "NewBody",
    "Tally",
    "Usage",
    "open_cold_store",
]
