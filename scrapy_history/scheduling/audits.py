"""A run's audits. One adds no request: it leaves the validators off a request that would be made anyway."""

from collections import Counter, defaultdict
from collections.abc import Container

from scrapy_history.recording.session import Session
from scrapy_history.rules.http.audits import AUDIT_AFTER, HostSurvey, Unsurveyed, share_out
from scrapy_history.rules.http.validator_trust import ValidatorTrust
from scrapy_history.rules.schedule.known_page import HostTrust, KnownPage
from scrapy_history.store import audit_rows
from scrapy_history.store.host_rows import add_trust, load_trust
from scrapy_history.store.recording import earlier_crawls
from scrapy_history.store.stored_pages import StoredResponse


class Audits:
    """The run's first process chooses for all, so that workers and resumed crawls keep to one cap."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._chosen: set[bytes] = set()
        self._spare: Counter[str] = Counter()
        self._surveyed_run = self._surveyed_at = 0
        self._unsurveyed = Unsurveyed(0)

    def open(self, previous_run: int, not_due: Container[int]) -> None:
        """It reads and writes the store, so call it in a thread."""
        db = self._session.store.db
        self._unsurveyed = Unsurveyed(self._session.process.run)
        with db.read() as tx:
            pages = audit_rows.chosen_pages(tx, self._session.process.run)
            self._surveyed_run, self._surveyed_at = previous_run, audit_rows.started_at(tx, previous_run)
        if pages is None:
            pages = self._choose(*self._survey(previous_run, not_due))
        with db.read() as tx:
            self._chosen = set(earlier_crawls.identities(tx, set(pages)).values())

    def _survey(
        self, run: int, not_due: Container[int]
    ) -> tuple[dict[str, HostSurvey], dict[str, HostTrust]]:
        db = self._session.store.db
        with db.read() as tx:
            before = earlier_crawls.previous_run(tx, run).run
            outdated = set() if before is None else audit_rows.outdated_by_other_pages(tx, run, before)
        surveys: dict[str, HostSurvey] = defaultdict(HostSurvey)
        hosts: dict[str, HostTrust] = {}
        for chunk in audit_rows.candidates(db, run):
            with db.read() as tx:
                hosts |= load_trust(tx, {host for host, *_ in chunk if host not in hosts})
            for host, url_hash, listed, page in chunk:
                newer = listed is not None and listed > page.fetched_at and hosts[host].feed.follows
                if newer or page.id in outdated:
                    page = page._replace(disputed=True)
                surveys[host].add(page, requested=url_hash not in not_due, address=url_hash)
        return surveys, hosts

    def _choose(self, surveys: dict[str, HostSurvey], hosts: dict[str, HostTrust]) -> list[int]:
        run, now = self._session.process.run, self._session.now()
        trusts = {host: trust.validators for host, trust in hosts.items()}
        # A liar's pages are all fetched in full anyway.
        chosen = share_out(
            {host: each.wish(trusts[host], now) for host, each in surveys.items() if not trusts[host].lying}
        )
        increments = {
            host: HostTrust(validators=ValidatorTrust.survey(now, each.suspicion, has_turn=host in chosen))
            for host, each in surveys.items()
            if host in chosen or each.suspicion != trusts[host].suspicion
        }
        with self._session.store.db.write() as tx:
            if (pages := audit_rows.chosen_pages(tx, run)) is None:
                pages = [page for of_host in chosen.values() for page in of_host]
                audit_rows.keep_chosen_pages(tx, run, pages)
                add_trust(tx, increments)
        return pages

    def pass_on(self, page: KnownPage) -> None:
        """It turns out not to be due, so another of its host's pages may take its place."""
        if page.identity in self._chosen:
            self._chosen.discard(page.identity)
            self._spare[page.copy_host] += 1

    def may_take(self, identity: bytes, stored: StoredResponse) -> bool:
        return identity in self._chosen or stored.checked_at < self._surveyed_at

    def take_unsurveyed(self, stored: StoredResponse, page: KnownPage | None, trust: ValidatorTrust) -> bool:
        """For a page that the previous run didn't request, and that so had no chance to be chosen."""
        if stored.checked_at >= self._surveyed_at or (page and page.last_run == self._surveyed_run):
            return False
        return self._unsurveyed.takes(stored.fetched_at, trust, self._session.now())

    def take(self, identity: bytes, host: str, fetched_at: int, *, scheduled: bool) -> bool:
        if identity in self._chosen:
            return True
        if scheduled and self._spare[host] > 0 and self._session.now() - fetched_at >= AUDIT_AFTER:
            self._spare[host] -= 1
            return True
        return False
