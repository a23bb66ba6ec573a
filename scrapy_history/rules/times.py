"""Times and durations. Both are integer microseconds; times count from the epoch, in UTC."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta

from scrapy_history.errors import UsageError

When = datetime | date | timedelta | str

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
EARLIEST = -(2**62)
LATEST = 2**62

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FIRST_DAY = -719_162 * DAY
_LAST_DAY = 2_932_896 * DAY  # that a datetime can hold
_UNITS = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY, "y": 365 * DAY}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*([smhdwy])")


def to_micros(moment: datetime) -> int:
    """A naive time is taken as UTC, never as the machine's zone."""
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def maybe_datetime(micros: int | None) -> datetime | None:
    return None if micros is None else to_datetime(micros)


def iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def parse_time(value: When, name: str) -> int:
    if isinstance(value, datetime):
        return to_micros(value)
    try:
        return to_micros(datetime.fromisoformat(str(value).strip()))
    except ValueError:
        raise UsageError(
            f"{name} is {value!r}, which is not a time. "
            "Write it like 2024-05-15 or 2024-05-15T08:30:00Z, or as an age like 7d."
        ) from None


def without_age(value: When, now: Callable[[], int]) -> When:
    """An age, like 7d, becomes the time that long ago."""
    if isinstance(value, timedelta) or _DURATION.fullmatch(str(value).strip()):
        return to_datetime(max(now() - parse_duration(value, "The age"), _FIRST_DAY))
    return value


def parse_duration(value: object, name: str) -> int:
    """A bare number is refused: nobody can tell whether 30 means seconds or days."""
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value // _MICROSECOND
    if str(value).strip() == "0":
        return 0
    if match := _DURATION.fullmatch(str(value).strip()):
        return round(float(match[1]) * _UNITS[match[2]])
    raise UsageError(
        f"{name} is {value!r}, which is not a duration. "
        "Write a number and one of the units s, m, h, d, w and y, like '30d'."
    )


def is_never(value: object) -> bool:
    return value is None or str(value).strip().lower() == "never"


def parse_duration_or_never(value: object, name: str) -> int | None:
    return None if is_never(value) else parse_duration(value, name)


def describe_time(micros: int) -> str:
    return f"{to_datetime(min(micros, _LAST_DAY)):%Y-%m-%d %H:%M} UTC"


def describe_duration(micros: float) -> str:
    for unit in "dhm":
        if micros >= _UNITS[unit]:
            return f"{round(micros / _UNITS[unit], 1):g}{unit}"
    return f"{round(micros / SECOND, 1):g}s"
