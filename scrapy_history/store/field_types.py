"""A dataset's fields and their types, as the views and the exports give them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from scrapy_history.rules.values.fields import WHOLE_RECORD, Schema
from scrapy_history.rules.values.nesting import holders
from scrapy_history.store.datasets import load_schemas
from scrapy_history.store.snapshots import Snapshot, load_snapshots

# The values of this many runs decide a field's type, so that one odd value or one odd run doesn't.
_VOTERS = 5
_TYPES = {"list": "json", "mapping": "json", "other": "text", "integer": "number"}
_BY_NORMALISER = {"price": "price", "decimal": "number", "date": "date", "datetime": "datetime"}


@dataclass(frozen=True)
class Field:
    """`type` is text, integer, number, price, boolean, date, datetime or json.

    A nested one lies in the record's field `holder`. One that members have names their list in `member_of`.
    One that dotted names lead into `has_members`, or `is_spread` among its holder's fields.
    Its changes are `told_in_parts`, unless some run compared it whole.
    """

    name: str
    type: str
    tracked: bool = False
    normalised: bool = False
    holder: str | None = None
    member_of: str | None = None
    is_key: bool = False
    has_members: bool = False
    is_spread: bool = False
    told_in_parts: bool = False


def dataset_fields(tx: Connection, dataset: int) -> list[Field]:
    return item_fields(all_fields(tx, dataset))


def item_fields(fields: Sequence[Field]) -> list[Field]:
    """Those of which an item has one value. Of those in a plain mapping, only the tracked."""
    return [f for f in fields if not f.holder or (f.tracked and not f.member_of and not f.is_spread)]


def member_fields(fields: Sequence[Field]) -> list[Field]:
    """Those of which a member has one value."""
    return [f for f in fields if f.member_of and not (f.has_members or f.is_spread)]


def member_names(fields: Sequence[Field]) -> dict[str, str]:
    """What their columns are called: `price` for `variants.price`, unless another list has a price too."""
    short = {field.name: field.name.removeprefix(f"{field.member_of}.") for field in fields}
    uses = Counter(short.values())
    return {name: own if uses[own] == 1 else name for name, own in short.items()}


def tracked_names(tx: Connection, dataset: int) -> set[str]:
    """What a rule may be about, like `price`, `variants` and `variants.price`."""
    return {field.name for field in all_fields(tx, dataset) if field.tracked}


def all_fields(tx: Connection, dataset: int) -> list[Field]:
    """Keys first, then by name. Runs whose values don't count add fields, but change no types."""
    schemas = load_schemas(tx, dataset)
    if not (snapshots := _by_precedence(tx, dataset)):
        return []
    schema = schemas[snapshots[0].schema]
    names = {name for s in snapshots for name in (*s.counts.types, *s.counts.filled)}
    names |= {name for name, declared in schema.fields.items() if declared.role != "ignored"} - {WHOLE_RECORD}
    nested = {name for s in snapshots for name in s.counts.nested}
    lists = {name for s in snapshots for name in s.counts.nested if "list" in s.counts.types.get(name, ())}
    # Those that no item has filled yet.
    keyed = {key.rpartition(".")[0] for key in schema.guess.inner_keys}
    names, nested, lists = names | keyed, nested | keyed, lists | keyed
    keys = {*schema.key_fields, *schema.guess.inner_keys}
    fields = []
    for name in sorted(names, key=lambda name: (name not in keys, name)):
        normaliser, tracked = _normaliser(schema, name), schema.is_tracked(name)
        reading_alike = {n for n, each in schemas.items() if _normaliser(each, name) == normaliser}
        alike = [s for s in snapshots if s.schema in reading_alike and s.counts.types.get(name)]
        kind = _vote(name, alike) or _BY_NORMALISER.get(str(normaliser), "text")
        if normaliser and not tracked:
            kind = "text"  # a key's normal form isn't kept
        inside = [each for each in holders(name) if each in nested]
        fields.append(
            Field(
                name,
                "json" if name in lists else kind,
                tracked,
                tracked and normaliser is not None,
                holder=next(iter(inside), None),
                member_of=next((each for each in reversed(inside) if each in lists), None),
                is_key=name in keys,
                has_members=name in lists,
                is_spread=name in nested - lists,
                told_in_parts=name in nested
                and not any(_is_whole(name, s, schemas[s.schema]) for s in snapshots),
            )
        )
    return fields


def latest_schema(tx: Connection, dataset: int) -> Schema | None:
    snapshots = _by_precedence(tx, dataset)
    return load_schemas(tx, dataset)[snapshots[0].schema] if snapshots else None


def _by_precedence(tx: Connection, dataset: int) -> list[Snapshot]:
    """Those whose values count come first, and the latest first among them."""
    snapshots = [s for s in reversed(load_snapshots(tx, dataset)) if not s.superseded]
    return sorted(snapshots, key=lambda snapshot: not snapshot.applied)


def _is_whole(name: str, snapshot: Snapshot, schema: Schema) -> bool:
    return name in snapshot.counts.filled and name not in snapshot.counts.nested and schema.is_tracked(name)


def _normaliser(schema: Schema, name: str) -> object:
    return schema.fields[name].normaliser if name in schema.fields else None


def _vote(name: str, snapshots: list[Snapshot]) -> str | None:
    votes: Counter[str] = Counter()
    for snapshot in ([s for s in snapshots if s.applied] or snapshots)[:_VOTERS]:
        commonest = snapshot.counts.types[name][0]
        votes[_TYPES.get(commonest, commonest)] += snapshot.counts.filled.get(name, 1)
    if not votes:
        return None
    kind = votes.most_common(1)[0][0]
    whole = kind == "number" and not any("number" in s.counts.types[name] for s in snapshots)
    return "integer" if whole else kind
