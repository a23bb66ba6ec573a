"""Whether a host's ETag and Last-Modified headers can be believed, and whether they save anything."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from scrapy_history.rules.schedule.change_rate import fade_to_later
from scrapy_history.rules.times import DAY, HOUR

ValidatorLabel = Literal["unknown", "working", "useless", "lying"]


class Suspicion(IntEnum):
    """What a host's validators look like. The store keeps the numbers."""

    NONE = 0
    SHARED = 1
    UNDATED = 2


_HALF_LIFE = 14 * DAY
_ENOUGH_TRIES = 10
_PROBATION = 14 * DAY
_HONEST_CHANGES_PER_LIE = 10
_SUSPICIONS = {
    Suspicion.SHARED: "Most of its pages have one and the same validator, so it is audited more often.",
    Suspicion.UNDATED: "It gives pages a date that can't be true, so those are fetched in full.",
}
_CONTRADICTED = (
    "A page and what its listing passed on changed while its validator didn't, so it is audited more often."
)


@dataclass(frozen=True, slots=True)
class ValidatorTrust:
    """A host's counters. Increments add with `+`, in any order. Floats fade; a time of 0 is never."""

    conditional: int = 0
    not_modified: int = 0
    wasted: int = 0  # conditional requests that a 200 answered with the same record
    recent_not_modified: float = 0.0
    recent_wasted: float = 0.0
    lies: float = 0.0  # the record changed and the validator didn't
    honest_changes: float = 0.0  # both changed
    first_try_at: int = 0
    last_try_at: int = 0
    last_lie_at: int = 0
    last_honest_at: int = 0
    audits: int = 0  # answers to requests without validators, compared with the page as it was
    last_audit_at: int = 0
    last_turn_at: int = 0  # when a run last chose some of its pages to audit
    last_contradiction_at: int = 0  # a lie, but that the callback's input had changed too
    surveyed_at: int = 0
    suspicion: Suspicion = Suspicion.NONE  # as of then

    @classmethod
    def survey(cls, now: int, suspicion: Suspicion, *, has_turn: bool) -> "ValidatorTrust":
        """The increment for what a run makes of the host's pages as it opens."""
        return cls(last_turn_at=now * has_turn, surveyed_at=now, suspicion=suspicion)

    def __add__(self, other: "ValidatorTrust") -> "ValidatorTrust":
        _, mine, theirs = fade_to_later(self._as_of, other._as_of, _HALF_LIFE)
        return ValidatorTrust(
            self.conditional + other.conditional,
            self.not_modified + other.not_modified,
            self.wasted + other.wasted,
            mine * self.recent_not_modified + theirs * other.recent_not_modified,
            mine * self.recent_wasted + theirs * other.recent_wasted,
            mine * self.lies + theirs * other.lies,
            mine * self.honest_changes + theirs * other.honest_changes,
            min(filter(None, (self.first_try_at, other.first_try_at)), default=0),
            max(self.last_try_at, other.last_try_at),
            max(self.last_lie_at, other.last_lie_at),
            max(self.last_honest_at, other.last_honest_at),
            self.audits + other.audits,
            max(self.last_audit_at, other.last_audit_at),
            max(self.last_turn_at, other.last_turn_at),
            max(self.last_contradiction_at, other.last_contradiction_at),
            *max((self.surveyed_at, self.suspicion), (other.surveyed_at, other.suspicion)),
        )

    @property
    def _as_of(self) -> int:
        return max(self.last_try_at, self.last_lie_at, self.last_honest_at)

    @property
    def lying(self) -> bool:
        """Time alone forgives nothing: it takes real changes that the validators owned up to."""
        return bool(self.last_lie_at) and not (
            self.last_honest_at - self.last_lie_at >= _PROBATION
            and self.honest_changes >= _HONEST_CHANGES_PER_LIE * self.lies
        )

    def was_contradicted(self, now: int) -> bool:
        return bool(self.last_contradiction_at) and now - self.last_contradiction_at < _PROBATION

    @property
    def grounds_for_suspicion(self) -> str | None:
        if self.lying:
            return None
        lately = self.was_contradicted(max(self._as_of, self.last_audit_at))
        return _CONTRADICTED if lately else _SUSPICIONS.get(self.suspicion)

    @property
    def _never_matches(self) -> bool:
        # Half a day short of a week, so that cron's jitter doesn't decide.
        a_week = self.last_try_at - self.first_try_at >= 6 * DAY + 12 * HOUR
        return a_week and self.conditional >= _ENOUGH_TRIES and not self.not_modified

    @property
    def _mostly_wasted(self) -> bool:
        # One deploy renews every validator, so one run's worth proves nothing.
        lasting = self.last_try_at - self.first_try_at >= 12 * HOUR
        return lasting and self.wasted >= _ENOUGH_TRIES and self.recent_wasted > 4 * self.recent_not_modified

    @property
    def label(self) -> ValidatorLabel:
        if self.lying:
            return "lying"
        if self._never_matches or self._mostly_wasted:
            return "useless"
        return "working" if self.not_modified else "unknown"

    def reason(self, conditional: int, not_modified: int) -> str:
        """Why it has its label, in terms of all the host's traffic.

        Its own counters are of fewer requests, since only whole pages of applied runs are evidence.
        """
        if self.lying:
            stale = " Its 304s aren't counted as savings." if not_modified else ""
            return (
                "A page changed while its validator didn't, so none are sent and pages are fetched in full, "
                f"until the validators have followed real changes for two weeks.{stale}"
            )
        if not conditional:
            return "No conditional request has been answered yet."
        answered = f"{not_modified:,} of {conditional:,} conditional requests got a 304"
        if self.label == "useless":
            why = "unchanged pages mostly come in full" if self._mostly_wasted else "none counts as evidence"
            return (
                f"{answered}{f', but {why}' if not_modified else ''}. "
                "Validators are still sent, but fingerprints do the work."
            )
        if self.label == "unknown" and not_modified:
            return (
                f"{answered}, but none counts as evidence yet. That takes a run that is settled and not held."
            )
        return f"{answered}."

    def doubts(self, *, fetched_in_full_at: int, checked_at: int) -> bool:
        """Whether a page must be fetched again, due or not, because only a liar's 304 vouches for it."""
        return self.lying and checked_at > fetched_in_full_at


