"""The HISTORY_ALERT* settings, read and checked."""

import json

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
    if not 0 < (timeout := read.duration("HISTORY_ALERT_TIMEOUT")) <= HOUR:
        raise read.wrong("HISTORY_ALERT_TIMEOUT", "a duration of up to an hour, like '5s'")
    most_events = read.whole("HISTORY_ALERT_MAX_EVENTS", 0)
    receivers: list[Receiver] = [
        Webhook(_name("webhook", place), url)
        for place, url in enumerate(_texts(read, "HISTORY_ALERT_WEBHOOK"))
    ]
    if urls := _texts(read, "HISTORY_ALERT_APPRISE"):
        check_apprise(urls)
        receivers += [Apprise(_name("apprise", place), url) for place, url in enumerate(urls)]
    return Alerts(rules, tuple(receivers) if rules else (), timeout / SECOND, most_events)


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
