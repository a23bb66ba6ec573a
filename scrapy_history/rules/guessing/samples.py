"""Some of a snapshot's records, with what is known of the fetches that gave them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from scrapy_history.rules.guessing.guess import Path
from scrapy_history.rules.values.normal_form import is_empty

_DEEPEST = 4


@dataclass(eq=False)
class Sampled:
    """`at` is None for a page that wasn't fetched in this run.

    Records with the same `input` came from one body, with the same callback data and the same code.
    The body of a `replayed` one came from the store.
    """

    values: Mapping[str, Any]
    page: int
    address: str | None = None
    at: int | None = None
    input: object = None
    replayed: bool = False

    @cached_property
    def leaves(self) -> dict[Path, list[Any]]:
        """Its filled values, down to those that are neither list nor mapping."""
        found: dict[Path, list[Any]] = {}
        for name, value in self.values.items():
            _add_leaves(found, (name,), value)
        return found


def _add_leaves(found: dict[Path, list[Any]], path: Path, value: Any) -> None:
    if isinstance(value, (list, tuple)):
        for member in value:
            _add_leaves(found, path, member)
    elif isinstance(value, dict) and len(path) < _DEEPEST and all(type(name) is str for name in value):
        for name, member in value.items():
            _add_leaves(found, (*path, name), member)
    elif not is_empty(value):
        found.setdefault(path, []).append(value)


@dataclass(eq=False)
class Sample:
    """Its records were scraped within `duration` of one another. An import only knows that roughly."""

    run: int
    records: list[Sampled]
    started_at: int
    duration: int
    extractor: str
    backfilled: bool = False

    @cached_property
    def fields(self) -> list[str]:
        """Those that some record fills."""
        return sorted({n for record in self.records for n, v in record.values.items() if not is_empty(v)})
