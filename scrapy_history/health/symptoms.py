"""Signs in a settled snapshot that the project isn't set up as its owner thinks."""

import json
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches

from sqlalchemy import text

from scrapy_history.rules.values.declaration import Declaration
from scrapy_history.rules.values.fields import WHOLE_RECORD
from scrapy_history.store.counts.page_counts import pages_of_run
from scrapy_history.store.datasets import load_schemas
from scrapy_history.store.snapshots import Snapshot
from scrapy_history.store.store import Store

_SAMPLE = 1000
_UNMATCHED = "unmatched/"
_NEAR, _VERY_NEAR = 0.6, 0.8


def count_cached_pages(store: Store, snapshot: Snapshot) -> int:
    """Those that gave items or links, and that only Scrapy's HTTP cache answered."""
    with store.db.read() as tx:
        return pages_of_run(tx, snapshot.manifest).cached


def lacking_fields(store: Store, snapshot: Snapshot) -> dict[str, Declaration]:
    """The declared fields that none of its own items has filled."""
    last_stats = text("SELECT stats FROM legs WHERE run = :run ORDER BY id DESC LIMIT 1")
    with store.db.read() as tx:
        schema = load_schemas(tx, snapshot.dataset)[snapshot.schema]
        stats = tx.scalar(last_stats, {"run": snapshot.manifest})
    # A schema leaves out the names in HISTORY_FIELDS that its item class lacks.
    names = [
        name.removeprefix(_UNMATCHED) for name in json.loads(stats or "{}") if name.startswith(_UNMATCHED)
    ]
    fields = dict.fromkeys(names, Declaration("tracked")) | dict(schema.fields)
    return {
        name: declared
        for name, declared in fields.items()
        if name not in snapshot.counts.filled and name != WHOLE_RECORD and declared.role != "ignored"
    }


def unmet_fields(
    store: Store,
    snapshot: Snapshot,
    lacking: Mapping[str, Declaration],
    filled: Collection[str],
    elsewhere: Collection[str],
) -> Iterator[tuple[str, str | None]]:
    """The `lacking` fields that no item has ever filled, each with the one that was probably meant.

    HISTORY_FIELDS serves all of a project's spiders, so a field may be meant for the datasets `elsewhere`.
    """
    # The counts leave keyless items out, and with a misspelt key all are.
    sampled_shapes = text(
        "SELECT text FROM texts WHERE id IN (SELECT shape FROM records WHERE id IN "
        f"(SELECT record FROM observations WHERE snapshot = :snapshot ORDER BY item LIMIT {_SAMPLE}))"
    )
    with store.db.read() as tx:
        schema = load_schemas(tx, snapshot.dataset)[snapshot.schema]
        shapes = tx.scalars(sampled_shapes, {"snapshot": snapshot.id}).all()
    known = {*filled, *(name for shape in shapes for name in json.loads(shape)["types"])}
    for name, declared in lacking.items():
        if name in known:
            continue
        expected = declared.is_expected and name not in elsewhere
        others = {other.lower(): other for other in sorted(known - schema.fields.keys())}
        near = get_close_matches(name.lower(), others, 1, _NEAR if expected else _VERY_NEAR)
        if near or expected:
            yield name, others[near[0]] if near else None
