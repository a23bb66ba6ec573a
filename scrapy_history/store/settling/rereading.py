"""Reading a snapshot's records again under another schema, which may give them other keys."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from scrapy_history.rules.terms import KEYLESS, State
from scrapy_history.rules.values.fields import load_normal
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.datasets import StoredSchema
from scrapy_history.store.receipts import withdraw_for_other_fields
from scrapy_history.store.records import Entries, RecordWriter, write_with_records
from scrapy_history.store.settling.settle_context import CHUNK, SettleContext
from scrapy_history.store.snapshots import Snapshot, update_snapshot


class _Key(NamedTuple):
    """An observation's primary key within its snapshot."""

    item: int
    page: int
    visit: int
    record: int
    state: int
    n: int


_KEY = ", ".join(_Key._fields)
_ORDER = ", ".join(f"o.{name}" for name in _Key._fields)


class Content(NamedTuple):
    """A record. Its `normal` values are there only if the schema has a normaliser that can't be called."""

    data: str
    origin: str | None
    normal: dict[str, Any] | None


# Given records and their items, both by the record's id, what each is to become.
Edit = Callable[[Connection, Mapping[int, Content], Mapping[int, int]], Mapping[int, Content]]


def reread(context: SettleContext, snapshot: Snapshot) -> None:
    with context.db.write() as tx:
        withdraw_for_other_fields(tx, snapshot.dataset)
    replace_records(context, snapshot, f"r.schema <> {snapshot.schema}")
    with context.db.write() as tx:
        update_snapshot(tx, snapshot.id, reread=0)


def replace_records(context: SettleContext, snapshot: Snapshot, which: str, edit: Edit | None = None) -> None:
    """`which` is a condition on the record `r`. What an edit makes may come before it again."""
    stored = StoredSchema(snapshot.schema, snapshot.dataset, context.schemas[snapshot.schema])
    next_chunk = text(
        f"SELECT {_ORDER}, r.data, r.origin, r.normal, CASE WHEN p.method IS NOT NULL THEN p.url END "
        "FROM observations o LEFT JOIN records r ON r.id = o.record LEFT JOIN pages p ON p.id = o.page "
        f"WHERE o.snapshot = :snapshot AND ({_ORDER}) > {_placeholders('after')} AND {which} "
        f"ORDER BY {_ORDER} LIMIT :size"
    )

    def replace_chunk(after: _Key, tx: Connection, records: RecordWriter) -> _Key | None:
        """Returns the last observation that it looked at."""
        params = {"snapshot": snapshot.id, "size": CHUNK // 2, **_params("after", after)}
        urls: dict[_Key, str | None] = {}
        old: dict[int, Content] = {}
        for *columns, data, origin, normal, url in tx.execute(next_chunk, params).all():
            key = _Key._make(columns)
            urls[key] = url
            old[key.record] = Content(data, origin, None if stored.schema.available else load_normal(normal))
        if not urls:
            return None
        new, moving = old, list(urls)
        if edit:
            new = dict(edit(tx, old, {key.record: key.item for key in urls}))
            moving = [key for key in urls if _differ(old[key.record], new[key.record])]
        if moving:
            moved = _with_new_records(tx, records, stored, {key: urls[key] for key in moving}, new)
            _delete(tx, snapshot, moving)
            rows = [(snapshot.id, *key) for key in moved]
            bulk.insert(tx, t.observations, ("snapshot", *_Key._fields), rows, "ignore")
        return next(reversed(urls))

    last: _Key | None = _Key(-1, 0, 0, 0, 0, 0)
    while last is not None:
        last = write_with_records(context.db, partial(replace_chunk, last))


def _differ(old: Content, new: Content) -> bool:
    return old.data != new.data or old.origin != new.origin


def _with_new_records(
    tx: Connection,
    records: RecordWriter,
    stored: StoredSchema,
    urls: Mapping[_Key, str | None],
    contents: Mapping[int, Content],
) -> list[_Key]:
    """What the observations become, once they cite records of these contents."""
    by_origin = defaultdict(list)
    for key in urls:
        by_origin[contents[key.record].origin].append(key)
    groups = []
    for origin, keys in by_origin.items():
        wanted = [contents[key.record] for key in keys]
        known = {each.data: each.normal for each in wanted if each.normal is not None}
        groups.append(
            Entries(stored, [(contents[key.record].data, urls[key]) for key in keys], origin, known)
        )
    moved = []
    for (origin, keys), ids in zip(by_origin.items(), records.store(tx, groups), strict=True):
        for key, (record, item, empty) in zip(keys, ids, strict=True):
            state = key.state if key.state > State.EMPTY else empty
            moved.append(
                _Key(item, key.page, key.visit, record, state, key.n if item == KEYLESS or origin else 0)
            )
    return moved


def _delete(tx: Connection, snapshot: Snapshot, keys: Sequence[_Key]) -> None:
    """`keys` are in order, and are all of their records' observations from the first to the last."""
    sql = bulk.text(
        f"DELETE FROM observations WHERE snapshot = :snapshot AND ({_KEY}) >= {_placeholders('first')} "
        f"AND ({_KEY}) <= {_placeholders('last')} AND record IN :records"
    )
    span = _params("first", keys[0]) | _params("last", keys[-1])
    tx.execute(sql, {"snapshot": snapshot.id, "records": list({key.record for key in keys}), **span})


def _placeholders(prefix: str) -> str:
    return f"({', '.join(f':{prefix}_{name}' for name in _Key._fields)})"


def _params(prefix: str, key: _Key) -> dict[str, int]:
    return {f"{prefix}_{name}": value for name, value in key._asdict().items()}
