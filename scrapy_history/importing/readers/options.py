"""What the user and the dataset's declarations say about the files to be read."""

import codecs
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from scrapy_history.errors import UsageError
from scrapy_history.rules.values.declaration import DECIMAL_MARKS

FORMATS = ("jsonl", "json", "csv", "xml", "xlsx")
# As the path of the records: the file has no wrapper.
NO_WRAPPER = "."


@dataclass(frozen=True)
class ExportOptions:
    # The dataset's field names: other spellings of them in a file are mapped onto these.
    fields: Sequence[str] = ()
    # Field name -> its normaliser's name. Only decimal, price, date and datetime matter here.
    kinds: Mapping[str, str] = field(default_factory=dict)
    time_field: str | None = None
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal_mark: str | None = None
    day_first: bool | None = None
    # Where the records are: the path of a list in a JSON wrapper, or a workbook's sheet.
    records: str | None = None
    # The lines of a table at which a further header starts, and those that only look like one.
    header_lines: Sequence[int] = ()
    item_lines: Sequence[int] = ()
    # Field name -> the decimal mark, or the order of day and month, that its declaration gives.
    conventions: Mapping[str, str] = field(default_factory=dict)
    # The fields whose values go into the key.
    in_key: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise UsageError(f"--delimiter is {self.delimiter!r}. Give one character, like ';', or 'tab'.")
        if self.decimal_mark not in (None, *DECIMAL_MARKS):
            raise UsageError(f"--decimal-mark is {self.decimal_mark!r}. Give '.' or ','.")
        if self.format not in (None, *FORMATS):
            raise UsageError(f"--format is {self.format!r}. Give one of {', '.join(FORMATS)}.")
        if both := set(self.header_lines) & set(self.item_lines):
            raise UsageError(f"Line {min(both)} is both a --header-line and an --item-line. Leave one out.")
        if self.encoding is not None and not is_encoding(self.encoding):
            raise UsageError(f"--encoding is {self.encoding!r}. Give an encoding's name, like windows-1252.")

    def knowing(self, fields: Iterable[str]) -> Self:
        """The options for a dataset's next file, given the `fields` of the one just read."""
        return replace(self, fields=tuple(dict.fromkeys([*self.fields, *fields])))


def is_encoding(name: str) -> bool:
    try:
        "a".encode(name)  # Unlike a bare lookup, this refuses codecs such as hex and zlib.
        codecs.getincrementaldecoder(name)
    except (LookupError, ValueError):
        return False
    return True
