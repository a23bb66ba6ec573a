"""Delivering the digests that crawls have left pending, outside a crawl."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from scrapy_history.alerts.outbox import give_up_digests, subscribed_spiders
from scrapy_history.alerts.sending import Delivery, Mode, deliver
from scrapy_history.store.store import Store

if TYPE_CHECKING:
    from scrapy.settings import BaseSettings


def deliver_pending(store: Store, settings: "BaseSettings | Mapping[str, Any]", mode: Mode) -> list[Delivery]:
    if not (spiders := subscribed_spiders(store)):
        return []
    # Scrapy is slow to import, and most stores have no receivers.
    from scrapy_history.alerts.alert_settings import as_settings, read_alerts, settings_of

    project = as_settings(settings)
    alerts = {spider: read_alerts(settings_of(spider, project)) for spider in spiders}
    done = [each for spider in spiders for each in deliver(store, alerts[spider], spider, mode)]
    if mode == "skip":
        give_up_digests(store)
    return done
