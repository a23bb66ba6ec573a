"""A file's encoded records, set aside by time in a temporary file until the whole file has proved sound."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from scrapy_history.store.connections import temporary_database

_BATCH_RECORDS = 10_000
_BATCH_SIZE = 4 * 1024 * 1024


class Spool:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.counts: Counter[int] = Counter()
        self._connection = connection
        self._waiting: defaultdict[int, list[str]] = defaultdict(list)
        self._records = self._size = 0

    def add(self, time: int, data: str) -> None:
        self._waiting[time].append(data)
        self._records += 1
        self._size += len(data)
        if self._records >= _BATCH_RECORDS or self._size >= _BATCH_SIZE:
            self.flush()

    def flush(self) -> None:
        # Encoded records are JSON, which has no line feed of its own.
        rows = [(time, "\n".join(records)) for time, records in self._waiting.items()]
        self._connection.executemany("INSERT INTO batches VALUES (?, ?)", rows)
        self.counts.update({time: len(records) for time, records in self._waiting.items()})
        self._waiting.clear()
        self._records = self._size = 0

    def batches(self, time: int) -> Iterator[list[str]]:
        batch: list[str] = []
        size = 0
        for (text,) in self._connection.execute("SELECT text FROM batches WHERE time = ?", (time,)):
            batch += text.split("\n")
            size += len(text)
            if len(batch) >= _BATCH_RECORDS // 2 or size >= _BATCH_SIZE // 2:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


@contextmanager
def spool() -> Iterator[Spool]:
    with temporary_database("the file, unzipped") as connection:
        connection.executescript("CREATE TABLE batches (time, text); CREATE INDEX times ON batches (time)")
        yield Spool(connection)
