"""The settings of scheduling and feeds, read and checked."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

from scrapy import Spider
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from scrapy_history.errors import UsageError
from scrapy_history.rules.schedule.policies import POLICIES, Freshness, Policy
from scrapy_history.rules.schedule.scheduler import Scheduler
from scrapy_history.rules.times import DAY
from scrapy_history.scheduling.feeds.feed import is_absolute, page_url
from scrapy_history.settings import Reader

_POLICY_FORMS = '"off", "freshness", "events", "multiplicative", or a subclass of scrapy_history.Policy'
_CEILING_WITH_TARGET = 30 * DAY


@dataclass(frozen=True)
class ScheduleConfig:
    scheduler: Scheduler
    name: str
    target: float | None
    budget: int | None
    feeds: tuple[str, ...]
    unlinked_callback: Callable[..., Any] | None

    def stored(self) -> dict[str, Any]:
        scheduler = self.scheduler
        return {
            "policy": self.name,
            "floor": scheduler.floor,
            "ceiling": scheduler.ceiling,
            "full_refetch": scheduler.full_refetch,
            "budget": self.budget,
            **({} if self.target is None else {"target": self.target, "scale": 0.0}),
        }


def read_schedule(settings: BaseSettings, spider: Spider) -> ScheduleConfig:
    read = Reader(settings)
    name, policy = _policy(read)
    ceiling = read.duration("HISTORY_MAX_INTERVAL")
    if (target := _target(read, name)) is not None:
        # Until the run has found its scale, every page is due.
        name, policy = "freshness", Freshness(0.0)
        if settings.get("HISTORY_MAX_INTERVAL") is None:
            ceiling = _CEILING_WITH_TARGET
    budget = (
        None if read.raw("HISTORY_BUDGET") in (None, "") else read.whole("HISTORY_BUDGET", 0, " (requests)")
    )
    if policy is None:
        budget = None
    full_refetch = read.duration_or_never("HISTORY_FULL_REFETCH")
    scheduler = Scheduler(
        policy,
        read.duration("HISTORY_MIN_INTERVAL"),
        ceiling,
        30 * DAY if full_refetch is None else full_refetch,
    )
    return ScheduleConfig(scheduler, name, target, budget, _feeds(read), _callback(read, spider))


def _target(read: Reader, policy: str) -> float | None:
    """Beside another policy the more particular setting wins, so `-s HISTORY_SCHEDULE=off` fetches all."""
    given = read.raw("HISTORY_FRESHNESS")
    text = str(given).strip().lower()
    if text in ("none", "false", "off", ""):
        return None
    try:
        target = float(Decimal(text[:-1]) / 100 if text.endswith("%") else text)
    except (ValueError, ArithmeticError):
        target = 0.0
    if not 0 < target <= 1:
        raise read.wrong("HISTORY_FRESHNESS", 'a share above 0 and up to 1, like 0.98 or "98%", or to "off"')
    theirs = read.settings.getpriority("HISTORY_SCHEDULE")
    if policy == "freshness" or theirs is None:
        return target
    if theirs == (ours := read.settings.getpriority("HISTORY_FRESHNESS") or 0):
        raise UsageError(
            f'HISTORY_FRESHNESS needs the policy "freshness", but HISTORY_SCHEDULE is "{policy}". '
            "Remove one of the two settings."
        )
    return target if ours > theirs else None


def _policy(read: Reader) -> tuple[str, Policy | None]:
    given = read.raw("HISTORY_SCHEDULE")
    name = given.strip().lower() if isinstance(given, str) else None
    if given is None or given is False or name in ("off", ""):
        return "off", None
    if name in POLICIES:
        return name, POLICIES[name]()
    if name is not None and "." not in name:
        raise read.wrong("HISTORY_SCHEDULE", _POLICY_FORMS)
    try:
        found = load_object(given) if name else given
        policy = found() if isinstance(found, type) and issubclass(found, Policy) else found
    except Exception as error:
        raise read.wrong("HISTORY_SCHEDULE", f"{_POLICY_FORMS} ({type(error).__name__}: {error})") from None
    if not isinstance(policy, Policy):
        raise read.wrong("HISTORY_SCHEDULE", _POLICY_FORMS)
    return f"{type(policy).__module__}.{type(policy).__qualname__}", policy


def _feeds(read: Reader) -> tuple[str, ...]:
    """A bare site stands for its robots.txt. The error leaves the value out: an address may hold a key."""
    given = read.raw("HISTORY_FEEDS") or []
    listed = given.split(",") if isinstance(given, str) else given
    urls = [page_url(url, "") for url in listed] if isinstance(listed, list | tuple) else [None]
    if None in urls or not all(map(is_absolute, urls)):
        raise UsageError(
            'HISTORY_FEEDS is not a list of web addresses. Write it like ["https://example.com/sitemap.xml"].'
        )
    return tuple(dict.fromkeys(_file(str(url)) for url in urls))


def _file(url: str) -> str:
    parts = urlsplit(url)
    return url if parts.path.strip("/") or parts.query else f"{parts.scheme}://{parts.netloc}/robots.txt"


def _callback(read: Reader, spider: Spider) -> Callable[..., Any] | None:
    name = read.text("HISTORY_UNLINKED_CALLBACK")
    callback = None if name is None else getattr(spider, name, None)
    if name is not None and not callable(callback):
        raise read.wrong("HISTORY_UNLINKED_CALLBACK", f"the name of a method of the spider {spider.name!r}")
    return callback
