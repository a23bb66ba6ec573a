"""Dates as sites print them: in any major language, with a weekday, a time and a zone in any order.

Each is respelled as a plain date. Nothing is filled in from the clock, the locale or the machine's zone.
"""

import re
import unicodedata
from datetime import date, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple

from scrapy_history.rules.values import plain_dates
from scrapy_history.rules.values.calendar_names import fold, has_weekday, is_weekday, months_named
from scrapy_history.rules.values.digits import with_ascii_digits

_LONGEST = 100
_ENGLISH = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_BUDDHIST_ERA = 543
# Today's years in Thailand's calendar, and in the Persian and Islamic ones.
_BUDDHIST_YEARS = range(2400, 2700)
_HIJRI_YEARS = range(1300, 1500)
_IN_DIGITS = re.compile(r"\d[-/.] ?\d\d?[-/.] ?\d")
_WESTMOST, _EASTMOST = timedelta(hours=-12), timedelta(hours=14)
_UTC = ("z", "ut", "utc", "gmt")
# With this for a zone, the plain reader gives a day and no moment.
_UNKNOWN = "zone"
# "Listopada" is November in Polish and October in Croatian. A weekday tells them apart, or else whether dots
# follow the day and the year.
_BY_DOTS = {(False, False): "pl", (True, True): "hr"}

_HAS_DAY_AND_YEAR = re.compile(r"\d\D+\d\d|\d{4}\D+\d")
_ZONE = re.compile(r"(?<![A-Za-z/])[A-Z][A-Za-z]+(?:/[A-Z][A-Za-z0-9_+-]*){1,2}")
_ZONE_NAME = r"[a-z]{1,2}[sd]t|[cew]et|msk|wib"
# What the plain reader takes wrongly: the end of a range for an offset, an offset as one to add to a zone's
# own, and a zone in brackets for none.
_MAY_MISLEAD = re.compile(
    rf"(?:(?<![\d:])(?<!\dt)\d\d?:\d\d|[ap]\.?m\.?|uhr)\s*[-(]"
    rf"|:\d\d\s+\(|(?<![a-z])(?:{_ZONE_NAME})\s*[-+]\d",
    re.IGNORECASE,
)
_CHINAS_CST = re.compile(r"年.*CST$|CST \(China")
_ANY_ABBREVIATION = re.compile(r"(\d[:h]\d\d(?i: ?[ap]\.? ?m\.?| uhr)?) \(?[A-ZА-Я]{2,5}\)?(?=$|,| on )")
# XML Schema's date, which has no time.
_DAY_WITH_OFFSET = re.compile(r"^\d{4}-\d\d-\d\d(?=[-+](?:0\d|1[0-2]):[03]0$)")
# After a time in hours and minutes, any other dash may lead to the end of a range.
_SURELY_OFFSET = re.compile(r".*\+.*|.*-\d{4}| -0\d:\d\d")
_HALVES = {"上午": "am", "午前": "am", "오전": "am", "下午": "pm", "午後": "pm", "오후": "pm"}
_HALVES |= {"ص": "am", "م": "pm", "π.μ.": "am", "μ.μ.": "pm"}
_HALF = "|".join(map(re.escape, _HALVES))
# Other ways to write 14:30.
_CLOCK_SPELLINGS = (
    re.compile(r"(?<![\d.:])(\d\d?) ?[h時时시] ?(\d\d)(?!\d)[分분]?"),
    re.compile(r"(?<![\d.:])(\d\d?)\.(\d\d)(?= ?(?:uhr|uur|[ap]\.?m)\b)"),
    re.compile(r"(?<=\d{4} )(\d\d?)\.(\d\d)\.(\d\d)(?![\d.])"),
    re.compile(r"\b(?:klo?\.?|pukul) (\d\d?)\.(\d\d)(?![\d.])"),
)
_WHOLE_HOUR = re.compile(r"(?<![\d.:])\d\d?(?= ?u[hu]r\b)|\b(?:a|as) \d\d?(?= ?h\b)")
_CLOCK = re.compile(
    rf"(?:(?P<half_first>{_HALF}) ?)?(?P<iso>(?<=\d)t)?"
    r"(?<![\d:])(?P<time>\d\d?(?::\d\d(?::\d\d(?:\.\d+)?)?(?!\d)|(?= ?[ap]\.?m\b)))"
    rf"(?: ?(?P<half>[ap]\.?m\b\.?|(?:{_HALF})(?!\w)))?(?: ?(?:uhr|uur|hrs?|h)\b)?"
    rf"(?: ?\(?(?P<name>z|utc?|gmt|{_ZONE_NAME})(?![a-z]))?(?: \(?(?P<base>utc|gmt)(?=[-+]))?"
    r"(?:(?P<offset> ?[-+]\d\d?(?::?\d\d)?)(?![\d./-])(?: \([a-z ]+\))?)?"
)
_DAY = r"(?<!\d)(?P<day>\d\d?)(?:st|nd|rd|th|er|e|º|°|-?го|-?е)?(?P<day_dot>\.)?"
_WORD = r"[^\d\s,،./()\[\]-]+"
_YEAR = r"(?<!\d)(?P<year>\d{4})(?!\d)"
_DATES = tuple(
    re.compile(pattern)
    for pattern in (
        rf"{_YEAR} ?[-/.年년] ?(?P<number>\d\d?) ?[-/.月월] ?(?P<day>\d\d?)(?!\d) ?[日일]?",
        r"(?<!\d)(?P<in_numbers>\d\d?([-/.]) ?\d\d?\2 ?\d{4})(?!\d)",
        rf"{_DAY} (?:thang|thg) (?P<number>\d\d?),? (?:nam )?{_YEAR}",
        rf"{_DAY} (?P<number>\d\d?)[月월] {_YEAR}",
        rf"{_DAY},?[-/ ]?(?:de |of |d'|ב)?(?P<name>{_WORD}(?:[ .]{_WORD})??)\.?[,،]?[-/ ]?"
        r"(?:del? |[พค]\.ศ\. ?)?(?P<year>\d{4}|\d\d$)(?!\d)(?P<year_dot>\.)?",
        rf"(?P<name>{_WORD})\.? {_DAY},? {_YEAR}",
        rf"{_YEAR}\.? (?:(?:m|ж|թ)\. )?(?P<name>{_WORD})\.? {_DAY}(?!\d)",
        rf"{_YEAR}\.? (?:gada|ж\.) {_DAY} (?P<name>{_WORD})",
    )
)
# "On", "at", "the" and "of the year".
_JOINING = frozenset(
    fold("""
    on at the am um den dem le à el a la las les il alle ore às em op om kl klo o w v ve dnia godz
    saat pukul lúc ngày в о у στις เวลา น في ساعت الساعة בשעה को
    r roku d г р ж года року год година godine
    """).split()
)
_PUNCTUATION = re.compile(r"[\s,،.|·•@()\[\]–—-]+")


