"""A webhook on loopback, and a made-up past that sends its digests there."""

import json

from scrapy.settings import Settings

from scrapy_history import History
from scrapy_history.alerts.alert_settings import read_alerts
from scrapy_history.alerts.sending import subscribe
from tests.support.recording import Past, Run, listing
from tests.support.site import Page

SECRET = "s3cr3t-t0ken"
PRICES = dict.fromkeys("abcdefghijkl", 20)


class Receiver:
    """Gives the `answers` in turn, and then `answer`."""

    def __init__(self, site):
        self.site, self.path = site, f"/hook/{SECRET}"
        self.url = site.url(self.path)
        self.answers, self.answer = [], Page("ok")
        self.digests = []
        site[self.path] = self._take

    def _take(self, request):
        page = self.answers.pop(0) if self.answers else self.answer
        if page.status == 200:
            self.digests.append(json.loads(request.body))
        return page

    def heard(self):
        """The events of each digest since the last call."""
        digests, self.digests = self.digests, []
        return [[(event["kind"], event["key"]) for event in digest["events"]] for digest in digests]


class Watched(Past):
    def __init__(self, address, receiver):
        super().__init__(address)
        self.settings = {"HISTORY_ALERT_WEBHOOK": receiver.url}

    def turn_on(self, **settings):
        self.settings |= settings
        subscribe(self.store, read_alerts(Settings(self.settings)), "shop")

    def deliver(self, **options):
        return [done.state for done in History(self.store).deliver_alerts(self.settings, **options)]

    def day(self, number, **prices):
        return self.add(Run(number, listing(PRICES | prices)))
