"""Delivering the digests that crawls have left pending."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from scrapy_history.alerts.outbox import give_up_digests, subscribed_spiders
from scrapy_history.history.base import Area

if TYPE_CHECKING:
    from scrapy.settings import BaseSettings

    from scrapy_history.alerts.sending import Delivery, Mode


class Alerts(Area):
    def deliver_alerts(
        self, settings: "BaseSettings | Mapping[str, Any]", *, dry_run: bool = False, skip: bool = False
    ) -> list["Delivery"]:
        """`settings` are the project's. `dry_run` only lists what is pending, and `skip` gives it up."""
        if not (spiders := subscribed_spiders(self._store)):
            return []
        from scrapy.settings import Settings

        from scrapy_history.alerts.alert_settings import read_alerts, settings_of
        from scrapy_history.alerts.sending import deliver

        mode: Mode = "list" if dry_run else "skip" if skip else "send"
        project = settings if isinstance(settings, Settings) else Settings(dict(settings))
        alerts = {spider: read_alerts(settings_of(spider, project)) for spider in spiders}
        done = [each for spider in spiders for each in deliver(self._store, alerts[spider], spider, mode)]
        if mode == "skip":
            give_up_digests(self._store)
        return done
