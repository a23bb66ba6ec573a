"""The helpers that declare a field's role, on every item type."""

from collections.abc import Callable
from typing import Any

from scrapy.item import Field

from scrapy_history.rules.values.declaration import Declaration, Role, date_order

METADATA_KEY = "scrapy_history"


class Marker(Field):
    """A Field, for an Item; a mapping, for `metadata=`; and hashable, for `Annotated` inside a union."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


# Mistakes are reported when the class is read, not here: only then is the field's name known, and an error
# at import would stop every spider of the project.


def key(
    normaliser: str | None = None,
    *,
    decimal_mark: str | None = None,
    day_first: bool | None = None,
    **metadata: Any,
) -> Field:
    """The field identifies the item, alone or with other key fields."""
    declaration = Declaration("key", normaliser, decimal_mark=decimal_mark, date_order=date_order(day_first))
    return Marker({**metadata, METADATA_KEY: declaration})


def tracked(
    normaliser: str | Callable[[Any], Any] | None = None,
    *,
    optional: bool = False,
    question: str | None = None,
    decimal_mark: str | None = None,
    day_first: bool | None = None,
    **metadata: Any,
) -> Field:
    """A change opens a version. `optional` says that empty is a real value; `question`, why it is tracked.

    `decimal_mark` settles an amount like "1,799", and `day_first` a date like "3/11/2021".
    """
    declaration = Declaration("tracked", normaliser, optional, question, decimal_mark, date_order(day_first))
    return Marker({**metadata, METADATA_KEY: declaration})


def overwritten(**metadata: Any) -> Field:
    """The latest value shows in the current state, and a change opens no version."""
    return _never_compared("overwritten", metadata)


def ignored(**metadata: Any) -> Field:
    """The field reaches feeds, and is neither stored nor compared."""
    return _never_compared("ignored", metadata)


def _never_compared(role: Role, metadata: dict[str, Any]) -> Field:
    # A normaliser's options would pass as metadata, and do nothing.
    mark, order = metadata.get("decimal_mark"), date_order(metadata.get("day_first"))
    return Marker({**metadata, METADATA_KEY: Declaration(role, decimal_mark=mark, date_order=order)})
