"""Every place in a page that says what a value says, however it is spelled."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import cached_property, lru_cache
from urllib.parse import urlsplit

from scrapy_history.rules.locating.page_text import PageText, Span, lower
from scrapy_history.rules.values.dates import read_date, read_datetime
from scrapy_history.rules.values.prices import Price, read_decimal, read_price
from scrapy_history.rules.values.text_diff import shared_length

_GAP = r"(?:\s|<[^<>]{0,1000}+>)*+"
_WORD = re.compile(r"\w+|\S")
# The tags that shops split a price with. Any other sets two numbers apart.
_INLINE = r"</?(?:span|sup|sub|small|b|strong|i|em|bdi)\b[^<>]{0,300}+>|<!--\s?-->"
_SPLIT = rf"(?:\s*+(?:{_INLINE}))++\s*+"
_SPLITS = re.compile(_SPLIT)
_WHOLE_PART = r"\d{1,3}(?:,\d\d)*(?:[.,'’ ]\d{3}(?!\d))+|\d+"
_NUMBER = re.compile(
    rf"(?P<whole>{_WHOLE_PART})"
    rf"(?:[.,](?P<decimals>\d+)|(?:{_SPLIT})?(?P<mark>[.,€])?(?:{_SPLIT})?(?P<cents>\d\d)(?![.,]?\d|\s?%))?"
)
_SIGN = r"[^\s\d<>\"'=:;,.()\[\]{}/|*!?+-]{1,4}"
_SYMBOL = r"[^\w\s<>\"'=:;,.()\[\]{}/|-]|[円元원]"
# "US$" or "kr.", and else the symbol alone, as in "only$".
_SIGNS_BEFORE = re.compile(rf"(?<![^\W\d_])({_SIGN})\.? ?$"), re.compile(rf"({_SYMBOL}) ?$")
_SIGNS_AFTER = (
    re.compile(rf"(?:[.,]-{{1,2}})? ?({_SIGN})(?![^\W\d_]| ?\d)"),
    re.compile(rf" ?({_SYMBOL})(?! ?\d)"),
)
# It goes on a number, a date, a time, a path or a name.
_JOINED_BEFORE = re.compile(r"(?:\d[.,:'’]|\w[-/_]|[#_]|(?<!\w)\.)$")
_JOINED_AFTER = re.compile(r"[.:/-]\d|_")
# After a comma in a CSV file or a JSON array. It can't be thousands, or decimals.
_NEXT_COLUMN = re.compile(r"(?<=,)(?:\d\d?|\d{4,})\.\d")
_OPENS, _CLOSES = re.compile(r"""[>"':\[,=]\s*$|^\s*$"""), re.compile(r"""\s*(?:[<"',}\]]|$)""")
_ATTRIBUTE = re.compile(r"""<\w[^<>]*\s([\w:-]+)=(?:"[^"<>{]*|'[^'<>{]*|[^\s"'<>]*)$""")
# Numbers in these say how a page looks or where it leads. Nobody reads them.
_NOT_CONTENT = re.compile(
    r"class|id|style|href|src(?:set)?|sizes?|width|height|(?:col|row)span|tabindex|viewbox|points|transform"
    r"|d|[cr]?[xy][12]?|r|[\w-]*opacity|stroke[\w-]*|offset|\w*border|cell\w+|margin\w*|aria-(?!label)\w+",
    re.IGNORECASE,
)
_DATE_WORD = re.compile(r"[^\s<>\"'=|()\[\]{}]+")
_DATE_RUN = re.compile(r"[^<>\"=|{}\n]*")
_NAMES_AN_OBJECT = re.compile(r'"\s*:\s*[{\[]')
_IN_CODE, _AS_DATA = re.compile(r"[\w)\]][(\[]$|(?:[!&|?*]|==)$"), re.compile(r"""["':]\s*$""")
_NEAR = 400
# Scripts from here on, and Thai, put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u0eff\u2e80-\U0010ffff]")


@dataclass(frozen=True)
class Sought:
    """A value's text, and what it means if it is an amount or a date."""

    text: str
    amount: Price | None = None
    moment: date | None = None
    decimal_mark: str | None = None
    day_first: bool | None = None

    @cached_property
    def spellings(self) -> list[str]:
        """A page may leave its own host out of an address."""
        text = PageText(self.text).text.strip()
        if re.fullmatch(r"https?://[\w.:-]+/\S+", text):
            return [text, text[len(f"{urlsplit(text).scheme}://{urlsplit(text).netloc}") :]]
        return [text] if text else []


# Each takes a stretch of the page, and gives None for each place that it looked at in vain.
Finder = Callable[[Span], Iterator[Span | None]]


def finders(page: PageText, sought: Sought) -> list[Finder]:
    found: list[Finder] = []
    if sought.amount:
        amount = sought.amount
        found.append(lambda within: _amounts(page.text, amount, sought.decimal_mark, within))
    elif sought.moment:
        moment = sought.moment
        found.append(lambda within: _dates(page.text, moment, sought.day_first, within))
    return [*found, lambda within: _texts(page, sought, within)]


