"""The helpers that declare a field's role, on every item type."""

from collections.abc import Callable
from typing import Any

from scrapy.item import Field

from scrapy_history.rules.values.declaration import Declaration

METADATA_KEY = "scrapy_history"


class Marker(Field):
    """A Field, for an Item; a mapping, for `metadata=`; and hashable, for `Annotated` inside a union."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


# Mistakes are reported when the class is read, not here: only then is the field's name known, and an error
# at import would stop every spider of the project.


def key(normaliser: str | None = None, **metadata: Any) -> Field:
    """The field identifies the item, alone or with other key fields."""
    return Marker({**metadata, METADATA_KEY: Declaration("key", normaliser)})


def tracked(
    normaliser: str | Callable[[Any], Any] | None = None,
    *,
    optional: bool = False,
    question: str | None = None,
    **metadata: Any,
) -> Field:
    """A change opens a version. `optional` says that empty is a real value; `question`, why it is tracked."""
    return Marker({**metadata, METADATA_KEY: Declaration("tracked", normaliser, optional, question)})


def overwritten(**metadata: Any) -> Field:
    """The latest value shows in the current state, and a change opens no version."""
    return Marker({**metadata, METADATA_KEY: Declaration("overwritten")})


def ignored(**metadata: Any) -> Field:
    """The field reaches feeds, and is neither stored nor compared."""
    return Marker({**metadata, METADATA_KEY: Declaration("ignored")})
