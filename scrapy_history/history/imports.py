"""Importing old exports."""

import os
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from scrapy_history.errors import UsageError
from scrapy_history.history.base import Area, When
from scrapy_history.rules.history.verdicts import RemovalPolicy
from scrapy_history.rules.times import parse_duration, parse_time
from scrapy_history.rules.values.codec import is_storable
from scrapy_history.rules.values.fields import Schema, parse_declaration

if TYPE_CHECKING:
    from scrapy.settings import BaseSettings

    from scrapy_history.importing.importer import ImportReport, Progress
    from scrapy_history.importing.project_datasets import ProjectDatasets

File = str | os.PathLike[str]
DEFAULT_DATASET = "imported"


class _NoProject:
    """Outside a project there is no need for Scrapy, which is slow to import."""

    named = None

    def guess(self) -> None:
        pass

    def schema(self, name: str, is_new: bool) -> None:
        pass

    def policy(self, name: str) -> RemovalPolicy:
        return RemovalPolicy()


def _project(settings: "BaseSettings") -> "ProjectDatasets":
    from scrapy_history.importing.project_datasets import ProjectDatasets

    return ProjectDatasets(settings)


def _schema(fields: Mapping[str, Any]) -> Schema:
    if isinstance(fields, Mapping) and all(type(each) is str for pair in fields.items() for each in pair):
        return Schema({name: parse_declaration(name, role) for name, role in fields.items()})
    from scrapy_history.project.declarations import fields_from_setting

    return Schema(fields_from_setting(fields))


class Imports(Area):
    def import_files(
        self,
        files: File | Iterable[File],
        *,
        dataset: str | None = None,
        at: When | None = None,
        fields: Mapping[str, Any] | None = None,
        time_field: str | None = None,
        period: timedelta | str | None = None,
        format: str | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal_mark: str | None = None,
        day_first: bool | None = None,
        records: str | None = None,
        header_lines: Iterable[int] = (),
        item_lines: Iterable[int] = (),
        settings: "BaseSettings | None" = None,
        progress: "Progress | None" = None,
    ) -> "ImportReport":
        """A run for each file, or each time in `time_field`. `fields` is written like HISTORY_FIELDS.

        `settings` are a project's: they give the declarations and the rules to judge by, as for a crawl.
        """
        from scrapy_history.importing.importer import ImportPlan, import_files
        from scrapy_history.importing.readers import ExportOptions

        project = _NoProject() if settings is None else _project(settings)
        name = dataset if dataset is not None else project.named or self._only_dataset(project.guess)
        if not name.strip() or not is_storable(name):
            raise UsageError(f"--dataset is {name!r}, which is not a name. Give one, like products.")
        lines = sorted(header_lines), sorted(item_lines)
        options = ExportOptions(
            (), {}, time_field, format, encoding, delimiter, decimal_mark, day_first, records, *lines
        )
        plan = ImportPlan(
            name,
            _schema(fields) if fields else project.schema(name, name not in self.datasets()),
            None if at is None else parse_time(at, "--at"),
            None if period is None else parse_duration(period, "--period"),
            options,
            project.policy(name),
        )
        paths = [files] if isinstance(files, str | os.PathLike) else list(files)
        return import_files(self._store, paths, plan, progress)

    def _only_dataset(self, guess: Callable[[], str | None]) -> str:
        return self._dataset(None).name if self.datasets() else guess() or DEFAULT_DATASET
