"""Checking a store."""

from scrapy_history.health.verify import Check, verify
from scrapy_history.history.base import Area


class Checks(Area):
    def verify(self) -> list[Check]:
        """Every invariant and hash of the whole store. Crawls may go on meanwhile."""
        return list(verify(self._store))
