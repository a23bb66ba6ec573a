"""Columns declared as numbers, prices or dates get the clean file's spelling. No other is touched."""

import re
from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal
from functools import cached_property, lru_cache, partial
from typing import Any

from scrapy_history.errors import InputError
from scrapy_history.importing.readers import spellings
from scrapy_history.importing.readers.options import ExportOptions
from scrapy_history.importing.readers.source import Record, Records, Source, shown
from scrapy_history.importing.readers.spellings import DAY_FIRST, ORDERS, Spelling
from scrapy_history.rules.times import SECOND, to_micros
from scrapy_history.rules.values.dates import read_datetime
from scrapy_history.rules.values.normalisers import OF_DATES
from scrapy_history.rules.values.origins import TABLES

_SPELLERS: dict[str, Callable[[str], Spelling]] = {
    "decimal": spellings.number_spelling,
    "price": spellings.price_spelling,
    "date": spellings.date_spelling,
    "datetime": spellings.date_spelling,
}
_LONGEST_VALUE = 200
_EPOCH = re.compile(r"([1-9][0-9]{8,9}(?:\.[0-9]{1,9})?)|([1-9][0-9]{11,12})")
# What a spreadsheet makes of dates: a count of days from 1900 or 1904, or a year without its century.
_SPREADSHEET_DATE = re.compile(r"[2-6]\d{4}(?:[.,]\d+)?|\d\d?([-/.])(?:\d\d?|[A-Za-z]{3})\1\d\d(?: \d.*)?")


class TypedColumns:
    def __init__(
        self, source: Source, options: ExportOptions, format: str, read_again: Callable[[], Records]
    ) -> None:
        self._source = source
        self._format = format
        self._read_again = read_again
        self._kinds = {name: kind for name, kind in options.kinds.items() if kind in _SPELLERS}
        if options.time_field is not None:
            self._kinds[options.time_field] = "datetime"
        self._decimal_mark = options.decimal_mark
        self._order = ORDERS[options.day_first]
        self._declared = options.conventions
        self._in_key = options.in_key
        self._spellers = {name: lru_cache(4096)(self._speller(name)) for name in self._kinds}
        self.respells = bool(self._kinds)

    def _speller(self, name: str) -> Callable[[str], Spelling]:
        if self._kinds[name] == "price" and name in self._declared:
            return partial(spellings.price_spelling, declared_mark=self._declared[name])
        return _SPELLERS[self._kinds[name]]

    def respell(self, records: Records) -> Records:
        for line, record in records:
            for name in self._kinds:
                value = record.get(name)
                if type(value) is str:
                    record[name] = self._clean(line, name, value)
                elif self._format == "xlsx" and type(value) in (int, float):
                    self._refuse_spreadsheet_date(line, name, str(value))
                elif type(value) is list:
                    record[name] = [self._clean(line, name, member) for member in value]
            yield line, record

    def pop_time(self, line: int, record: Record, name: str) -> int:
        if name not in record:
            raise self._source.error(line, f"the record has no field {name!r}. Check --time-field.")
        value = record.pop(name)
        if isinstance(value, list) and len(value) == 1:
            [value] = value
        text = str(value).strip()
        if epoch := _EPOCH.fullmatch(text):
            return int(Decimal(text) * (SECOND if epoch[1] else SECOND // 1000))
        if moment := read_datetime(text):
            return to_micros(moment)
        raise self._source.error(
            line,
            f"{name} is {shown(value)}, which is not a time. "
            "Write it like 2024-05-15T08:30:00Z, or date the whole file with --at.",
        )

    def _clean(self, line: int, name: str, value: Any) -> Any:
        if type(value) is not str or len(value) > _LONGEST_VALUE:
            return value
        if value == "None" and self._format == "xml":
            return None  # Scrapy writes str(None).
        is_date = self._kinds[name] in OF_DATES
        if is_date and self._format in TABLES:
            self._refuse_spreadsheet_date(line, name, value)
        clean = self._respelled(line, name, value, self._order if is_date else self._decimal_mark)
        return spellings.under_decimal_comma(clean) if clean and self._declared.get(name) == "," else clean

    def _respelled(self, line: int, name: str, value: str, given: str | None) -> str | None:
        """What is in doubt is settled by the import's option, the field's declaration, or else its column."""
        spelling = self._spellers[name](value)
        if spelling.readings is None:
            if given and spelling.clean == value and name not in self._in_key:
                if self._kinds[name] in OF_DATES:
                    return spellings.settled_date(value, given == DAY_FIRST)
                if self._kinds[name] == "price":
                    return spellings.settled_price(value, given, self._declared.get(name))
            return spelling.clean
        if given := given or self._declared.get(name):
            return spelling.readings[given]
        conventions = self._conventions[name, spelling.currency]
        if len(conventions) == 1:
            return spelling.readings[next(iter(conventions))]
        if spelling.clean is None:
            raise self._ambiguous(line, name, value, spelling)
        return spelling.clean

    def _refuse_spreadsheet_date(self, line: int, name: str, value: str) -> None:
        if self._kinds[name] in OF_DATES and _SPREADSHEET_DATE.fullmatch(value):
            raise self._source.error(
                line,
                f"{name} is {shown(value)}, a date with no four-digit year. Save the column's dates like "
                "2024-05-15, or declare the field as text with --field.",
            )

    @cached_property
    def _conventions(self) -> dict[tuple[str, str | None], dict[str, int]]:
        """For each column, the first line that proves each convention. Costs a pass, so only on need."""
        found: dict[tuple[str, str | None], dict[str, int]] = defaultdict(dict)
        for line, record in self._read_again():
            for name, speller in self._spellers.items():
                value = record.get(name)
                for text in value if type(value) is list else [value]:
                    if type(text) is str and len(text) <= _LONGEST_VALUE:
                        spelling = speller(text)
                        if spelling.shows:
                            found[name, spelling.currency].setdefault(spelling.shows, line)
        return found

    def _ambiguous(self, line: int, name: str, value: str, spelling: Spelling) -> InputError:
        lines = " and ".join(map(str, self._conventions[name, spelling.currency].values()))
        why = f"lines {lines} of its column disagree" if lines else "nothing else in its column tells which"
        if self._kinds[name] in OF_DATES:
            doubt, fix = "have its day or its month first", "--day-first or --month-first"
        else:
            doubt, fix = "have decimals or thousands", "--decimal-mark . or --decimal-mark ,"
        return self._source.error(
            line, f"{name} is {shown(value)}, which may {doubt}, and {why}. Give {fix} to settle it."
        )