class _Respelled(NamedTuple):
    day: str
    time: str
    # An offset or an abbreviation.
    zone: str
    place: tzinfo | None


def read_date(text: str, day_first: bool | None = None) -> date | None:
    """The day as written, whatever its time and zone. `day_first` settles only what is in doubt."""
    day = plain_dates.read_date(text, day_first)
    if not day and (plain := _respell(_ANY_ABBREVIATION.sub(r"\1", text.strip()))):
        day = plain_dates.read_date(f"{plain.day} {plain.time} {plain.time and _UNKNOWN}", day_first)
    return day if day and _is_gregorian(day.year, text) else None


def read_datetime(text: str, day_first: bool | None = None) -> datetime | None:
    """Naive where the text names no zone; midnight where it names no time."""
    moment = None if _MAY_MISLEAD.search(text) else plain_dates.read_datetime(text, day_first)
    if not moment and (plain := _respell(text)):
        moment = _moment(plain, day_first)
    if not moment or not _is_gregorian(moment.year, text) or _CHINAS_CST.search(text):
        return None
    return moment if _WESTMOST <= (moment.utcoffset() or timedelta()) <= _EASTMOST else None


def _is_gregorian(year: int, text: str) -> bool:
    return year not in _BUDDHIST_YEARS and not (year in _HIJRI_YEARS and _IN_DIGITS.search(text))


