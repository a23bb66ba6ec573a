"""Comparing a page's items with those of its last check as they come, without waiting for the run's end."""

from collections import OrderedDict
from dataclasses import dataclass, replace

from scrapy_history.recording.session import Session
from scrapy_history.recording.visits import Visit
from scrapy_history.rules.http.urls import host_of
from scrapy_history.rules.http.validator_trust import FullFetch, full_answer
from scrapy_history.rules.schedule.known_page import Check, HostTrust
from scrapy_history.rules.schedule.learning import extracted_hash, item_hash, short_hash
from scrapy_history.rules.terms import State
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store.recording.recorder import Fetch, Target
from scrapy_history.store.stored_pages import StoredResponse

# More than are on their way at once. A page that gives fewer items than before is never done with.
_MOST_WATCHED = 256


@dataclass(slots=True)
class Recheck:
    before: Check
    items: int = 0
    hashes: int = 0

    def add(self, schema: Schema, data: str, url: str) -> int | None:
        """What was extracted, once the page has given as many items as before."""
        reading = schema.read(codec.decode(data), url)
        self.items += 1
        self.hashes += item_hash(reading.key, reading.fingerprint)
        return extracted_hash(self.items, self.hashes, 0) if self.items == self.before.items else None


class LieWatch:
    """So that no 304 is believed for the rest of a run in which its host has been shown up.

    It binds this process alone. The store's verdict is the learner's, once the run is applied.
    """

    def __init__(self, session: Session, hosts: dict[str, HostTrust]) -> None:
        self._session = session
        self._hosts = hosts
        self._watched: OrderedDict[int, tuple[Visit, StoredResponse, Recheck]] = OrderedDict()
        self.declarations: dict[int, str] = {}  # of the schemas that the previous run read its items by

    def watch(self, visit: Visit, stored: StoredResponse, before: Check | None) -> None:
        """For a page that goes out without its validators."""
        if before is None or not before.schedulable or before.extracted is None:
            return
        if self._observe not in self._session.observers:
            self._session.observers.append(self._observe)
        self._watched[visit.fetch.visit] = visit, stored, Recheck(before)
        if len(self._watched) > _MOST_WATCHED:
            self._watched.popitem(last=False)

    def _observe(self, target: Target, fetch: Fetch, data: str, state: State) -> None:
        if state is State.FAILED or (watched := self._watched.get(fetch.visit)) is None:
            return
        visit, stored, recheck = watched
        fresh, schema, before = visit.to_store, target.schema, recheck.before
        if fresh is None or schema.to_json() != self.declarations.get(before.schema or 0):
            del self._watched[fetch.visit]
        elif (extracted := recheck.add(schema, data, fetch.page.url)) is not None:
            del self._watched[fetch.visit]
            extractor = short_hash(self._session.process.plan.extractor.encode())
            self._judge(
                host_of(stored.page.url),
                _full_fetch(stored, before.extracted, before.extractor, before.input),
                _full_fetch(fresh, extracted, extractor, fetch.input),
            )

    def _judge(self, host: str, before: FullFetch, after: FullFetch) -> None:
        found = full_answer(self._session.now(), before, after)
        if found.lying and after.callback_data is not None:
            trust = self._hosts[host]
            self._hosts[host] = replace(trust, validators=trust.validators + found)
            self._session.warn_once(
                f"lie {host}",
                f"History: a page of {host} changed while its validator didn't, so it is sent no more "
                "of them. Pages that rest on one of its 304s may be out of date until the next run.",
            )


def _full_fetch(
    response: StoredResponse, extracted: int | None, extractor: int, given: int | None
) -> FullFetch:
    etag, last_modified, _ = response.validators
    return FullFetch(etag, last_modified, response.sha256, extracted, extractor, given)