def is_whole(text: str, span: Span) -> bool:
    """Whether it is all that an element, an attribute or a JSON value holds."""
    before, after = text[max(span.start - 80, 0) : span.start], text[span.end : span.end + 80]
    return bool(_OPENS.search(before) and _CLOSES.match(after))


def names(text: str, name: str) -> Iterator[Span]:
    """Where a key or a label stands, and not as the start or end of another."""
    for spelling in Sought(name).spellings:
        for found in re.finditer(re.escape(spelling), text):
            span = Span(*found.span())
            before, after = text[max(span.start - 1, 0) : span.start], text[span.end : span.end + 1]
            if before == '"' and (named := _NAMES_AN_OBJECT.match(text, span.end)):
                yield Span(named.end() - 1, named.end())
            elif (
                {before, after}.isdisjoint("-_") and _stands_alone(text, span) and not _is_markup(text, span)
            ):
                yield span


def _texts(page: PageText, sought: Sought, within: Span) -> Iterator[Span | None]:
    """Whatever its case, its spacing and the tags between its words."""
    for spelling in sought.spellings:
        for found in _text_pattern(lower(spelling), bool(sought.amount)).finditer(page.lowered, *within):
            span = Span(*found.span())
            fits = _stands_alone(page.text, span) and not _is_markup(page.text, span)
            if fits and sought.amount:
                fits = not _is_part_of_a_number(page.text, span, sought.amount)
            yield span if fits else None


@lru_cache(maxsize=64)
def _text_pattern(text: str, is_amount: bool) -> re.Pattern[str]:
    gap = r"\s*+" if is_amount or "<" in text else _GAP
    words = re.findall(r"\d[\d.,]*\d|\S", text) if is_amount else _WORD.findall(text)
    first, rest = re.escape(words[0]), "".join(gap + re.escape(word) for word in words[1:])
    # After the first word, so that the search can leap from one of those to the next.
    alone = rf"(?<![a-z0-9]{first})" if re.match("[a-z0-9]", text) else ""
    return re.compile(first + alone + rest + ("(?![a-z0-9])" if re.match("[a-z0-9]", text[-1]) else ""))


def _stands_alone(text: str, span: Span) -> bool:
    start, end = span
    if (_is_one_word(text[max(start - 1, 0) : start + 1]) and start) or _is_one_word(text[end - 1 : end + 1]):
        return False
    follows_digits = re.fullmatch(r"\d[.,]\d", text[max(start - 2, 0) : start + 1])
    if follows_digits and not _NEXT_COLUMN.match(text, start):
        return False
    if text[start] == "/" and text[start - 1 : start].isalnum():
        return False  # the path of another address
    if re.search(r"\.\d\d?$", text[start:end]) or _NEXT_COLUMN.match(text, end + 1):
        return not re.match(r"\.\d", text[end : end + 2])
    return not re.fullmatch(r"\d[.,]\d", text[end - 1 : end + 2])


def _is_one_word(pair: str) -> bool:
    return len(pair) == 2 and pair.isalnum() and not _UNSPACED.search(pair)


def _is_markup(text: str, span: Span) -> bool:
    """A name in the markup, or what stands in code or in an attribute that isn't content."""
    before = text[max(span.start - _NEAR, 0) : span.start]
    if before.endswith(("<", "</")) or text.startswith(('="', '":'), span.end):
        return True
    tag = before.rfind("<")
    if tag > before.rfind(">") and (attribute := _ATTRIBUTE.match(before, tag)):
        is_link = attribute[1].lower() in ("href", "src", "srcset", "id")
        if is_link and not re.fullmatch(r"[\d.,]+", text[span.start : span.end]):
            return False
        return bool(_NOT_CONTENT.fullmatch(attribute[1]))
    last_tag = text.rfind("<", max(span.start - 200_000, 0), span.start)
    if last_tag >= 0 and text.startswith("<style", last_tag):
        return True
    # In a script, a whole number is data only as the value of a name.
    in_script = (last_tag >= 0 and text.startswith("<script", last_tag)) or _IN_CODE.search(before[-2:])
    return bool(in_script) and text[span.start : span.end].isdigit() and not _AS_DATA.search(before[-20:])


def _amounts(text: str, wanted: Price, decimal_mark: str | None, within: Span) -> Iterator[Span | None]:
    if abs(wanted.amount.adjusted()) > 30:
        return
    whole, _, decimals = f"{abs(wanted.amount):f}".partition(".")
    digits = rf"{whole[0]}(?<![0-9A-Fa-f_#]{whole[0]})" + "".join(f"[.,'’ ]?{each}" for each in whole[1:])
    ahead = rf"(?=(?:{_SPLIT})?[.,€]?(?:{_SPLIT})?{decimals})" if (decimals := decimals.rstrip("0")) else ""
    for found in re.compile(rf"{digits}(?!\d){ahead}").finditer(text, *within):
        printed = _printed(text, found.start(), decimal_mark)
        fits = printed and _is_the_amount(text, *printed, wanted) and not _is_markup(text, printed[0])
        yield printed[0] if printed and fits else None


