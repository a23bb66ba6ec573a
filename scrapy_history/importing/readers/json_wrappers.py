"""JSON that has its list of records inside an object, as APIs give it: {"data": {"items": [...]}}."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from scrapy_history.errors import InputError
from scrapy_history.importing.readers.json_records import Cursor
from scrapy_history.importing.readers.names import FieldNames
from scrapy_history.importing.readers.options import NO_WRAPPER
from scrapy_history.importing.readers.source import Records, Source
from scrapy_history.rules.guessing.guess import ADDRESS
from scrapy_history.rules.guessing.shapes import identifier_rank
from scrapy_history.rules.values.codec import MAX_DEPTH

_MOST_SHOWN = 10
_AS_ITEM = f"To read the whole object as one item, give `--records {NO_WRAPPER}`."


def read_wrapped(source: Source, path: str) -> Records:
    """The records of every list at the path: a file may hold a wrapper for each page of an API."""
    cursor = Cursor(source)
    found = 0
    lacking: list[int] = []

    def page(here: str, depth: int) -> Records:
        """One that lacks the list may be an error's answer, and its items would pass for missing."""
        is_list, line, before = cursor.peek() == "[", cursor.line, found
        yield from descend(here, depth)
        if found == before and not is_list and not lacking:
            lacking.append(line)
        if found and lacking:
            raise source.error(
                lacking[0],
                f"this page has no list at {path!r}, so items may be missing. Replace it if it is an error's "
                "answer, or remove it if it has no items.",
            )

    def descend(here: str, depth: int) -> Records:
        nonlocal found
        mark = cursor.peek()
        if depth > MAX_DEPTH:
            raise source.too_deep(cursor.line)
        if mark == "[" and here == f"{path}.":
            found += 1
            yield from (cursor.record() for _ in cursor.elements())
        elif mark == "[":
            for _ in cursor.elements():
                if f"{path}.".startswith(here):
                    yield from page(here, depth + 1)
                else:
                    cursor.value()
        elif mark == "{":
            for name in cursor.members():
                yield from descend(f"{here}{name}.", depth + 1)
        else:
            cursor.value()

    while cursor.peek():
        yield from page("", 0)
    if not found:
        survey = _Survey(source)
        survey.walk()
        choice = f"Give --records one of {_listed(survey.lists)}." if survey.lists else "Leave --records out."
        raise InputError(f"{source.path} has no list at {path!r}. {choice}")


def find_list(source: Source, names: FieldNames, is_named_lines: bool) -> str | None:
    """The path of the records, if the file is one wrapper. An item too may hold a list of objects."""
    survey = _Survey(source)
    try:
        if not survey.walk():
            return None
    except InputError:
        if survey.lists and not is_named_lines:
            raise
        return None  # The reader of its records will say what is wrong.

    def known(fields: list[str]) -> int:
        # A wrapper is as likely as an item to have an address.
        return sum(names.knows(name) and name != ADDRESS for name in fields)

    own, filled = known(survey.fields), {path: fields for path, fields in survey.lists.items() if fields}
    # An item has an `id` or a `sku`, and its variants or reviews may have none.
    is_identified = _has_identifier(survey.fields, own_only=True) and not any(
        map(_has_identifier, survey.lists.values())
    )
    if max(map(known, filled.values()), default=0) <= own and (
        own or is_named_lines or (filled and is_identified)
    ):
        if filled and not is_named_lines:
            source.remark(None, f"it was read as one item. To import {_listed(filled)}, give --records.")
        return None
    if len(filled) > 1:
        raise InputError(
            f"{source.path} has several lists: {_listed(filled)}. Name one with --records. {_AS_ITEM}"
        )
    is_bare = len(survey.fields) == 1 or known(list(names.known))
    path = next(iter(filled or (survey.lists if is_bare else ())), None)
    if path is not None:
        others = [other for other in survey.leaves if other != path]
        left_out = f", and {_listed(others)} left out" if others else ""
        source.remark(
            None, f"the list {path!r} was read{left_out}. Name it or another with --records. {_AS_ITEM}"
        )
    return path


def _has_identifier(fields: list[str], own_only: bool = False) -> bool:
    """A wrapper may well have a `request_id`, which isn't its own."""
    ranks = filter(None, map(identifier_rank, fields))
    return any(not (own_only and is_qualified) for is_qualified, _ in ranks)


def _listed(lists: Collection[str]) -> str:
    return ", ".join(map(repr, list(lists)[:_MOST_SHOWN])) + ", ..." * (len(lists) > _MOST_SHOWN)


@dataclass
class _Survey:
    """The `fields` of a file's first object, and those of the first record in each of its `lists`."""

    source: Source
    fields: list[str] = field(default_factory=list)
    leaves: list[str] = field(default_factory=list)  # the paths of all its values, lists too
    lists: dict[str, list[str]] = field(default_factory=dict)

    def walk(self) -> bool:
        """Returns whether that object is all of the file."""
        cursor = Cursor(self.source)
        if cursor.peek() != "{":
            return False
        for name in cursor.members():
            self.fields.append(name)
            self.lists.update(self._lists(cursor, name, 1))
        return not cursor.peek()

    def _lists(self, cursor: Cursor, path: str, depth: int) -> Iterator[tuple[str, list[str]]]:
        mark = cursor.peek()
        if depth > MAX_DEPTH:
            raise self.source.too_deep(cursor.line)
        if mark != "{":
            self.leaves.append(path)
        if mark == "{":
            for name in cursor.members():
                yield from self._lists(cursor, f"{path}.{name}", depth + 1)
        elif mark == "[":
            values = (cursor.value() for _ in cursor.elements())
            first: object = next(values, {})
            if isinstance(first, dict):
                yield path, list(first)
            for _ in values:
                pass
        else:
            cursor.value()
