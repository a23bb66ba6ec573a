"""A backfill from start to end: choose the runs, replay each, swap it in, and settle once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime

from scrapy.crawler import Crawler
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader

from scrapy_history.backfill import replacing
from scrapy_history.backfill.guard import sparing_files
from scrapy_history.backfill.offline import numbered
from scrapy_history.backfill.past_runs import PastRun, PastSnapshot, past_runs
from scrapy_history.backfill.pipeline_choice import Pipelines
from scrapy_history.backfill.replayer import Replayed
from scrapy_history.backfill.worker import Job, replay_apart
from scrapy_history.errors import HistoryError, StoreError, UsageError
from scrapy_history.extension import HistoryExtension
from scrapy_history.project.code_versions import extractor_of, pipeline_version
from scrapy_history.project.declarations import check_item_classes, dataset_for, schema_for
from scrapy_history.project.held_classes import held_of, loaded_class, own_path
from scrapy_history.recording.pipeline_watch import path_of
from scrapy_history.rules.times import to_datetime
from scrapy_history.rules.values.fields import Schema
from scrapy_history.settings import read_config, typed_settings
from scrapy_history.store.interning import digest
from scrapy_history.store.recording.earlier_crawls import extractor_name
from scrapy_history.store.recording.pipeline_effects import load_pipeline_effects
from scrapy_history.store.runs import FINISHED, close_crashed_runs
from scrapy_history.store.settling.settle import settle
from scrapy_history.store.store import Store

_KEYLESS = (
    "today's spider gives its items no key. If you renamed or dropped that field, declare the new key, "
    "or give --force to have an undeclared one chosen again"
)


@dataclass(frozen=True)
class BackfilledRun:
    """What became of one run: it was "backfilled", "skipped" for a good reason, or "refused"."""

    run: int
    started_at: datetime
    result: str
    note: str | None = None
    pages_replayed: int = 0
    pages_not_stored: int = 0
    pages_raised: int = 0
    pages_standing: int = 0
    items: int = 0
    items_added: int = 0
    items_altered: int = 0
    items_lost: int = 0
    verdicts_before: dict[str, str | None] = field(default_factory=dict)
    verdicts: dict[str, str | None] = field(default_factory=dict)


class Backfill:
    def __init__(
        self,
        settings: Settings,
        spider: str,
        arguments: Mapping[str, str],
        pipelines: Sequence[str] | None = None,
        force: bool = False,
    ) -> None:
        self._spider, self._arguments, self._force = spider, arguments, force
        self._overrides = typed_settings(settings)
        crawler = _crawler(settings, spider)
        self.settings = crawler.settings
        self._config = read_config(self.settings)
        check_item_classes(crawler.spidercls, self.settings)
        self._extractor = self._config.extractor or extractor_of(crawler.spidercls, self.settings).version
        if pipelines is None and self.settings.get("HISTORY_BACKFILL_PIPELINES") is not None:
            given = self.settings.getlist("HISTORY_BACKFILL_PIPELINES")
            pipelines = [getattr(each, "__name__", str(each).strip()) for each in given]
        self.pipelines = Pipelines(list(numbered(self.settings, "ITEM_PIPELINES")), pipelines)
        # The downloader middlewares that get no requests, and why.
        self.silenced: dict[str, str] = {}
        self._pipeline_versions = {
            path_of(kind): pipeline_version(kind, crawler.spidercls, self.settings)
            for kind in self.pipelines.theirs
        }

    def run(
        self, store: Store, since: int, until: int, advance: Callable[[int, int], None], scratch: bool = False
    ) -> list[BackfilledRun]:
        """`scratch` says that `store` is a copy, whose bodies are in the project's store."""
        with self._turn(store):
            if not scratch:  # a copy doesn't have the locks that show who is alive
                close_crashed_runs(store)
            with store.db.read() as tx:
                self._extractor = extractor_name(tx, self._extractor)
            self.pipelines.learn(load_pipeline_effects(store, self._spider, self._pipeline_versions))
            runs = past_runs(store, self._spider, since, until)
            skips = {past.id: self._why_skip(past) for past in runs}
            total, done, rows = sum(past.fetches for past in runs if not skips[past.id]), 0, []
            for past in runs:
                row = BackfilledRun(past.id, to_datetime(past.started_at), "skipped", skips[past.id])
                if not row.note:

                    def report(count: int, past: PastRun = past, before: int = done) -> None:
                        advance(before + min(count, past.fetches), total)

                    row = self._redo(store, past, row, report, scratch)
                    done += past.fetches
                rows.append(replace(row, verdicts_before=_verdicts(past)))
            self._settle(store, past_runs(store, self._spider, since, until))
        after = {past.id: _verdicts(past) for past in past_runs(store, self._spider, since, until)}
        return [replace(row, verdicts=after[row.run]) for row in rows]

    @contextmanager
    def _turn(self, store: Store) -> Iterator[None]:
        with store.locks.hold(f"backfill-{digest(self._spider).hex()}", wait=2) as had:
            if not had:
                raise StoreError(f"Another backfill of {self._spider} is running. Wait for its end.")
            replacing.discard_unswapped(store, self._spider)
            try:
                yield
            finally:
                replacing.discard_unswapped(store, self._spider)

    def _why_skip(self, past: PastRun) -> str | None:
        if past.ended_at is None:
            return "it hasn't ended"
        if past.pruned:
            return "its snapshots were pruned, so its history is final"
        if not self._force and past.extractors == {self._extractor} and all(map(self._holds, past.snapshots)):
            return "it has today's extractor and declarations"
        return None

    def _today(self, snapshot: PastSnapshot) -> Schema | None:
        """None if its item class is gone, or goes to another dataset."""
        kind = loaded_class(own_path(snapshot.item_class))
        if kind and dataset_for(kind, self._spider, self._config.dataset) == snapshot.dataset:
            return schema_for(kind, self._config.fields, held_of(snapshot.item_class))
        return None

    def _holds(self, snapshot: PastSnapshot) -> bool:
        schema = self._today(snapshot)
        if schema is None:
            return False
        fallback = schema.with_whole_record_key() if schema.guesses_key else schema
        return Schema.from_json(snapshot.declarations).declared in (schema, fallback)

    def _redo(
        self, store: Store, past: PastRun, row: BackfilledRun, report: Callable[[int], None], scratch: bool
    ) -> BackfilledRun:
        replayed = self._replay(store, past, report, scratch)
        if replayed.refusal:
            return replace(row, result="refused", note=replayed.refusal)
        if replayed.failure or replayed.run is None:
            raise HistoryError(f"Run {past.id} couldn't be backfilled, and is as it was. {replayed.failure}")
        thorough = replayed.reason == FINISHED and not replayed.problems
        merged = replacing.merge(store, past, replayed.run, replayed.doubted, thorough)
        row = replace(
            row,
            pages_replayed=merged.answered,
            pages_not_stored=merged.not_stored,
            pages_raised=merged.raised,
            pages_standing=merged.standing,
            items=sum(each.items for each in merged.differences),
            items_added=sum(each.added for each in merged.differences),
            items_altered=sum(each.altered for each in merged.differences),
            items_lost=sum(each.lost for each in merged.differences),
        )
        if refusal := self._why_refuse(row, past, any(each.keyless for each in merged.differences)):
            return replace(row, result="refused", note=refusal)
        replacing.swap(store, past, replayed.run)
        stopped = None if replayed.reason == FINISHED else f"the spider stopped early ({replayed.reason})"
        return replace(row, result="backfilled", note="; ".join(replayed.problems) or stopped)

    def _replay(self, store: Store, past: PastRun, report: Callable[[int], None], scratch: bool) -> Replayed:
        copy = store.shown if scratch else None
        while True:
            choices = self.pipelines.choices, self.silenced
            job = Job(self._spider, past, self._arguments, self._extractor, *choices, self._overrides, copy)
            store.close()
            replayed = replay_apart(job, report)
            if replayed.stopped is None:
                return replayed
            replacing.discard_unswapped(store, self._spider)
            path, why = replayed.stopped
            if path in self.pipelines.choices:
                self.pipelines.leave_out(path, why)
            else:
                self.silenced[path] = why

    def _why_refuse(self, row: BackfilledRun, past: PastRun, keyless: bool) -> str | None:
        if past.fetches and not row.pages_replayed:
            if row.pages_raised:
                return "today's spider raised an exception on its start pages"
            return "none of today's start requests has a stored page. If it had arguments, give them with -a"
        if row.items_lost and not row.items and not self._force:
            if keyless:
                return _KEYLESS
            return "today's spider finds none of its items. If that is right, give --force"
        return None

    def _settle(self, store: Store, runs: list[PastRun]) -> None:
        schemas = {self._today(snapshot) for past in runs for snapshot in past.snapshots}
        for dataset in replacing.backfilled_datasets(store):
            settle(store, dataset, [schema for schema in schemas if schema is not None])


def _verdicts(past: PastRun) -> dict[str, str | None]:
    return {snapshot.dataset: snapshot.verdict for snapshot in past.snapshots}


def _crawler(settings: Settings, name: str) -> Crawler:
    """One that never crawls, for the settings that a crawl would have."""
    try:
        loader = get_spider_loader(settings)
        if name not in loader.list():
            known = ", ".join(sorted(loader.list())) or "none"
            raise UsageError(f"The project has no spider {name!r}. Its spiders: {known}.")
        crawler = Crawler(loader.load(name), settings)
        with sparing_files():
            numbered(crawler.settings, "ITEM_PIPELINES")
        crawler.addons.load_settings(crawler.settings)
        extensions = numbered(crawler.settings, "EXTENSIONS")
        numbered(crawler.settings, "ITEM_PIPELINES")
    except HistoryError:
        raise
    except Exception as error:
        raise UsageError(f"The spider can't be loaded ({type(error).__name__}: {error}). Mend it.") from None
    if not any(issubclass(kind, HistoryExtension) for kind in extensions):
        raise UsageError(f"History is off for {name}. Check the ADDONS line and HISTORY_ENABLED.")
    return crawler
