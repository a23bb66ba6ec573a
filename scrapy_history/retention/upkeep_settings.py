"""What a crawl's settings ask to be archived and pruned after it."""

import json
from collections.abc import Callable
from typing import TypeVar

from scrapy.settings import BaseSettings

from scrapy_history.errors import UsageError
from scrapy_history.retention.pruning import Ages
from scrapy_history.retention.upkeep import OTHER_DATASETS, Upkeep
from scrapy_history.settings import Reader

T = TypeVar("T")


def read_upkeep(settings: BaseSettings) -> Upkeep:
    read = Reader(settings)
    names = ("HISTORY_COLD_AFTER", "HISTORY_PRUNE_BODIES_AFTER", "HISTORY_PRUNE_SNAPSHOTS_AFTER")
    ages = Ages(*map(read.duration_or_never, names))
    if ages.cold is not None and not settings.get("HISTORY_COLD_STORE"):
        raise UsageError(
            "HISTORY_COLD_AFTER needs HISTORY_COLD_STORE. Set that to a directory or s3://BUCKET."
        )
    return Upkeep(
        _by_dataset(read, "HISTORY_ARCHIVE_OLDER_THAN", Reader.duration_or_never),
        _by_dataset(read, "HISTORY_ARCHIVE_UNSEEN_FOR", Reader.duration_or_never),
        _by_dataset(read, "HISTORY_ARCHIVE_DATE_FIELD", Reader.text),
        _by_dataset(
            read, "HISTORY_ARCHIVE_DAY_FIRST", lambda r, name: None if r.raw(name) is None else r.flag(name)
        ),
        ages,
    )


def _by_dataset(read: Reader, name: str, parse: Callable[[Reader, str], T]) -> dict[str, T]:
    given = read.raw(name)
    if isinstance(given, str) and given.startswith("{"):
        try:
            given = json.loads(given)
        except ValueError:
            raise read.wrong(name, "one value, or a dict of them by dataset") from None
    values = given if isinstance(given, dict | BaseSettings) else {OTHER_DATASETS: given}
    return {str(dataset): parse(Reader(BaseSettings({name: values[dataset]})), name) for dataset in values}
