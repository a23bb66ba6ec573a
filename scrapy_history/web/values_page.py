"""What other pages cut: all the fields of a version or an event, and one value whole."""

from collections.abc import Mapping, Sequence
from typing import Any

from flask import render_template, request

from scrapy_history.errors import NotFoundError
from scrapy_history.rules.times import iso
from scrapy_history.rules.values.codec import storable
from scrapy_history.rules.values.text_diff import Differ, Piece
from scrapy_history.store.queries.lookups import Key
from scrapy_history.web.field_diff import field, pairs_of_version, whole_pieces
from scrapy_history.web.request_context import (
    asked_choice,
    asked_dataset,
    asked_key,
    asked_number,
    item_url,
    screen_of,
    viewer,
)
from scrapy_history.web.version_choice import asked_version, version_and_neighbours, version_url
from scrapy_history.web.words import moment, text_of

_FIELDS = 100
_CHARACTERS = 100_000

# By name, each value as it was and as it became.
_Pairs = dict[str, tuple[Any, Any]]


def values() -> str:
    """Those of an `event`, of what a `run` saw, of the version that held `at` a time, or else the latest."""
    dataset, key, differ = asked_dataset(), asked_key(), Differ()
    title, evidence, pairs = _asked_values(dataset, key)
    shown: dict[str, Any] = {"dataset": dataset, "key": key, "title": title, "evidence": evidence}
    if (wanted := request.args.get("field")) is None:
        screen, after = screen_of(list(pairs.items()), _FIELDS)
        fields = [field(differ, name, old, new) for name, (old, new) in screen]
        return render_template("values.html", **shown, name=None, fields=fields, after=after, size=len(pairs))
    if (name := next((name for name in pairs if storable(name) == wanted), None)) is None:
        raise NotFoundError(
            f"These values have no field {wanted!r}. The item's page shows those that it has."
        )
    old, new = map(text_of, pairs[name])
    view = asked_choice("view", ("changes", "new", "old")) if old != new else "new"
    pieces = (
        whole_pieces(differ, old, new)
        if view == "changes"
        else [Piece("same", new if view == "new" else old)]
    )
    start, size = asked_number("after"), sum(len(piece.text) for piece in pieces)
    return render_template(
        "values.html",
        **shown,
        name=name,
        changed=old != new,
        view=view,
        pieces=_stretch(pieces, start, start + _CHARACTERS),
        start=start,
        size=size,
        after=start + _CHARACTERS if size > start + _CHARACTERS else None,
    )


def _asked_values(dataset: str, key: Key) -> tuple[str, str | None, _Pairs]:
    """With what to call them, and the address of their evidence."""
    queries = viewer().queries
    if cursor := asked_number("event"):
        change = queries.change(dataset, key, cursor)
        pairs = {
            name: (
                each.new if change.kind == "new" else each.old,
                each.old if change.kind == "removed" else each.new,
            )
            for name, each in change.fields.items()
        }
        title = f"{change.kind.capitalize()}, {moment(change.at)}" + " (since retracted)" * change.retracted
        return title, item_url("evidence", dataset, key, at=iso(change.at)), pairs
    if run := asked_number("run"):
        seen = [each for each in viewer().history.snapshots(key, dataset=dataset) if each.run == run]
        if not seen:
            raise NotFoundError(f"Run {run} didn't see this item, or its snapshot has been pruned.")
        return f"As run {run} saw it", None, _unchanged(seen[-1].record)
    item = queries.item(dataset, key)
    if not (number := asked_version(dataset, item, "at", "").number):
        return "Latest values", item_url("evidence", dataset, key), _unchanged(item.values)
    before, version, _ = version_and_neighbours(dataset, item, number)
    pairs = {
        name: (old.scraped, new.scraped) for name, (old, new) in pairs_of_version(before, version).items()
    }
    return f"As of {moment(version.valid_from)}", version_url("evidence", dataset, item, version), pairs


def _unchanged(record: Mapping[str, Any]) -> _Pairs:
    return {name: (value, value) for name, value in record.items()}


def _stretch(pieces: Sequence[Piece], start: int, end: int) -> list[Piece]:
    kept, at = [], 0
    for kind, text in pieces:
        if part := text[max(start - at, 0) : max(end - at, 0)]:
            kept.append(Piece(kind, part))
        at += len(text)
    return kept
