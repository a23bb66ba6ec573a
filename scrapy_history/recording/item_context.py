"""What is noted about an item on its way through the pipelines.

Scrapy takes each item through them in a task of its own, but a task starts with a copy of its maker's
context. Once a pipeline has woken the engine, as a media download does, that is another item's.
"""

from contextvars import ContextVar
from typing import Any, TypeVar

from scrapy.crawler import Crawler

from scrapy_history import _compat

T = TypeVar("T")

_variables: list[ContextVar[Any]] = []


def item_variable(name: str, kind: type[T]) -> ContextVar[T | None]:
    """It is None whenever an item sets out."""
    _variables.append(variable := ContextVar[T | None](name, default=None))
    return variable


def clear_for_each_item(crawler: Crawler) -> None:
    _compat.insert_item_step(crawler, 0, _clear)


def _clear(item: Any) -> Any:
    for variable in _variables:
        variable.set(None)
    return item
