"""A dataset's declarations as the project has them today. This imports the project's code."""

import pkgutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace

from scrapy import Spider
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader

from scrapy_history.crawl.declarations import dataset_for, fields_from_setting, schema_for
from scrapy_history.crawl.markers import field_names
from scrapy_history.crawl.project_code import ProjectCode
from scrapy_history.errors import UsageError
from scrapy_history.rules.fields import WHOLE_RECORD, Schema
from scrapy_history.store.queries.schemas import declared
from scrapy_history.store.store import Store

_ELSEWHERE = (
    "Mend that, or run the command outside the project, with --store, to use the stored declarations."
)


def project_schema(store: Store, dataset: str, settings: Settings) -> Schema | None:
    """None if no spider of the project writes that dataset, or if it declares nothing for it."""
    known = declared(store, dataset)
    for spider in _spiders(settings):
        if known.spider not in (None, spider.name):
            continue
        own = settings.copy()
        own.frozen = False
        spider.update_settings(own)
        item_class = _load(known.item_class) if known.spider else _class_for(dataset, spider, own)
        if item_class is not None:
            schema = schema_for(item_class, fields_from_setting(own.get("HISTORY_FIELDS")))
            return schema if schema.fields else None
    return None


def with_fields(schema: Schema, fields: Mapping[str, object]) -> Schema:
    """`fields` is like HISTORY_FIELDS. A field that keeps its role keeps its question."""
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


def _spiders(settings: Settings) -> list[type[Spider]]:
    try:
        loader = get_spider_loader(settings)
        return [loader.load(name) for name in sorted(loader.list())]
    except UsageError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"The project's spiders can't be loaded ({cause}). {_ELSEWHERE}") from None


def _load(path: str | None) -> type:
    if path is None:
        return dict
    try:
        found: type = pkgutil.resolve_name(path)
    except UsageError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"The item class {path} can't be loaded ({cause}). {_ELSEWHERE}") from None
    return found


def _class_for(dataset: str, spider: type[Spider], settings: Settings) -> type | None:
    """For a dataset that no crawl has written yet: the class whose items this spider would put there."""
    named = settings.get("HISTORY_DATASET")
    classes = [
        c for c in (*_item_classes(spider, settings), dict) if dataset_for(c, spider.name, named) == dataset
    ]
    return next((c for c in classes if schema_for(c, {}).fields), classes[-1] if classes else None)


def _item_classes(spider: type[Spider], settings: Settings) -> Iterator[type]:
    for module in ProjectCode(spider, settings).sources:
        for value in list(getattr(sys.modules.get(module), "__dict__", {}).values()):
            if isinstance(value, type) and value.__module__ == module and field_names(value) is not None:
                yield value
