"""What a request asks for, and what the pages answer it from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlencode

from flask import current_app, request, url_for

from scrapy_history.errors import NotFoundError, UsageError
from scrapy_history.history import History
from scrapy_history.rules.commands import Commands
from scrapy_history.rules.values.codec import storable
from scrapy_history.rules.values.keys import key_text, show_key
from scrapy_history.store.queries.lookups import Key
from scrapy_history.web.viewer_queries import ViewerQueries

T = TypeVar("T", bound=str)
Row = TypeVar("Row")


@dataclass(frozen=True)
class Viewer:
    history: History
    queries: ViewerQueries
    commands: Commands
    only_dataset: str | None

    def datasets(self) -> list[str]:
        return [name for name in self.history.datasets() if self.only_dataset in (None, name)]


def viewer() -> Viewer:
    found: Viewer = current_app.extensions["viewer"]
    return found


def asked_dataset() -> str:
    names, name = viewer().datasets(), request.args.get("dataset")
    if not names:
        raise NotFoundError("The store has no items yet. Run a crawl or an import first.")
    if name is not None and name not in viewer().history.datasets():
        raise NotFoundError(f"There is no dataset {name!r}. The store has: {', '.join(names)}.")
    return name or names[0]


def asked_key() -> Key:
    """Addresses carry a key as it is stored, in the query, where no browser tidies its slashes or dots."""
    if not (text := request.args.get("key")):
        raise UsageError("This address names no item. Choose one from the list of items.")
    try:
        return show_key(text)
    except (ValueError, RecursionError):
        return text


def asked_text(name: str) -> str | None:
    return storable(request.args.get(name, "").strip()) or None


def asked_number(name: str, default: int = 0) -> int:
    text = request.args.get(name) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise UsageError(f"In this address, {name} must be a whole number.")
    return int(text)


def asked_choice(name: str, choices: Sequence[T]) -> T:
    """The first is the default."""
    text = request.args.get(name) or choices[0]
    if text not in choices:
        raise UsageError(f"In this address, {name} must be one of: {', '.join(choices)}.")
    return next(choice for choice in choices if choice == text)


def screen_of(rows: Sequence[Row], size: int) -> tuple[Sequence[Row], int | None]:
    """The rows that this request asks for, and the `after` of the next screen if there is one."""
    end = asked_number("after") + size
    return rows[end - size : end], end if len(rows) > end else None


def item_url(endpoint: str, dataset: str, key: Key, **more: Any) -> str:
    return url_for(endpoint, dataset=dataset, key=key_text(key), **more)


def here(path: str | None = None, /, **changes: Any) -> str:
    """This page's address with other parameters. None leaves one out."""
    wanted = request.args.to_dict() | changes
    query = urlencode({name: value for name, value in wanted.items() if value not in (None, "")})
    return (path or request.path) + (f"?{query}" if query else "")
