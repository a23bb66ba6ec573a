"""The HISTORY_* settings, read and checked."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import quote

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.conf import closest_scrapy_cfg
from scrapy.utils.misc import load_object
from scrapy.utils.project import project_data_dir

from scrapy_history.errors import UsageError
from scrapy_history.project.declarations import fields_from_setting
from scrapy_history.rules.history.overdue import UNSCHEDULED
from scrapy_history.rules.history.verdicts import RemovalPolicy
from scrapy_history.rules.times import is_never, parse_duration, parse_duration_or_never, to_micros
from scrapy_history.rules.values.codec import storable
from scrapy_history.rules.values.declaration import Declaration
from scrapy_history.store.addresses import is_url
from scrapy_history.store.bodies import open_cold_store
from scrapy_history.store.connections import CACHE
from scrapy_history.store.store import Store

DEFAULTS: dict[str, Any] = {
    "HISTORY_ENABLED": True,
    "HISTORY_STORE": None,
    "HISTORY_COLD_STORE": None,
    "HISTORY_LOCK_TIMEOUT": "30s",
    "HISTORY_MAX_BODY_SIZE": 64 * 1024 * 1024,
    "HISTORY_FIELDS": {},
    "HISTORY_DATASET": None,
    "HISTORY_SCOPE": None,
    "HISTORY_REMOVE_AFTER": 2,
    "HISTORY_MIN_COUNT_RATIO": 0.8,
    "HISTORY_ACCEPT_LOW_AFTER": "3d",
    "HISTORY_CONFIRM_REMOVALS": None,
    "HISTORY_EXPECTED_GAP": None,
    "HISTORY_SETTLE_EVERY": "1h",
    "HISTORY_EXTRACTOR_VERSION": None,
    "HISTORY_SCRAPER_VERSION": None,
    "HISTORY_CONDITIONAL": True,
    "HISTORY_FULL_REFETCH": "30d",
    "HISTORY_ARCHIVE_OLDER_THAN": "never",
    "HISTORY_ARCHIVE_UNSEEN_FOR": "never",
    "HISTORY_ARCHIVE_DATE_FIELD": None,
    "HISTORY_ARCHIVE_DAY_FIRST": None,
    "HISTORY_COLD_AFTER": "never",
    "HISTORY_PRUNE_BODIES_AFTER": "never",
    "HISTORY_PRUNE_SNAPSHOTS_AFTER": "never",
    "HISTORY_FRESHNESS": None,
    "HISTORY_SCHEDULE": "off",
    "HISTORY_MIN_INTERVAL": "1h",
    "HISTORY_MAX_INTERVAL": "14d",
    "HISTORY_BUDGET": None,
    "HISTORY_FEEDS": [],
    "HISTORY_UNLINKED_CALLBACK": None,
    "HISTORY_EMIT": "all",
    "HISTORY_BACKFILL_PIPELINES": None,
    "HISTORY_RUN_ID": None,
    "HISTORY_CLOCK": None,
    "HISTORY_ALERTS": ("new", "changed", "removed", "reappeared", "held", "partial"),
    "HISTORY_ALERT_WEBHOOK": None,
    "HISTORY_ALERT_APPRISE": None,
    "HISTORY_ALERT_TIMEOUT": "5s",
    "HISTORY_ALERT_MAX_EVENTS": 100,
}


class Reader:
    """Typed access to our settings, with errors that name the setting and what it takes."""

    def __init__(self, settings: BaseSettings) -> None:
        self.settings = settings

    def raw(self, name: str) -> Any:
        return self.settings.get(name, DEFAULTS[name])

    def wrong(self, name: str, fix: str) -> UsageError:
        return UsageError(f"{name} is {self.raw(name)!r}. Set it to {fix}.")

    def flag(self, name: str) -> bool:
        try:
            return self.settings.getbool(name, DEFAULTS[name])
        except (ValueError, TypeError):
            raise self.wrong(name, "True or False") from None

    def flag_if_set(self, name: str) -> bool | None:
        return None if self.raw(name) in (None, "", "None") else self.flag(name)

    def text(self, name: str) -> str | None:
        value = self.raw(name)
        if value is None or value == "":
            return None
        if isinstance(value, bool) or not isinstance(value, str | int | float) or not str(value).strip():
            raise self.wrong(name, "a name")
        return storable(str(value))

    def whole(self, name: str, least: int, fix: str = "") -> int:
        text = str(self.raw(name)).strip()
        if not (text.isascii() and text.isdigit() and least <= int(text) < 2**62):
            raise self.wrong(name, f"a whole number, {least} or more{fix}")
        return int(text)

    def share(self, name: str) -> float:
        try:
            if 0 <= (value := float(self.raw(name))) <= 1:
                return value
        except (ValueError, TypeError):
            pass
        raise self.wrong(name, "a number from 0 to 1")

    def duration(self, name: str) -> int:
        return parse_duration(self.raw(name), name)

    def is_never(self, name: str) -> bool:
        return is_never(self.raw(name))

    def duration_or_never(self, name: str) -> int | None:
        return parse_duration_or_never(self.raw(name), name)


@dataclass(frozen=True)
class Config:
    max_body_size: int
    fields: Mapping[str, Declaration]
    dataset: str | None
    scope: str | None
    policy: RemovalPolicy
    expected_gap: int | None
    settle_every: int | None
    extractor: str | None
    scraper: str | None
    conditional: bool
    full_refetch: int | None
    emit_changed: bool
    run_id: str | None
    now: Callable[[], int]


def read_config(settings: BaseSettings) -> Config:
    _refuse_misspellings(settings)
    read = Reader(settings)
    if read.text("HISTORY_RUN_ID") and not read.text("HISTORY_SCOPE"):
        raise UsageError(
            "HISTORY_RUN_ID needs HISTORY_SCOPE, since no one worker knows all the start requests. "
            'Set HISTORY_SCOPE to a name for what the run covers, or to "*" for the whole dataset.'
        )
    if read.raw("HISTORY_EMIT") not in ("all", "changed"):
        raise read.wrong("HISTORY_EMIT", '"all" or "changed"')
    never_remove = read.is_never("HISTORY_REMOVE_AFTER")
    return Config(
        max_body_size=read.whole("HISTORY_MAX_BODY_SIZE", 0, " (bytes)"),
        fields=fields_from_setting(read.raw("HISTORY_FIELDS")),
        dataset=read.text("HISTORY_DATASET"),
        scope=read.text("HISTORY_SCOPE"),
        policy=RemovalPolicy(
            None if never_remove else read.whole("HISTORY_REMOVE_AFTER", 1, ', or to "never"'),
            read.share("HISTORY_MIN_COUNT_RATIO"),
            read.duration_or_never("HISTORY_ACCEPT_LOW_AFTER"),
            read.flag_if_set("HISTORY_CONFIRM_REMOVALS"),
        ),
        expected_gap=_expected_gap(read),
        settle_every=read.duration_or_never("HISTORY_SETTLE_EVERY"),
        extractor=read.text("HISTORY_EXTRACTOR_VERSION"),
        scraper=read.text("HISTORY_SCRAPER_VERSION"),
        conditional=read.flag("HISTORY_CONDITIONAL"),
        full_refetch=read.duration_or_never("HISTORY_FULL_REFETCH"),
        emit_changed=read.raw("HISTORY_EMIT") == "changed",
        run_id=read.text("HISTORY_RUN_ID"),
        now=_in_micros(clock(settings)),
    )


def _expected_gap(read: Reader) -> int | None:
    if read.raw("HISTORY_EXPECTED_GAP") in (None, ""):
        return None
    return read.duration_or_never("HISTORY_EXPECTED_GAP") or UNSCHEDULED


def typed_settings(settings: BaseSettings) -> dict[str, Any]:
    """Those given with -s."""
    typed = SETTINGS_PRIORITIES["cmdline"]
    return {str(name): settings[name] for name in settings if (settings.getpriority(name) or 0) >= typed}


def _refuse_misspellings(settings: BaseSettings) -> None:
    """Other HISTORY_* names may be the project's own."""
    for name in settings:
        unknown = isinstance(name, str) and name.startswith("HISTORY_") and name not in DEFAULTS
        known = [ours.removeprefix("HISTORY_") for ours in DEFAULTS]
        if unknown and (near := get_close_matches(name.removeprefix("HISTORY_"), known, 1, 0.85)):
            raise UsageError(f"There is no setting {name}. Did you mean HISTORY_{near[0]}?")


