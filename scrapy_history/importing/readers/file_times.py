"""The time in a file's name. One without a zone is UTC, and a date alone is midnight."""

import calendar
import os
import re
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

from scrapy_history.errors import InputError
from scrapy_history.rules.times import SECOND, iso, to_datetime, to_micros
from scrapy_history.rules.values.dates import read_date

_YEAR = r"(?:19[7-9]\d|20\d\d)"
_MONTH = r"(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Scrapy's %(time)s and %(batch_time)s are ISO 8601 with "-" for ":", in the offset too.
_CLOCK = r"""
    (?:(?:[T_ .-]|[ ]at[ ])?
       (?!20\d\d[-_.]\d\d?[-_.]\d|\d\d[-_.]\d\d[-_.]20\d\d(?!\d))  # not a second date
       (?P<hour>[01]\d|2[0-3])(?P<colon>[-:._h]?)(?P<minute>[0-5]\d)
       (?:(?:(?P=colon)|m)(?P<second>[0-5]\d)(?:\.(?P<fraction>\d{3,6}))?
          (?P<offset>\+(?:0\d|1[0-4])[-:_]?[0-5]\d|-(?:0\d|1[0-2])(?:[-:]|(?P=colon))[03]0)?
       )?
    )?"""
_STAMP = re.compile(
    rf"""(?<!\d)
    (?: (?P<year>{_YEAR})(?P<dash>[-_./ ]?)(?P<month>\d\d|(?<=\D)\d)(?P=dash)(?P<day>\d\d|(?<=\D)\d)
      | (?P<other>\d\d?[-_.]\d\d?[-_.]{_YEAR}
          | \d\d?[-_. ]?{_MONTH}[-_. ]?{_YEAR}
          | {_MONTH}[-_. ]?\d\d?,?[-_. ]{_YEAR}
          | {_YEAR}[-_. ]{_MONTH}[-_. ]\d\d?)
    ){_CLOCK}(?!\d)""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_EPOCH = re.compile(r"(?<![0-9A-Za-z])(1[2-9][0-9]{8})([0-9]{3})?(?![0-9A-Za-z])")


def time_from_name(path: str | os.PathLike[str], day_first: bool | None = None) -> int | None:
    """None where the name holds no time. The folders above it are not looked at."""
    name = Path(path).name
    times = {time for match in _STAMP.finditer(name) if (time := _time(name, match, day_first)) is not None}
    if not times:
        times = {int(seconds) * SECOND + int(millis or 0) * 1000 for seconds, millis in _EPOCH.findall(name)}
    if len(times) > 1:
        found = " and ".join(iso(to_datetime(time)) for time in sorted(times))
        raise InputError(f"The name {name!r} holds several times: {found}. Give the right one with --at.")
    return times.pop() if times else None


def _time(name: str, match: re.Match[str], day_first: bool | None) -> int | None:
    day = _day(name, match, day_first)
    if day is None:
        return None
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["hour"] and not (match["colon"] or match["second"]) and _may_be_a_counter(match):
        raise InputError(
            f"The name {name!r} has {match['hour']}{match['minute']} after its date, which may be a time "
            "of day or a file's number. Give the time with --at."
        )
    micros = int((match["fraction"] or "").ljust(6, "0"))
    return to_micros(datetime(*day, hour, minute, second, micros, tzinfo=_zone(match["offset"])))


def _may_be_a_counter(match: re.Match[str]) -> bool:
    """A padded batch number, as in items-2024-05-15-0001.json."""
    before = match.string[match.start("hour") - 1]
    return match["hour"] == "00" and match["minute"] != "00" and before in "-_."


def _day(name: str, match: re.Match[str], day_first: bool | None) -> tuple[int, int, int] | None:
    if match["year"]:
        year, month, day = int(match["year"]), int(match["month"]), int(match["day"])
        real = 1 <= month <= 12 and 1 <= day <= calendar.monthrange(year, month)[1]
        return (year, month, day) if real else None
    parts = re.findall(r"\d+|[A-Za-z]+", match["other"])
    if len(parts[0]) == 4 and parts[0].isdigit():
        parts.reverse()
    text = ("/" if all(map(str.isdigit, parts)) else " ").join(parts)
    orders = (True, False) if day_first is None else (day_first,)
    days = {found for order in orders if (found := read_date(text, order))}
    if len(days) > 1:
        raise InputError(
            f"The date {match['other']} in the name {name!r} may have its day or its month first. "
            "Say which with --day-first or --month-first, or give the time with --at."
        )
    return next(((found.year, found.month, found.day) for found in days), None)


def _zone(offset: str | None) -> timezone:
    if not offset:
        return UTC
    shift = timedelta(hours=int(offset[1:3]), minutes=int(offset[-2:]))
    return timezone(-shift if offset[0] == "-" else shift)
