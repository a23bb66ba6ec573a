"""What is known of a page between runs, and whether that lets it be skipped."""

import json
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from scrapy_history.rules.http.validator_trust import ValidatorTrust
from scrapy_history.rules.schedule.bursts import NO_BURSTS, Bursts
from scrapy_history.rules.schedule.change_rate import HostRate
from scrapy_history.rules.schedule.decision import Decision
from scrapy_history.rules.schedule.feed_trust import FeedTrust
from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.schedule.scheduler import PageSchedule, Scheduler


class Ending(IntEnum):
    WHOLE = 0
    FAILED = 1
    GONE = 2


class Check(NamedTuple):
    """What a page gave when it was last really asked for, in an applied run. Most parts are hashes."""

    extracted: int | None
    body: int
    validator: int | None
    input: int | None
    extractor: int
    schema: int | None
    items: int
    links: int

    @property
    def is_listing(self) -> bool:
        return self.links > 0 and self.items != 1

    @property
    def schedulable(self) -> bool:
        return self.items > 0 and not self.is_listing


@dataclass(frozen=True, slots=True)
class HostTrust:
    """Increments add with `+`, in any order, but for `bursts`, which take the place of those before."""

    rate: HostRate = HostRate()  # noqa: RUF009
    feed: FeedTrust = FeedTrust()  # noqa: RUF009
    validators: ValidatorTrust = ValidatorTrust()  # noqa: RUF009
    bursts: Bursts = NO_BURSTS

    def __add__(self, other: "HostTrust") -> "HostTrust":
        return HostTrust(
            self.rate + other.rate,
            self.feed + other.feed,
            self.validators + other.validators,
            other.bursts if other.bursts.as_of else self.bursts,
        )

    @property
    def signal(self) -> str:
        """What tells, at the least cost, that one of the host's pages has changed."""
        if self.feed.label == "trusted":
            return "feed"
        return "validators" if self.validators.label == "working" else "fingerprints"


@dataclass(slots=True)
class KnownPage:
    """The copy is that of the page after redirects."""

    id: int
    identity: bytes
    url: str
    method: str
    host: str
    url_hash: int
    last_run: int
    source: int
    ending: int
    weight: float | None
    pin: int | None
    redirects: str | None
    landing: str | None
    differed: int
    copy_identity: bytes
    copy_host: str
    copy_body: int | None
    fetched_in_full_at: int | None
    confirmed_at: int | None
    personal: int
    is_start: int
    schedule: PageSchedule | None
    check: Check | None
    missed: bool = False

    def must_be_asked_for(self) -> Why | None:
        check = self.check
        if self.ending != Ending.WHOLE:
            return Why.FAILED
        if check is None:
            return Why.NEW
        if not check.schedulable:
            return Why.LISTING if check.is_listing else Why.EMPTY
        if self.is_start and check.items > 1:
            return Why.LISTING
        if self.missed:
            return Why.MISSED
        if self.differed:
            return Why.DIFFERED
        if self.copy_body != check.body:
            return Why.UNAPPLIED
        return Why.PERSONAL if self.personal else None

    def rests_on_a_lie(self, validators: ValidatorTrust) -> bool:
        return validators.doubts(
            fetched_in_full_at=self.fetched_in_full_at or 0, checked_at=self.confirmed_at or 0
        )

    def decide(self, scheduler: Scheduler, host: HostTrust, now: int, lastmod: int | None = None) -> Decision:
        assert self.schedule is not None
        return scheduler.decide(
            *(self.url, self.schedule, host.rate, host.feed, now),
            lastmod=lastmod,
            weight=self.weight or 1.0,
            pin=self.pin,
            bursts=host.bursts,
        )


def hops(redirects: str | None) -> list[list[str]]:
    """The reason and the target of each redirect, from the text that a fetch stores."""
    return json.loads(redirects) if redirects else []
