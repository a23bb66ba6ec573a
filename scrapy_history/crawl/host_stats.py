"""Each host's share of 304s, in Scrapy's stats."""

from scrapy.statscollectors import StatsCollector

# A broad crawl's stats would otherwise grow without end. The `hosts` command has them all.
MOST_HOSTS = 50
OTHERS = "(others)"


class HostStats:
    def __init__(self, stats: StatsCollector | None) -> None:
        self._stats = stats
        self._counts: dict[str, tuple[int, int]] = {}

    def count(self, host: str, not_modified: bool) -> None:
        """For each answer to a conditional request."""
        if host not in self._counts and len(self._counts) >= MOST_HOSTS:
            host = OTHERS
        asked, saved = self._counts.get(host, (0, 0))
        asked, saved = self._counts[host] = asked + 1, saved + not_modified
        if self._stats is not None:
            self._stats.set_value(f"history/hosts/{host}/conditional", asked)
            self._stats.set_value(f"history/hosts/{host}/not_modified", saved)
            self._stats.set_value(f"history/hosts/{host}/not_modified_rate", round(saved / asked, 3))
