"""Names of hive-style folders, like source=books and date=2024-05-15."""

import re
from urllib.parse import quote

from scrapy_history.errors import UsageError
from scrapy_history.exporting.writers.cells import as_text, utf8

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME = 255


def partition_folder(name: str, value: object) -> str:
    """One path component, whatever the value. pyarrow and DuckDB undo its percent-encoding."""
    # Readers skip folders that start with "_" or ".", and don't all decode the part before "=".
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise UsageError(f"{name!r} can't name a partition. Use a letter, then letters, digits and '_'.")
    if value is None:
        return f"{name}={_NO_VALUE}"
    text = quote(utf8(as_text(value)), safe="")
    if text == _NO_VALUE:
        raise UsageError(f"The {name} {text!r} is what readers of partitions take for none. Use another.")
    # Windows drops a final dot, and DuckDB takes a bare NULL for no value.
    if text.endswith(".") or text.upper() == "NULL":
        text = f"{text[:-1]}%{ord(text[-1]):02X}"
    if len(name) + 1 + len(text) > _LONGEST_NAME:
        raise UsageError(f"The {name} {as_text(value)[:40]!r}... is too long to name a folder. Shorten it.")
    return f"{name}={text}"
