"""When an item leaves the current state for the archive."""

from dataclasses import dataclass
from datetime import date, datetime, time

from scrapy_history.rules.times import DAY, to_micros
from scrapy_history.rules.values.dates import read_datetime


@dataclass(frozen=True)
class ArchiveRules:
    """Any one rule is enough. `older_than` counts from `first_seen`, and `unseen_for` from `last_seen`."""

    older_than: int | None = None
    unseen_for: int | None = None
    date_field: str | None = None
    day_first: bool | None = None

    def __bool__(self) -> bool:
        return (self.older_than, self.unseen_for, self.date_field) != (None, None, None)

    def is_too_old(self, first_seen: int, last_seen: int, now: int) -> bool:
        ages = ((self.older_than, first_seen), (self.unseen_for, last_seen))
        return any(limit is not None and now - since > limit for limit, since in ages)


def passes_at(value: object, day_first: bool | None) -> int | None:
    """None for what is no date. A day passes when it ends; a time with no zone is UTC."""
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if isinstance(value, str):
        value = read_datetime(value, day_first)
    if isinstance(value, datetime):
        whole_day = value.tzinfo is None and value.time() == time()
        return to_micros(value) + (DAY if whole_day else 0)
    if isinstance(value, date):
        return to_micros(datetime.combine(value, time())) + DAY
    return None