def conditional_answer(now: int, *, not_modified: bool, same_record: bool = False) -> ValidatorTrust:
    """The increment for a 304 or a 200 in answer to our validators."""
    wasted = same_record and not not_modified
    return ValidatorTrust(
        conditional=1,
        not_modified=int(not_modified),
        wasted=int(wasted),
        recent_not_modified=float(not_modified),
        recent_wasted=float(wasted),
        first_try_at=now,
        last_try_at=now,
    )


def audit_answer(now: int) -> ValidatorTrust:
    """The increment for a 200 that could have shown a lie, as no validators were sent."""
    return ValidatorTrust(audits=1, last_audit_at=now)


@dataclass(frozen=True, slots=True)
class FullFetch:
    """A page as one 200 gave it. The parts are only compared, so hashes will do."""

    etag: object
    last_modified: object
    body: object
    record: object
    extractor: object
    callback_data: object


def full_answer(now: int, before: FullFetch, after: FullFetch) -> ValidatorTrust:
    """The increment for any 200 for a known page, whether or not validators were sent."""
    if before.extractor != after.extractor or before.body == after.body or before.record == after.record:
        return ValidatorTrust()
    # A server that is sent both validators goes by the ETag alone (RFC 9110, 13.1.3).
    old, new = (before.etag, after.etag) if before.etag else (before.last_modified, after.last_modified)
    if not old or not new:
        return ValidatorTrust()
    if before.callback_data != after.callback_data:
        # The body may differ in noise alone, and the record by what the listing passed on.
        return ValidatorTrust(last_contradiction_at=now * (old == new))
    if old == new:
        return ValidatorTrust(lies=1.0, last_lie_at=now)
    return ValidatorTrust(honest_changes=1.0, last_honest_at=now)
