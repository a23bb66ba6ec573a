"""Plainly written dates. Nothing is filled in from the clock, the locale or the machine's zone.

Stored keys are made of these readings, so they never change and use no library.
New spellings go in dates.py.
"""

import re
from datetime import date, datetime, time, timedelta, timezone

# English, German, French, Spanish, Italian, Portuguese and Dutch
_MONTH_NAMES = (
    "january jan januar jänner janvier janv enero ene gennaio gen janeiro januari",
    "february feb februar février févr febrero febbraio fevereiro fev februari",
    "march mar märz mär mrz mars marzo março maart mrt",
    "april apr avril avr abril abr aprile",
    "may mai mayo maggio mag maio mei",
    "june jun juni juin junio giugno giu junho",
    "july jul juli juillet juil julio luglio lug julho",
    "august aug août agosto ago augustus",
    "september sep sept septembre septiembre settembre set setembro",
    "october oct oktober okt octobre octubre ottobre ott outubro out",
    "november nov novembre noviembre novembro",
    "december dec dezember dez décembre déc diciembre dic dicembre dezembro",
)
MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
# RFC 822's zones, and the European ones that have a single meaning.
_ZONE_HOURS = {"z": 0, "ut": 0, "utc": 0, "gmt": 0, "est": -5, "edt": -4, "cst": -6, "cdt": -5}
_ZONE_HOURS |= {"mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "cet": 1, "cest": 2, "eet": 2, "eest": 3}

_WEEKDAY = re.compile(r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b\.?,? ?")
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th|er|º|\.)?"
_MONTH = r"(?P<month>[^\W\d_]+)\.?"
_YEAR = r"(?P<year>\d{4})"
_IN_NUMBERS = re.compile(rf"(?P<first>\d{{1,2}})([-/.]) ?(?P<second>\d{{1,2}})\2 ?{_YEAR}")
_DATES = tuple(
    re.compile(pattern + r"(?:(?<!\d)|(?!\d))")
    for pattern in (
        rf"{_YEAR}([-/.])(?P<month>\d{{1,2}})\2(?P<day>\d{{1,2}})",
        rf"{_YEAR} ?年 ?(?P<month>\d{{1,2}}) ?月 ?(?P<day>\d{{1,2}}) ?日",
        _IN_NUMBERS.pattern,
        rf"{_DAY}(?: of | de |[-/ ])?{_MONTH}(?: de |,? |[-/])?{_YEAR}",
        rf"{_MONTH}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
        rf"{_YEAR}[-/ ]{_MONTH}[-/ ]{_DAY}",
    )
)
_TIME = re.compile(
    r"(?:t|,? (?:at |um |à |- )?|)(?P<hour>\d{1,2})"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?| uhr)? ?(?P<zone>[a-z]{1,4})?"
    r"(?: ?(?P<sign>[-+])(?P<hours>\d{1,2}):?(?P<minutes>[0-5]\d)?)?(?: \([a-z ]+\))?"
)
_COMPACT = re.compile(r"(?:19|20)\d{6}(?:t\d{4,6}(?:z|[-+]\d{4})?)?")
_ASCTIME = re.compile(r"([a-z]{3} \d{1,2}) (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})")
_SHORT_RFC_822 = re.compile(r"(\d{1,2}[- ][a-z]{3}[- ])(\d\d)( \d\d:\d\d(?::\d\d)? \S+)")


def read_date(text: str, day_first: bool | None = None) -> date | None:
    """The day as written, whatever time and zone follow it. `day_first` settles only what is in doubt."""
    found = _split(text, day_first)
    return found[0] if found else None


def read_datetime(text: str, day_first: bool | None = None) -> datetime | None:
    """Naive where the text names no zone; midnight where it names no time."""
    found = _split(text, day_first)
    if found is None:
        return None
    day, clock = found
    try:
        return datetime.combine(day, _time(clock) if clock else time())
    except (KeyError, ValueError):
        return None


def is_day_first(text: str) -> bool | None:
    """The order that a date such as 15/05/2024 proves. None where it proves none."""
    match = _IN_NUMBERS.match(_usual_order(" ".join(text.lower().split())))
    if match is None or max(int(match["first"]), int(match["second"])) <= 12:
        return None
    return int(match["first"]) > 12


def _split(text: str, day_first: bool | None) -> tuple[date, re.Match[str] | None] | None:
    if len(text := " ".join(text.lower().split())) > 100:
        return None
    try:
        text = _usual_order(text)
        for pattern in _DATES:
            if match := pattern.match(text):
                rest = text[match.end() :]
                clock = _TIME.fullmatch(rest)
                if rest in ("", ".") or (clock and (clock["minute"] or clock["half"])):
                    return _date(match.groupdict(), day_first), clock
    except (KeyError, ValueError):
        pass
    return None


def _usual_order(text: str) -> str:
    if weekday := _WEEKDAY.match(text):
        text = text[weekday.end() :]
    if _COMPACT.fullmatch(text):
        return datetime.fromisoformat(text.upper()).isoformat().lower()
    if match := _ASCTIME.fullmatch(text):
        return f"{match[1]} {match[3]} {match[2]}"
    if match := _SHORT_RFC_822.fullmatch(text):
        # The fixed pivot of RFC 2822, section 4.3.
        return f"{match[1]}{'20' if int(match[2]) < 50 else '19'}{match[2]}{match[3]}"
    return text


def _date(parts: dict[str, str], day_first: bool | None) -> date:
    year = int(parts["year"])
    if "month" in parts:
        month = parts["month"]
        return date(year, int(month) if month.isdigit() else MONTHS[month], int(parts["day"]))
    first, second = int(parts["first"]), int(parts["second"])
    if first == second or max(first, second) > 12:
        day_first = first > 12
    elif day_first is None:
        raise ValueError("day and month could be either way round")
    return date(year, second, first) if day_first else date(year, first, second)


def _time(clock: re.Match[str]) -> time:
    hour = int(clock["hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("not an hour of a 12-hour clock")
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    zone = None
    if clock["zone"] or clock["sign"]:
        offset = timedelta(hours=int(clock["hours"] or 0), minutes=int(clock["minutes"] or 0))
        named = timedelta(hours=_ZONE_HOURS[clock["zone"] or "utc"])
        zone = timezone(named - offset if clock["sign"] == "-" else named + offset)
    microsecond = int((clock["fraction"] or "")[:6].ljust(6, "0"))
    return time(hour, int(clock["minute"] or 0), int(clock["second"] or 0), microsecond, zone)