def _is_the_amount(text: str, span: Span, price: Price, wanted: Price) -> bool:
    if price.amount != wanted.amount:
        return False
    if price.currency or not wanted.currency:
        return wanted.currency in (None, price.currency)
    # The 24 in "24 reviews" is no price.
    return not text[span.start : span.end].isdigit() or is_whole(text, span)


def _is_part_of_a_number(text: str, span: Span, wanted: Price) -> bool:
    """The value's own spelling needs no reader, unless the number goes on: "$24" in "$24<sup>99"."""
    digit = re.compile(r"\d").search(text, *span)
    if digit is None:
        return False
    printed = _printed(text, digit.start(), None)
    if printed is None or (printed[1].amount < 0 <= wanted.amount):
        return True
    return printed[1].amount != wanted.amount and not _contains(span, printed[0])


def _contains(outer: Span, inner: Span) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


def _printed(text: str, start: int, decimal_mark: str | None) -> tuple[Span, Price] | None:
    """The number that begins here, with its sign and currency. None if it is the rest of something else."""
    number = _NUMBER.match(text, start)
    assert number
    raw_before = text[max(start - _NEAR, 0) : start]
    before = _SPLITS.sub("", raw_before[raw_before.rfind("<", 0, -120) + 1 or -120 :])[-12:]
    fraction, end = number["decimals"] or number["cents"], number.end()
    if _JOINED_BEFORE.search(raw_before[-2:]) and not _NEXT_COLUMN.match(text, start):
        return None
    is_cents = len(number[0]) == 2 and re.search(r"\d[.,€]?$", before)
    is_thousands = re.match(r"\d{3}(?!\d)", number[0]) and re.search(r"(?<![\w.,])\d{1,3} $", before)
    if is_cents or is_thousands or _JOINED_AFTER.match(text, end):
        return None
    whole = number["whole"].replace("’", "'")
    mark = text[number.end("whole")] if number["decimals"] else "," if "." in whole else "."
    digits = f"{whole}{mark}{fraction}" if fraction else whole
    after = _SPLITS.sub("", text[end : end + _NEAR])[:12]
    price, rest = _priced(f"€{digits}", decimal_mark) if number["mark"] == "€" else None, before
    for pattern in _SIGNS_BEFORE:
        if (
            not price
            and (sign := pattern.search(before))
            and (price := _priced(sign[1] + digits, decimal_mark))
        ):
            rest = before[: sign.start()]
            start -= shared_length(sign[0][::-1], raw_before[::-1])
    for pattern in _SIGNS_AFTER:
        if (
            not price
            and (sign := pattern.match(after))
            and (price := _priced(f"{digits} {sign[1]}", decimal_mark))
        ):
            end += len(sign[0]) * text.startswith(sign[0], end)
    if not price:
        if number["cents"] and not number["mark"] and "<sup" not in number[0]:
            digits, end = whole, number.end("whole")  # two numbers, side by side
        amount = read_decimal(digits, decimal_mark)
        if amount is None or not _stands_alone(text, Span(start, end)):
            return None
        price = Price(amount, None)
    elif text[start].isalpha() and not _stands_alone(text, Span(start, end)):
        return None  # the "TK40" in a token
    if re.search(r"(?<![\w-])[-−]$", rest):
        price = Price(price.amount.copy_negate(), price.currency)
    return Span(start, end), price


@lru_cache(maxsize=1024)
def _priced(text: str, decimal_mark: str | None) -> Price | None:
    price = read_price(text, decimal_mark)
    return price if price and (price.currency or re.search("(?i)kr|rs", text)) else None


def _dates(text: str, wanted: date, day_first: bool | None, within: Span) -> Iterator[Span | None]:
    """The fewest words around the year that read as the date, and as its time if it has one."""
    timed = isinstance(wanted, datetime) and wanted.time() != time()
    if isinstance(wanted, datetime) and not timed:
        wanted = wanted.date()
    has_day = re.compile(rf"(?<!\d)0?{wanted.day}(?!\d)")
    for year in re.compile(rf"{wanted.year}(?<!\d{{5}})(?!\d)").finditer(text, *within):
        at, first = year.start(), max(year.start() - 50, 0)
        run = next(r for r in _DATE_RUN.finditer(text, first, at + 50) if r.end() > at)
        words = [word.span() for word in _DATE_WORD.finditer(text, *run.span())]
        spans = [
            Span(start, end - (text[end - 1] in ".,;:"))
            for index, (start, _) in enumerate(words)
            for _, end in words[index : index + (8 if timed else 5)]
            if start <= at < end and has_day.search(text, start, end)
        ]
        for span in sorted(spans, key=lambda span: span.end - span.start):
            if _read_moment(text[span.start : span.end], timed, day_first) == wanted:
                yield span
                break
            yield None


@lru_cache(maxsize=4096)
def _read_moment(text: str, timed: bool, day_first: bool | None) -> date | None:
    return read_datetime(text, day_first) if timed else read_date(text, day_first)
