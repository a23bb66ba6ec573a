"""CSV and JSON Lines. Neither holds a column to its type, so every value is written as it is."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from scrapy_history.exporting.writers.cells import Column, as_json, as_text, utf8

# Text that already starts with apostrophes gets one more, so that taking one off always restores it.
_SIGN = r"[=+\-@＝＋－＠]"
_BLANK = r"[\s\x00-\x1f\u200b\ufeff]"
_FORMULA = re.compile(rf"'*(?:[\t\r\n]|{_BLANK}*{_SIGN})")
# To a spreadsheet that splits on semicolons or tabs, our quotes are in the middle of a field and mean
# nothing. So a cell starts after each of those and each line break, and quotes there open and close it.
_BREAK = r"[;\t\r\n]"
_INNER_FORMULA = re.compile(rf"""(?<={_BREAK})(?='*(?:"|(?!{_BREAK}){_BLANK})*{_SIGN})""")
# What a formula needs to call a function or another program.
_CALL = re.compile(r"[(|!]")
_NEGATIVE = re.compile(r"-[0-9]+(?:[.,][0-9]+)?(?:[eE][+-]?[0-9]+)?")


class _Encoding:
    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file

    def write(self, text: str) -> int:
        return self._file.write(utf8(text))


def write_csv(file: io.BufferedIOBase, columns: Sequence[Column], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(_Encoding(file))
    writer.writerow([_inert(column.name) for column in columns])
    spellers = [as_json if column.type == "json" else as_text for column in columns]
    for row in rows:
        cells = [
            "" if value is None else _inert(spell(value)) for spell, value in zip(spellers, row, strict=True)
        ]
        # Where commas don't split, a negative number at the start makes a formula of the whole line.
        if cells and cells[0].startswith("-") and any(map(_CALL.search, cells)):
            cells[0] = "'" + cells[0]
        writer.writerow(cells)


def _inert(text: str) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as text, and never runs it."""
    text = _INNER_FORMULA.sub("'", text)
    return "'" + text if _FORMULA.match(text) and not _NEGATIVE.fullmatch(text) else text


def write_json_lines(
    file: io.BufferedIOBase, columns: Sequence[Column], rows: Iterable[Sequence[object]]
) -> None:
    keys = [as_json(column.name) + ":" for column in columns]
    for row in rows:
        members = ",".join([key + as_json(value) for key, value in zip(keys, row, strict=True)])
        file.write(utf8("{" + members + "}\n"))
