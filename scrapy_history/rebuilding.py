"""Deriving history again from the snapshots, perhaps under other declarations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING

from scrapy_history.errors import UsageError
from scrapy_history.rules.guessing.choosing import show_key
from scrapy_history.rules.guessing.suggestions import FUNCTION
from scrapy_history.rules.times import parse_duration_or_never
from scrapy_history.rules.values.declaration import Unavailable, option_text
from scrapy_history.rules.values.fields import WHOLE_RECORD, Schema
from scrapy_history.store.datasets import load_guesswork, update_dataset
from scrapy_history.store.overrules import Waits, rebuild
from scrapy_history.store.queries.current_items import count_items
from scrapy_history.store.queries.declared_fields import Declared, declared
from scrapy_history.store.queries.lookups import Dataset, chosen_datasets, one_dataset
from scrapy_history.store.runs import close_crashed_runs
from scrapy_history.store.search import upkeep
from scrapy_history.store.settling.guess_revision import with_inner_keys
from scrapy_history.store.settling.settle_context import SettleContext
from scrapy_history.store.snapshots import load_snapshots
from scrapy_history.store.store import Store

if TYPE_CHECKING:
    from scrapy.settings import Settings

    from scrapy_history.importing.project_datasets import ProjectDatasets


@dataclass(frozen=True)
class RebuildResult:
    """`redeclared` says that snapshots were read again under `fields`, which is like HISTORY_FIELDS.

    `new_key` names the key in words if the rebuild changed it.
    """

    dataset: str
    schema: int | None
    redeclared: bool
    fields: dict[str, str]
    items: int
    versions: int
    new_key: str | None = None


def rebuild_datasets(
    store: Store,
    dataset: str | None,
    fields: Mapping[str, object] | None,
    settings: "Settings | None",
    accept_low_after: timedelta | str | None,
) -> list[RebuildResult]:
    """Every dataset's plan is checked before the first is rebuilt."""
    from scrapy_history.importing.project_datasets import ProjectDatasets

    chosen = [one_dataset(store, dataset)] if fields else chosen_datasets(store, dataset)
    project = ProjectDatasets(settings) if chosen and settings is not None else None
    plans = [
        (each, _new_schema(store, each, fields, project), _waits(store, each, accept_low_after, project))
        for each in chosen
    ]
    close_crashed_runs(store)
    with upkeep.refilling(store.db):
        return [_rebuild(store, *plan) for plan in plans]


def _waits(
    store: Store, dataset: Dataset, given: timedelta | str | None, project: "ProjectDatasets | None"
) -> Waits:
    with store.db.read() as tx:
        spiders = {snapshot.spider for snapshot in load_snapshots(tx, dataset.id)}
    if given is not None:
        return dict.fromkeys(spiders, parse_duration_or_never(given, "HISTORY_ACCEPT_LOW_AFTER"))
    if project is None:
        return {}
    return {spider: project.policy(dataset.name, spider).accept_low_after for spider in spiders}


def _new_schema(
    store: Store, dataset: Dataset, fields: Mapping[str, object] | None, project: "ProjectDatasets | None"
) -> Schema | None:
    """None if every snapshot has the wanted declarations already."""
    known = declared(store, dataset.name)
    if known.latest is None:
        return None
    schema = known.latest
    if project is not None:
        schema = project.schema_today(dataset.name, known.spider, known.item_class) or schema
    if fields:
        schema = _with_fields(schema, fields)
    if all(schema == other for other in (known.latest, *known.in_use)):
        return None
    _check_normalisers(schema, known)
    return schema


def _rebuild(store: Store, dataset: Dataset, schema: Schema | None, waits: Waits) -> RebuildResult:
    old_key = declared(store, dataset.name).key
    if schema is not None and schema.dotted_keys:
        _note_inner_keys(store, dataset, schema)
    rebuild(store, dataset.id, schema, waits)
    known, counts = declared(store, dataset.name), count_items(store, dataset.id)
    fields = _describe(known.latest) if known.latest else {}
    new_key = None if known.key == old_key else show_key(known.key)
    return RebuildResult(
        dataset.name, known.version, schema is not None, fields, counts.items, counts.versions, new_key
    )


def _note_inner_keys(store: Store, dataset: Dataset, schema: Schema) -> None:
    """Or a member's key would be taken for a new part of the item's, which a pruned dataset refuses."""
    with store.db.write() as tx:
        context, work = SettleContext(store.db, tx, dataset.id), load_guesswork(tx, dataset.id)
        for snapshot in [s for s in context.snapshots if s.applied and not (s.superseded or s.pruned)][-1:]:
            work = with_inner_keys(tx, context, work, schema, snapshot)
            update_dataset(tx, dataset.id, guesswork=work.to_json())


def _with_fields(schema: Schema, fields: Mapping[str, object]) -> Schema:
    """`fields` is like HISTORY_FIELDS. A field that keeps its role keeps its question."""
    from scrapy_history.project.declarations import fields_from_setting

    try:
        changes = fields_from_setting(fields)
    except UsageError as error:
        raise UsageError(str(error).replace("HISTORY_FIELDS", "--field", 1)) from None
    merged = dict(schema.fields)
    if any(declaration.role == "key" for declaration in changes.values()):
        merged.pop(WHOLE_RECORD, None)
    for name, new in changes.items():
        old = merged.get(name)
        if old and old.role == new.role and isinstance(fields[name], str):
            new = replace(new, question=old.question, optional=old.optional)
        merged[name] = new
    return Schema(merged, has_undeclared=schema.has_undeclared)


def _check_normalisers(schema: Schema, known: Declared) -> None:
    """The results of a callable are stored, so it is needed only for records that it hasn't read."""
    for name, declaration in schema.fields.items():
        if isinstance(declaration.normaliser, Unavailable) and any(
            getattr(other.fields.get(name), "normaliser", None) != declaration.normaliser
            for other in known.in_use
        ):
            raise UsageError(
                f"The normaliser of {name!r} is a function of the project, and some snapshots were taken "
                f"without it. Run `scrapy history rebuild` in the project, or give --field {name}=tracked."
            )


def _describe(schema: Schema) -> dict[str, str]:
    def suffix(normaliser: object) -> str:
        return "" if normaliser is None else f":{FUNCTION if callable(normaliser) else normaliser}"

    return {
        name: f"{each.role}{suffix(each.normaliser)}{option_text(each.option)}"
        for name, each in schema.fields.items()
    }
