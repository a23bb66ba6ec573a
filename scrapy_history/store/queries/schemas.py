"""The declarations that a dataset's snapshots were taken under, and where they came from."""

from typing import NamedTuple

from scrapy_history.rules.guessing.candidates import Key
from scrapy_history.rules.values.fields import WHOLE_RECORD, Schema
from scrapy_history.store.datasets import load_schemas
from scrapy_history.store.snapshots import load_snapshots
from scrapy_history.store.store import Store


class Declared(NamedTuple):
    """`spider` is that of its latest crawl, and `item_class` is "module:qualname", or None for dicts."""

    latest: Schema | None = None
    version: int | None = None
    in_use: tuple[Schema, ...] = ()
    spider: str | None = None
    item_class: str | None = None
    key: Key = Key()  # that its history has, declared or found


def declared(store: Store, name: str) -> Declared:
    with store.db.read() as tx:
        found = tx.row("SELECT id, whole_record FROM datasets WHERE name = ?", name)
        if found is None:
            return Declared()
        snapshots = [s for s in load_snapshots(tx, found[0]) if not s.superseded]
        if not snapshots:
            return Declared()
        schemas, latest = load_schemas(tx, found[0]), snapshots[-1].schema
        in_use = {s.schema for s in snapshots if not s.pruned}
        applied = schemas[next((s.schema for s in reversed(snapshots) if s.applied), latest)]
        sql = "SELECT item_class FROM schemas WHERE dataset = ? AND item_class IS NOT NULL"
        return Declared(
            latest=_as_declared(schemas[latest], given_up=bool(found[1])),
            version=tx.value("SELECT version FROM schemas WHERE id = ?", latest),
            in_use=tuple(schemas[number].declared for number in in_use),
            spider=next((s.spider for s in reversed(snapshots) if s.kind == "crawl"), None),
            item_class=tx.value(f"{sql} ORDER BY id = ? DESC, id DESC LIMIT 1", found[0], latest),
            key=Key(applied.key_parts, applied.guess.fragment),
        )


def _as_declared(schema: Schema, given_up: bool) -> Schema:
    """Format 1 wrote a key that it had given up into the declarations."""
    fields = {name: each for name, each in schema.fields.items() if name != WHOLE_RECORD or not given_up}
    return Schema(fields, has_undeclared=schema.has_undeclared)
