"""Copied into each test project: the crawl's end of `project.crawl()`."""

import atexit
import os
import pickle
import time
import warnings
from datetime import datetime, timedelta
from pathlib import Path

from scrapy.statscollectors import MemoryStatsCollector

_STARTED = time.monotonic()

warnings.filterwarnings("default", category=DeprecationWarning)
# Scrapy itself earns this one from w3lib, with or without the add-on.
warnings.filterwarnings("ignore", "The default_encoding and auto_detect", DeprecationWarning)


def now():
    return datetime.fromisoformat(os.environ["PROBE_TIME"]) + timedelta(seconds=time.monotonic() - _STARTED)


def settings():
    return pickle.loads(Path(os.environ["PROBE_DIRECTORY"], "settings.pickle").read_bytes())


class Stats(MemoryStatsCollector):
    def __init__(self, crawler):
        super().__init__(crawler)
        atexit.register(self._save)

    def _save(self):
        Path(os.environ["PROBE_DIRECTORY"], "stats.pickle").write_bytes(pickle.dumps(dict(self.get_stats())))
