"""The datasets that a project's crawls would write, and their declarations, found without a crawl."""

import pkgutil
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from scrapy import Item, Spider
from scrapy.settings import BaseSettings, Settings
from scrapy.spiderloader import get_spider_loader

from scrapy_history.errors import HistoryError, UsageError
from scrapy_history.project.declarations import dataset_for, item_classes, schema_for
from scrapy_history.project.held_classes import held_of, own_path
from scrapy_history.project.markers import declarations_on
from scrapy_history.rules.history.verdicts import RemovalPolicy
from scrapy_history.rules.values.fields import Schema
from scrapy_history.settings import Config, read_config


class _Expected(NamedTuple):
    name: str
    spider: str
    schema: Schema
    config: Config
    # A spider may yield dicts whatever classes it imports, so those come last.
    likely: bool


class ProjectDatasets:
    def __init__(self, settings: BaseSettings | None) -> None:
        self._settings = Settings() if settings is None else settings
        self._config = read_config(self._settings)
        self.named = self._config.dataset

    def guess(self) -> str | None:
        """The dataset that the project's next crawl would carry on."""
        names = sorted({each.name for each in self._expected if each.likely})
        if len(names) > 1:
            raise UsageError(
                f"The project has several datasets. Choose one with --dataset: {', '.join(names)}."
            )
        return names[0] if names else None

    def schema(self, name: str, is_new: bool) -> Schema | None:
        """None where the project declares nothing for it."""
        declared = [each for each in self._expected if each.schema.fields]
        if own := [each for each in declared if each.name == name]:
            return max(own, key=lambda each: each.likely).schema
        others = {each.schema for each in declared if each.likely}
        if is_new and len(others) == 1:
            return others.pop()
        return Schema(self._config.fields) if self._config.fields else None

    def schema_for_import(
        self, name: str, is_new: bool, spider: str | None, item_class: str | None
    ) -> Schema | None:
        """Only the store knows the classes that its crawls found inside items."""
        schema = self.schema(name, is_new)  # loads the project's classes
        return (self.schema_today(name, spider, item_class) if held_of(item_class) else None) or schema

    def schema_today(self, name: str, spider: str | None, item_class: str | None) -> Schema | None:
        """For a dataset that `spider` wrote with that class, or that was only imported."""
        if spider is None:
            return self.schema(name, is_new=False)
        config = next((each.config for each in self._expected if each.spider == spider), None)
        schema = config and schema_for(_load(own_path(item_class)), config.fields, held_of(item_class))
        return schema if schema and schema.fields else None

    def policy(self, name: str, spider: str | None = None) -> RemovalPolicy:
        own = (e for e in self._expected if (e.name == name if spider is None else e.spider == spider))
        return next((each.config for each in own), self._config).policy

    @cached_property
    def _expected(self) -> list[_Expected]:
        try:
            loader = get_spider_loader(self._settings)
            return [each for name in sorted(loader.list()) for each in self._of_spider(loader.load(name))]
        except HistoryError:
            raise
        except Exception as error:
            raise UsageError(
                f"The project's spiders can't be loaded ({type(error).__name__}: {error}). "
                "Mend them, or run the command elsewhere with --store."
            ) from None

    def _of_spider(self, spider: type[Spider]) -> Iterator[_Expected]:
        settings = self._settings.copy()
        settings.frozen = False
        spider.update_settings(settings)
        config = read_config(settings)
        schemas = {found: schema_for(found, config.fields) for found in item_classes(spider, settings)}
        likely = [found for found in schemas if declarations_on(found)]
        likely = likely or [found for found in schemas if issubclass(found, Item)] or [dict]
        for found, schema in {**schemas, dict: Schema(config.fields)}.items():
            name = dataset_for(found, spider.name, config.dataset)
            yield _Expected(name, spider.name, schema, config, found in likely)


def _load(path: str) -> type:
    try:
        found: type = pkgutil.resolve_name(path)
    except HistoryError:
        raise
    except Exception as error:
        raise UsageError(
            f"The item class {path} can't be loaded ({type(error).__name__}: {error}). "
            "Mend that, or run the command elsewhere with --store."
        ) from None
    return found
