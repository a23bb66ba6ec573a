"""Where an imported record's values came from. A crawl's record has no origin."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

# An import's extractor is this and its file's format.
IMPORTED = "import:"
# A table says nothing of a column that it lacks. Elsewhere a field that is left out is empty.
TABLES = ("csv", "xlsx")


class Origin(NamedTuple):
    """`borrowed` has the fields that the file lacked and an earlier sighting knew, each with its format."""

    format: str | None
    borrowed: Mapping[str, str | None]

    def to_text(self) -> str | None:
        return f"{self.format} {json.dumps(self.borrowed, sort_keys=True)}" if self.borrowed else self.format

    def format_of(self, name: str) -> str | None:
        return self.borrowed.get(name, self.format)

    def knows(self, name: str, values: Mapping[str, Any]) -> bool:
        return self.format not in TABLES or name in values or name in self.borrowed

    def own(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The record as the file had it."""
        return {name: value for name, value in values.items() if name not in self.borrowed}


@lru_cache(maxsize=256)
def load_origin(text: str | None) -> Origin:
    format, _, borrowed = (text or "").partition(" ")
    return Origin(format or None, json.loads(borrowed or "{}"))


def borrowable(names: Iterable[str], values: Mapping[str, Any], origin: Origin) -> dict[str, str | None]:
    """Those of the fields that this record knows, with their formats."""
    return {name: origin.format_of(name) for name in names if origin.knows(name, values)}
