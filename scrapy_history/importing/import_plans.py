"""What an import goes by: its own options first, then the project's settings, then the store."""

from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from scrapy_history.errors import UsageError
from scrapy_history.importing.importer import ImportPlan
from scrapy_history.importing.readers import ExportOptions
from scrapy_history.rules.history.verdicts import RemovalPolicy
from scrapy_history.rules.times import When, parse_duration, parse_time
from scrapy_history.rules.values.codec import is_storable
from scrapy_history.rules.values.declaration import parse_declaration
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store.queries.declared_fields import declared
from scrapy_history.store.queries.lookups import all_datasets, one_dataset
from scrapy_history.store.store import Store

if TYPE_CHECKING:
    from scrapy.settings import BaseSettings

    from scrapy_history.importing.project_datasets import ProjectDatasets

DEFAULT_DATASET = "imported"


def plan_import(
    store: Store,
    dataset: str | None,
    at: When | None,
    period: timedelta | str | None,
    fields: Mapping[str, Any] | None,
    options: ExportOptions,
    settings: "BaseSettings | None",
) -> ImportPlan:
    project = None if settings is None else _project(settings)
    known = [each.name for each in all_datasets(store)]
    if dataset is not None:
        name = dataset
    elif project and project.named:
        name = project.named
    elif known:
        name = one_dataset(store, None).name
    else:
        name = (project.guess() if project else None) or DEFAULT_DATASET
    if not name.strip() or not is_storable(name):
        raise UsageError(f"--dataset is {name!r}, which is not a name. Give one, like products.")
    schema = _schema(fields) if fields else None
    if project and not fields:
        past = declared(store, name)
        schema = project.schema_for_import(name, name not in known, past.spider, past.item_class)
    return ImportPlan(
        name,
        schema,
        None if at is None else parse_time(at, "--at"),
        None if period is None else parse_duration(period, "--period"),
        options,
        project.policy(name) if project else RemovalPolicy(),
    )


def _project(settings: "BaseSettings") -> "ProjectDatasets":
    """Outside a project there is no need for Scrapy, which is slow to import."""
    from scrapy_history.importing.project_datasets import ProjectDatasets

    return ProjectDatasets(settings)


def _schema(fields: Mapping[str, Any]) -> Schema:
    if isinstance(fields, Mapping) and all(type(each) is str for pair in fields.items() for each in pair):
        return Schema({name: parse_declaration(name, role) for name, role in fields.items()})
    from scrapy_history.project.declarations import fields_from_setting

    return Schema(fields_from_setting(fields))
