"""Deriving history again from the snapshots, perhaps under other declarations."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from scrapy_history.errors import UsageError
from scrapy_history.history.base import Area
from scrapy_history.rules.guessing.choosing import show_key
from scrapy_history.rules.guessing.suggestions import FUNCTION, Suggestion
from scrapy_history.rules.times import parse_duration_or_never
from scrapy_history.rules.values.fields import Schema, Unavailable
from scrapy_history.store.overrules import Waits, rebuild
from scrapy_history.store.queries.item_counts import count_items
from scrapy_history.store.queries.lookups import Dataset
from scrapy_history.store.queries.schemas import Declared, declared
from scrapy_history.store.queries.suggested import suggestions
from scrapy_history.store.runs import close_crashed_runs
from scrapy_history.store.snapshots import load_snapshots

if TYPE_CHECKING:
    from scrapy.settings import Settings

    from scrapy_history.importing.project_datasets import ProjectDatasets


@dataclass(frozen=True)
class Rebuilt:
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


class Rebuilding(Area):
    def rebuild(
        self,
        *,
        fields: Mapping[str, object] | None = None,
        settings: "Settings | None" = None,
        dataset: str | None = None,
        accept_low_after: timedelta | str | None = None,
    ) -> list[Rebuilt]:
        """Under the declarations of the project that has these `settings`, else the dataset's latest.

        `fields` changes single fields on top. Without it and without `dataset`, all datasets are rebuilt.
        Low counts are judged by `accept_low_after`, else by the project's setting, else by each run's own.
        """
        from scrapy_history.importing.project_datasets import ProjectDatasets

        chosen = [self._dataset(dataset)] if fields else self._datasets(dataset)
        project = ProjectDatasets(settings) if chosen and settings is not None else None
        plans = [
            (each, self._new_schema(each, fields, project), self._waits(each, accept_low_after, project))
            for each in chosen
        ]
        close_crashed_runs(self._store)
        return [self._rebuild(*plan) for plan in plans]

    def suggest(self, *, dataset: str | None = None) -> list[Suggestion]:
        """A declaration for each field, of all datasets unless one is given. It changes nothing."""
        return [row for each in self._datasets(dataset) for row in suggestions(self._store, each)]

    def _waits(
        self, dataset: Dataset, given: timedelta | str | None, project: "ProjectDatasets | None"
    ) -> Waits:
        with self._store.db.read() as tx:
            spiders = {snapshot.spider for snapshot in load_snapshots(tx, dataset.id)}
        if given is not None:
            return dict.fromkeys(spiders, parse_duration_or_never(given, "HISTORY_ACCEPT_LOW_AFTER"))
        if project is None:
            return {}
        return {spider: project.policy(dataset.name, spider).accept_low_after for spider in spiders}

    def _new_schema(
        self, dataset: Dataset, fields: Mapping[str, object] | None, project: "ProjectDatasets | None"
    ) -> Schema | None:
        """None if every snapshot has the wanted declarations already."""
        from scrapy_history.history.declarations import with_fields

        known = declared(self._store, dataset.name)
        if known.latest is None:
            return None
        schema = known.latest
        if project is not None:
            schema = project.schema_today(dataset.name, known.spider, known.item_class) or schema
        if fields:
            schema = with_fields(schema, fields)
        if all(schema == other for other in (known.latest, *known.in_use)):
            return None
        _check_normalisers(schema, known)
        return schema

    def _rebuild(self, dataset: Dataset, schema: Schema | None, waits: Waits) -> Rebuilt:
        old_key = declared(self._store, dataset.name).key
        rebuild(self._store, dataset.id, schema, waits)
        known, counts = declared(self._store, dataset.name), count_items(self._store, dataset.id)
        fields = _describe(known.latest) if known.latest else {}
        new_key = None if known.key == old_key else show_key(known.key)
        return Rebuilt(
            dataset.name, known.version, schema is not None, fields, counts.items, counts.versions, new_key
        )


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

    return {name: f"{each.role}{suffix(each.normaliser)}" for name, each in schema.fields.items()}