def clock(settings: BaseSettings) -> Callable[[], datetime]:
    read = Reader(settings)
    if not read.raw("HISTORY_CLOCK"):
        return lambda: datetime.now(UTC)
    fix = "the import path of a function that returns an aware datetime"
    try:
        function: Callable[[], datetime] = load_object(read.raw("HISTORY_CLOCK"))
        moment = function()
    except Exception as error:
        raise read.wrong("HISTORY_CLOCK", f"{fix} ({type(error).__name__}: {error})") from None
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise read.wrong("HISTORY_CLOCK", fix)
    return function


def _in_micros(function: Callable[[], datetime]) -> Callable[[], int]:
    return lambda: to_micros(function())


def store_address(settings: BaseSettings) -> str:
    given = settings.get("HISTORY_STORE")
    if not given:
        data = Path(project_data_dir(), "history") if closest_scrapy_cfg() else _user_folder()
        return str(data / quote(str(settings.get("BOT_NAME")), safe=""))
    if not isinstance(given, str | os.PathLike):
        raise UsageError("HISTORY_STORE is not text. Set it to a directory or a PostgreSQL URL.")
    return _from_project(settings, "HISTORY_STORE")


def _from_project(settings: BaseSettings, name: str) -> str:
    """A relative path in settings.py means the same place from every directory of the project."""
    address = str(settings[name])
    typed = settings.getpriority(name) == SETTINGS_PRIORITIES["cmdline"]
    with _naming(name):
        if is_url(address) or typed or not (config := closest_scrapy_cfg()):
            return address
    return str(Path(config).parent / Path(address).expanduser())


def _user_folder() -> Path:
    """scrapyd runs a project from an egg, and cleans up whatever is beside it."""
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home(), "scrapy_history")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "scrapy_history")


def open_store(settings: BaseSettings, create: bool = False, cache: int = CACHE) -> Store:
    cold = None
    if settings.get("HISTORY_COLD_STORE"):
        aws = {name: settings[name] for name in settings if str(name).startswith("AWS_")}
        cold = open_cold_store(_from_project(settings, "HISTORY_COLD_STORE"), aws)
    timeout = Reader(settings).duration("HISTORY_LOCK_TIMEOUT") / 1e6
    address = store_address(settings)
    with _naming("HISTORY_STORE"), ExitStack() as unless_fit:
        store = Store(address, create=create, timeout=timeout, cold=cold, cache=cache)
        unless_fit.callback(store.close)
        if create:
            store.insist_on_writing()
        unless_fit.pop_all()
    return store


@contextmanager
def _naming(setting: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{setting}: {error}") from None
