"""Why pages are fetched or not."""

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.history.base import Area
from scrapy_history.rules.http.urls import redact_url
from scrapy_history.scheduling.explaining import Explanation, explain


class Schedule(Area):
    def why(self, url: str) -> list[Explanation]:
        """One for each page at that address, or else for each that redirects to it."""
        url = redact_url(url.strip())
        if "://" not in url:
            raise UsageError(
                f"{url!r} is not a URL. Give a page's whole address, like https://example.com/a."
            )
        if not (found := explain(self._store, url)):
            raise NotFoundError(
                f"No crawl has requested {url}. A page is fetched once something leads to it."
            )
        return found
