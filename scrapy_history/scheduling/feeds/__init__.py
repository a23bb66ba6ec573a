"""Sitemaps, feeds and robots.txt: which pages a site has, and when it says that they changed."""

from scrapy_history.scheduling.feeds.feed import Entry, Feed, read_lastmod
from scrapy_history.scheduling.feeds.reader import looks_like_feed, read_feed
from scrapy_history.scheduling.feeds.walk import FeedWalk

__all__ = ["Entry", "Feed", "FeedWalk", "looks_like_feed", "read_feed", "read_lastmod"]
