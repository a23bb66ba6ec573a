"""Replaying one run in a process of its own: a class attribute of the spider's must not carry over."""

import inspect
import logging
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from scrapy import Spider
from scrapy.crawler import Crawler, CrawlerProcess
from scrapy.settings import Settings
from scrapy.utils.project import get_project_settings

from scrapy_history import _compat
from scrapy_history.backfill.offline import FORCED, go_offline, uses_redis, without_redis
from scrapy_history.backfill.past_runs import Manifest, PastRun
from scrapy_history.backfill.pipeline_choice import Choice
from scrapy_history.backfill.replayer import Replay, Replayed, attach
from scrapy_history.errors import UsageError
from scrapy_history.settings import open_store

_REPORT_EVERY = 0.1


@dataclass(frozen=True)
class Job:
    """`overrides` are the command line's settings, and `scratch` is where a dry run writes."""

    spider: str
    past: PastRun
    arguments: Mapping[str, str]
    extractor: str
    pipelines: Mapping[str, Choice]
    silenced: Collection[str]
    overrides: dict[str, Any]
    scratch: str | None


def replay_apart(job: Job, advance: Callable[[int], None]) -> Replayed:
    """The caller has no SQLite connection open, as none may cross a fork."""
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_main, args=(job, reader, writer))
    process.start()
    writer.close()
    try:
        while isinstance(message := reader.recv(), int):
            advance(message)
        process.join(5)
        assert isinstance(message, Replayed)
        return message
    except EOFError:
        return Replayed(failure="The spider's process died.")
    finally:
        process.kill()
        process.join()
        reader.close()


class _Progress:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._count = 0
        self._reported = 0.0

    def __call__(self) -> None:
        self._count += 1
        if time.monotonic() - self._reported > _REPORT_EVERY:
            self._reported = time.monotonic()
            try:
                self._pipe.send(self._count)
            except OSError:  # The command was killed.
                os._exit(1)


def _main(job: Job, theirs: Connection, pipe: Connection) -> None:
    theirs.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # What a spider prints must not end up in the command's JSON.
    os.dup2(2, 1)
    # The progress bar's thread may have held the old streams' locks at the fork.
    sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)

    def stop(pipeline: str, why: str) -> NoReturn:
        """At once, so that none of the pipeline's `except` and `finally` blocks runs."""
        try:
            pipe.send(Replayed(stopped=(pipeline, why)))
        finally:
            os._exit(1)

    pipe.send(_replay(job, _Progress(pipe), stop))


def _replay(job: Job, advance: Callable[[], None], stop: Callable[[str, str], NoReturn]) -> Replayed:
    settings = get_project_settings()
    settings.setdict({"LOG_LEVEL": "ERROR", "LOG_FILE": None, **job.overrides}, "cmdline")
    process = _compat.crawler_process(settings)
    crawler = process.create_crawler(job.spider)
    source = open_store(crawler.settings)
    replay = Replay(source, Manifest(source, job.past.id), advance, stop)
    attach(crawler, replay)
    if uses_redis(crawler.spidercls):
        crawler.spidercls = without_redis(crawler.spidercls, replay.manifest.start_urls())

    def override(settings: Settings) -> None:
        assert crawler.spider is not None
        if missing := _missing_arguments(job, crawler.spider):
            flags = " ".join(f"-a {name}=..." for name in missing)
            replay.result.refusal = f"it had arguments that may be secret, and weren't stored. Give {flags}"
            raise UsageError(replay.result.refusal)
        go_offline(crawler, job.pipelines, job.silenced)
        settings.set("HISTORY_EXTRACTOR_VERSION", job.extractor, FORCED)
        if job.scratch:
            settings.setdict({"HISTORY_STORE": job.scratch, "HISTORY_COLD_STORE": None}, FORCED)

    _compat.after_addons(crawler, override)
    _run(process, crawler, _arguments(job, crawler.spidercls), replay.result)
    if replay.result.run is None and not replay.result.failure:
        replay.result.failure = "The spider didn't run to its end, as logged above."
    return replay.result


def _run(process: Any, crawler: Crawler, arguments: dict[str, str], result: Replayed) -> None:
    def note(error: BaseException | None) -> None:
        if error is not None and not result.refusal:
            result.failure = f"The spider couldn't start ({type(error).__name__}: {error})."
            logging.getLogger("scrapy_history").debug("%s", result.failure, exc_info=error)

    crawl = _compat.crawl_as_it_is(process, crawler, arguments)
    if isinstance(process, CrawlerProcess):
        crawl.addErrback(lambda failure: note(failure.value))
    else:
        crawl.add_done_callback(lambda task: note(task.exception()))
    process.start(install_signal_handlers=False)


def _arguments(job: Job, spider_class: type[Spider]) -> dict[str, str]:
    """What a run stored includes attributes that the spider made itself, which it may not take."""
    taken = inspect.signature(spider_class).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())
    stored = {n: v for n, v in job.past.arguments.items() if v is not None and (takes_any or n in taken)}
    return {**job.arguments, **stored}


def _missing_arguments(job: Job, spider: Spider) -> list[str]:
    unknown = [name for name, value in job.past.arguments.items() if value is None]
    return [name for name in unknown if name not in job.arguments and vars(spider).get(name) is None]