def _moment(plain: _Respelled, day_first: bool | None) -> datetime | None:
    day, time, zone, place = plain
    if place is None or zone in _UTC or zone.startswith(("+", "-")):
        return plain_dates.read_datetime(f"{day} {time} {zone}", day_first)
    if not (moment := plain_dates.read_datetime(f"{day} {time}", day_first)):
        return None
    # Where clocks change, an hour comes twice or not at all.
    local, other = (moment.replace(tzinfo=place, fold=n) for n in (0, 1))
    offset = local.utcoffset()
    if offset is None or offset != other.utcoffset() or zone not in ("", str(local.tzname()).lower()):
        return None
    return moment.replace(tzinfo=timezone(offset))


def _respell(text: str) -> _Respelled | None:
    if len(text := " ".join(text.split())) > _LONGEST or not _HAS_DAY_AND_YEAR.search(text):
        return None
    place = None
    if named := _ZONE.search(text):
        if (place := _zone(named[0])) is None:
            return None
        text = text.replace(named[0], " ")
    text = unicodedata.normalize("NFKC", with_ascii_digits(text).replace("º", "°"))
    text, time, zone = _take_clock(fold(text))
    for pattern in _DATES:
        if match := pattern.search(text):
            rest = _PUNCTUATION.split(f"{text[: match.start()]} {text[match.end() :]}".replace("ที่", " "))
            weekday = " ".join(word for word in rest if word and word not in _JOINING)
            # Other numbers make it a range or a title, and no language needs loading to see that.
            if sum(map(str.isdigit, weekday)) > 1 or len(weekday.split()) > 3:
                return None
            if (day := _plain_day(match.groupdict(), weekday)) and (not weekday or is_weekday(weekday)):
                return _Respelled(day, time, zone, place)
    return None


def _zone(name: str) -> tzinfo | None:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def _take_clock(text: str) -> tuple[str, str, str]:
    """The text without its time, the time, and the zone."""
    text = _DAY_WITH_OFFSET.sub(r"\g<0> 00:00:00", re.sub(r"(?<![a-z])([ap])\. m\b", r"\1m", text))
    for spelling in _CLOCK_SPELLINGS:
        text = spelling.sub(lambda parts: ":".join(parts.groups()), text)
    if not (clock := _CLOCK.search(text := _WHOLE_HOUR.sub(r"\g<0>:00", text))):
        return text.strip(), "", ""
    half = clock["half_first"] or clock["half"] or ""
    rest = f"{text[: clock.start()]} {text[clock.end() :]}"
    return " ".join(rest.split()), f"{clock['time']}{_HALVES.get(half, half)}", _zone_of(clock)


def _zone_of(clock: re.Match[str]) -> str:
    name, offset = clock["base"] or clock["name"] or "", clock["offset"]
    if not offset:
        return name
    if name not in _UTC:
        may_be_range = not (clock["iso"] or clock["time"].count(":") > 1 or _SURELY_OFFSET.fullmatch(offset))
        # "EDT -0400" says one thing twice, but "CET+1" may be an hour ahead of CET.
        if may_be_range or (name and len(offset.strip()) < len("+0100")):
            return _UNKNOWN
    return offset.strip()


def _plain_day(parts: dict[str, str], weekday: str) -> str | None:
    if "in_numbers" in parts:
        return parts["in_numbers"]
    year = parts["year"]
    if "number" in parts:
        return f"{year}-{parts['number']}-{parts['day']}"
    number = plain_dates.MONTHS.get(parts["name"])
    if number is None:
        months = months_named(parts["name"])
        if len({month.number for month in months}) > 1:
            written = _BY_DOTS.get((bool(parts["day_dot"]), bool(parts.get("year_dot"))))
            spoken = {month for month in months if has_weekday(month.language, weekday)}
            months = spoken or {month for month in months if month.language == written}
        if len(numbers := {month.number for month in months}) != 1:
            return None
        [number] = numbers
        if any(month.language == "th" for month in months):
            if len(year) == 2:
                return None
            year = str(int(year) - _BUDDHIST_ERA) if int(year) in _BUDDHIST_YEARS else year
    return f"{parts['day']} {_ENGLISH[number - 1]} {year}"
