"""The HISTORY_ALERT* settings, read and checked."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from scrapy.settings import BaseSettings, Settings
from scrapy.spiderloader import get_spider_loader

from scrapy_history.alerts.alert_rules import parse_rule
from scrapy_history.alerts.receivers import Apprise, Receiver, Webhook, check_apprise
from scrapy_history.alerts.sending import Alerts
from scrapy_history.errors import UsageError
from scrapy_history.rules.times import HOUR, SECOND
from scrapy_history.settings import Reader


def read_alerts(settings: BaseSettings) -> Alerts:
    read = Reader(settings)
    rules = tuple(dict.fromkeys(map(parse_rule, _texts(read, "HISTORY_ALERTS", ","))))
    timeout, most_events = _timeout(read), read.whole("HISTORY_ALERT_MAX_EVENTS", 0)
    receivers = _receivers(read)
    if urls := _texts(read, "HISTORY_ALERT_APPRISE"):
        check_apprise(urls)
    return Alerts(rules, tuple(receivers) if rules else (), timeout, most_events)


def shared_receivers(
    settings: BaseSettings | Mapping[str, Any], spiders: Iterable[str]
) -> tuple[list[Receiver], float]:
    """The project's, and those that all of `spiders` have: each address once. With the time-out.

    A receiver of only some of the spiders isn't meant to hear of the others.
    """
    project = as_settings(settings)
    read = Reader(project)
    receivers = _receivers(read)
    try:
        own = [_receivers(Reader(settings_of(spider, project)), "own ") for spider in spiders]
    except UsageError:
        # A broken spider is a reason to send, not a reason not to.
        if not receivers:
            raise
        own = []
    addresses = [{receiver.url for receiver in each} for each in own]
    receivers += [r for each in own for r in each if all(r.url in urls for urls in addresses)]
    once: dict[str, Receiver] = {}
    for receiver in receivers:
        once.setdefault(receiver.url, receiver)
    if urls := [receiver.url for receiver in once.values() if isinstance(receiver, Apprise)]:
        check_apprise(urls)
    return list(once.values()), _timeout(read)


def as_settings(settings: BaseSettings | Mapping[str, Any]) -> Settings:
    return settings if isinstance(settings, Settings) else Settings(dict(settings))


def _timeout(read: Reader) -> float:
    if not 0 < (timeout := read.duration("HISTORY_ALERT_TIMEOUT")) <= HOUR:
        raise read.wrong("HISTORY_ALERT_TIMEOUT", "a duration of up to an hour, like '5s'")
    return timeout / SECOND


def _receivers(read: Reader, whose: str = "") -> list[Receiver]:
    webhooks, others = (
        enumerate(_texts(read, name)) for name in ("HISTORY_ALERT_WEBHOOK", "HISTORY_ALERT_APPRISE")
    )
    return [
        *(Webhook(_name(f"{whose}webhook", place), url) for place, url in webhooks),
        *(Apprise(_name(f"{whose}apprise", place), url) for place, url in others),
    ]


def _name(kind: str, place: int) -> str:
    """By its place and not by its address, so that a new token takes over what the old one missed."""
    return f"{kind} {place + 1}" if place else kind


def _texts(read: Reader, name: str, separator: str | None = None) -> list[str]:
    """The error doesn't repeat the value, which may be a secret."""
    value = read.raw(name) or []
    if isinstance(value, str):
        try:
            value = (
                json.loads(value)
                if value.startswith("[")
                else value.split(separator)
                if separator
                else [value]
            )
        except ValueError:
            value = None
    if not isinstance(value, list | tuple) or not all(isinstance(member, str) for member in value):
        raise UsageError(f"{name} is neither text nor a list of texts. Set it to one of those.")
    return [member.strip() for member in value]


def settings_of(spider: str, settings: Settings) -> Settings:
    """With the spider's `custom_settings`, as a crawl of it has them."""
    own = Settings(settings)
    try:
        loader = get_spider_loader(own)
        if spider in loader.list():
            loader.load(spider).update_settings(own)
    except Exception as error:
        raise UsageError(
            f"The spider {spider} can't be loaded for its settings ({type(error).__name__}: {error})."
        ) from None
    return own
