"""What the components of one crawl share, and the one way in which they write."""

import logging
import traceback
from collections import Counter
from collections.abc import Callable
from types import TracebackType
from urllib.parse import unquote_plus

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import run_in_thread

from scrapy_history.errors import HistoryError
from scrapy_history.recording.identity import Identities
from scrapy_history.recording.visits import Visit, Visits
from scrapy_history.rules.guessing.guess import Guess
from scrapy_history.rules.http.secrets import is_secret
from scrapy_history.rules.http.urls import redact_url, site_of
from scrapy_history.rules.terms import Flag, State
from scrapy_history.settings import Config
from scrapy_history.store.recording.batch_writer import ENTRY_WEIGHT, Writer
from scrapy_history.store.recording.callback_outputs import Output
from scrapy_history.store.recording.recorder import Fetch, Recorder, Target
from scrapy_history.store.runs import Process
from scrapy_history.store.store import Store
from scrapy_history.store.stored_pages import StoredResponse

logger = logging.getLogger("scrapy_history")

_MOST_TEMPLATES = 1000
_LOST_REQUEST = "a request or an item couldn't be recorded"


class Session:
    """What a crawl's components share: the settings, the store, the run and the writer.

    An error inside `with session:` ends the recording, and never the crawl.
    One inside `with session.isolating(fetch):` costs only that page, unless it is the store that failed.

    Components pass everything through untouched unless it is `recording`.
    """

    process: Process
    visits: Visits
    writer: Writer

    def __init__(self, crawler: Crawler, config: Config, store: Store) -> None:
        assert crawler.spider is not None
        self.crawler = crawler
        self.spider = crawler.spider
        self.config = config
        self.store = store
        self.now = config.now
        self.identities = Identities(self.spider, crawler.settings, config.scope)
        # Before the spider runs, its plain attributes are its arguments and what it made of them.
        self.arguments = {
            name: value
            for name, value in vars(self.spider).items()
            if isinstance(value, str) and not name.startswith("_")
        }
        self.plain_arguments = {name: v for name, v in self.arguments.items() if not is_secret(name, v)}
        # By origin, a request that the spider made there, from which probes copy headers and route.
        self.templates: dict[str, Request] = {}
        self.begun = False
        self.recording = False
        self.failed = False
        self.is_backfill = False
        self.knows_pages = False
        self.guesses: dict[str, Guess] = {}
        self.item_classes: list[tuple[str, str]] = []
        self.problems: list[str] = []
        self.counts: Counter[str] = Counter()
        self._public_arguments: set[str] = set()
        self._warned: set[str] = set()
        self.observers: list[Callable[[Target, Fetch, str, State], None]] = []

    def begin(self, process: Process) -> None:
        recorder = Recorder(self.store, process)
        self.process = process
        self.visits = Visits(self.identities, recorder, self.now, self.write_fetch)
        self.writer = Writer(recorder, self.now, self.fail)
        self.begun = self.recording = True

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if isinstance(error, Exception):
            self.fail(error)
        return isinstance(error, Exception)

    def isolating(self, fetch: Fetch | None) -> "_PageErrors":
        return _PageErrors(self, fetch)

    def lose_page(self, fetch: Fetch | None, error: Exception) -> None:
        """Its items are unknown. With no fetch to say that of, the run is partial."""
        self.count("pages_not_recorded")
        if fetch is not None:
            fetch.flags |= Flag.LOSSY | Flag.UNTRACKED
        elif _LOST_REQUEST not in self.problems:
            self.problems.append(_LOST_REQUEST)
        # The error's text is left out: it may quote a URL with its secrets.
        place = traceback.extract_tb(error.__traceback__)[-1]
        page = "a request or an item" if fetch is None else redact_url(fetch.page.url)
        message = f"{type(error).__name__} in {place.name}, {place.filename}:{place.lineno}"
        self.warn_once(message, f"History couldn't record {page} ({message}). The rest of the run goes on.")

    def fail(self, error: Exception) -> None:
        """Any thread may call this."""
        if self.recording or not self.begun:
            self.recording, self.failed = False, True
            self.problems.append("its store failed")
            feeds = "" if self.config.emit_changed else " Items and feeds are not affected."
            self.log_failure(f"History has stopped recording this crawl.{feeds}", error)

    def log_failure(self, message: str, error: Exception) -> None:
        self.count("errors")
        trace = None if isinstance(error, HistoryError) else error
        logger.error("%s %s", message, error, exc_info=trace, extra={"spider": self.spider})

    def log(self, level: int, message: str, *args: object) -> None:
        logger.log(level, message, *args, extra={"spider": self.spider})

    def warn_once(self, topic: str, message: str, level: int = logging.WARNING) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self.log(level, "%s", message)

    def note_start_request(self, request: Request) -> None:
        if len(self._public_arguments) < len(self.arguments) and not request.meta.get("dont_history"):
            url = unquote_plus(redact_url(request.url))
            self._public_arguments.update(name for name, value in self.arguments.items() if value in url)

    def note_template(self, request: Request, gave_items: bool) -> None:
        origin = site_of(request.url)
        if gave_items if origin in self.templates else len(self.templates) < _MOST_TEMPLATES:
            self.templates[origin] = request

    def stored_arguments(self) -> dict[str, str | None]:
        """For backfill. An argument may be a password, so only those that a stored URL shows are kept."""
        public = self._public_arguments & self.plain_arguments.keys()
        return {name: value if name in public else None for name, value in self.arguments.items()}

    def count(self, name: str, amount: int = 1) -> None:
        """Counted in Scrapy's stats as history/NAME, and kept with the run."""
        self.counts[name] += amount
        if self.crawler.stats is not None:
            self.crawler.stats.inc_value(f"history/{name}", amount)

    def count_traffic(self, host: str, **amounts: int) -> None:
        with self.writer as batch:
            traffic = batch.traffic[host]
            for name, amount in amounts.items():
                traffic[name] += amount
                if amount or name not in self.counts:
                    self.count(name, amount)
            batch.stats = dict(self.counts)
            self.writer.weight += 1

    def write_body(self, visit: Visit) -> None:
        if (body := visit.body) is None:
            return
        visit.fetch.sha256, visit.fetch.size, visit.body = body.sha256, body.size, None
        with self.writer as batch:
            batch.bodies.append(body)
            self.writer.weight += ENTRY_WEIGHT + len(body.data or b"")

    def write_fetch(self, fetch: Fetch, response: StoredResponse | None = None) -> None:
        with self.writer as batch:
            batch.fetches.append(fetch)
            if response is not None:
                batch.responses.append(response)
            self.writer.weight += ENTRY_WEIGHT

    def write_observation(self, target: Target, fetch: Fetch, data: str, state: State) -> None:
        for observe in self.observers:
            observe(target, fetch, data, state)
        with self.writer as batch:
            batch.observations[target].append((fetch, data, state))
            self.writer.weight += ENTRY_WEIGHT + len(data)

    def write_output(self, fetch: Fetch, output: Output) -> None:
        with self.writer as batch:
            batch.outputs.append((fetch.page, output))
            self.writer.weight += ENTRY_WEIGHT + len(output.data)

    async def wait_for_writer(self) -> None:
        """Backpressure: a store that can't keep up slows the crawl rather than fill its memory."""
        await run_in_thread(self.writer.catch_up)

    def stop_writing(self) -> None:
        """Blocks until all is written."""
        with self.writer as batch:
            batch.stats = dict(self.counts)
            self.writer.weight += 1
        self.writer.close()
        self.recording = False


class _PageErrors:
    __slots__ = ("fetch", "session")

    def __init__(self, session: Session, fetch: Fetch | None) -> None:
        self.session, self.fetch = session, fetch

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if error is None:
            return False
        if isinstance(error, HistoryError):
            self.session.fail(error)
        elif isinstance(error, Exception):
            self.session.lose_page(self.fetch, error)
        return isinstance(error, Exception)
