"""Maps a file's spellings of field names ("Unit Price") onto the dataset's ("unit_price")."""

import re
import unicodedata
from collections.abc import Iterable

from scrapy_history.importing.readers.source import Records, Source

_SEPARATORS = re.compile(r"[\s_\-\ufeff]+")


def fold(name: str) -> str:
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold()) or name


class FieldNames:
    def __init__(self, known: Iterable[str]) -> None:
        self.known = dict.fromkeys(known)
        self._folded = {fold(name): name for name in reversed(self.known)}
        self._spellings: dict[str, str] = {}
        self.seen: dict[str, None] = {}

    def knows(self, spelling: str) -> bool:
        return fold(spelling) in self._folded

    def rename(self, source: Source, records: Records) -> Records:
        unchanged: set[str] = set()
        for line, record in records:
            if not unchanged.issuperset(record):
                names = self._names(source, line, record)
                unchanged.update(name for name in record if self._spellings[name] == name)
                record = dict(zip(names, record.values(), strict=True))
            yield line, record

    def _names(self, source: Source, line: int, record: dict[str, object]) -> list[str]:
        taken: dict[str, str] = {}
        for spelling in record:
            name = self._spellings.get(spelling)
            if name is None:
                name = self._spellings[spelling] = self._name(spelling)
            if name in record:
                # Beside "price" itself, "Price" is another field.
                name = spelling
            if name in taken:
                raise source.error(
                    line, f"{taken[name]!r} and {spelling!r} both name the field {name!r}. Rename one."
                )
            taken[name] = spelling
            self.seen[name] = None
        return list(taken)

    def _name(self, spelling: str) -> str:
        if spelling in self.known:
            return spelling
        return self._folded.get(fold(spelling)) or spelling.strip() or spelling
