"""Judging one dataset of one run."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from scrapy_history.rules.history.drops import FEW, LASTING_RUNS, Drop, Evidence, is_much
from scrapy_history.rules.terms import Verdict, Whereabouts
from scrapy_history.rules.times import DAY, describe_duration, describe_time

# Shares mean little among fewer items than this.
ENOUGH = 10
UNKEYED_SHARE = 0.1
USUALLY_FILLED = 0.8
RENUMBERED_SHARE = 0.9
OTHER_KEY = "its key is declared differently than before; `rebuild` gives earlier runs the new key"


@dataclass(frozen=True)
class RemovalPolicy:
    """The settings that a run is judged by. They are stored with it, so a rebuild judges it alike."""

    remove_after: int | None = 2
    min_count_ratio: float = 0.8
    accept_low_after: int | None = 3 * DAY
    confirm_removals: bool | None = None  # None: only those of a low run


@dataclass(frozen=True)
class Counts:
    """A snapshot in figures. Items are counted by distinct key, except the keyless."""

    items: int = 0
    seen: int = 0
    empty: int = 0
    unknown: int = 0  # observed or not
    missing: int = 0
    keyless: int = 0
    conflicts: int = 0
    outvoted: int = 0  # records that lost a conflict
    pages: int = 0
    failed_pages: int = 0
    doubted_pages: int = 0  # failed pages that `accept` would take for the real ones
    barred_pages: int = 0  # failed pages that are only links which robots.txt has always kept it from
    filled: Mapping[str, int] = field(default_factory=dict)
    unreadable: Mapping[str, int] = field(default_factory=dict)
    blank: Mapping[str, int] = field(default_factory=dict)  # filled with a file's "None" or the like
    types: Mapping[str, Sequence[str]] = field(default_factory=dict)
    nested: Sequence[str] = ()  # the fields that dotted names led into
    unmatched: Mapping[str, int] = field(default_factory=dict)  # items with members whose keys won't do
    unreached: int | None = 0  # known items that failures kept it from; None if it asked for only some
    unlinked: int = 0  # missing items that a probe has found on their pages
    low: bool = False
    drop: str | None = None
    first: bool = False  # nothing that it covers was known before, so its new items are no news

    @classmethod
    def from_json(cls, text: str | None) -> "Counts":
        figures = json.loads(text or "{}")
        figures.pop("better_keys", None)  # of format 1
        return cls(**figures | {"nested": tuple(figures.get("nested", ()))})

    @property
    def count(self) -> int:
        return self.seen + self.empty + self.unknown

    @property
    def extracted(self) -> int:
        return self.seen + self.empty

    @property
    def badly_keyed(self) -> bool:
        return max(self.conflicts, self.outvoted) + self.keyless > UNKEYED_SHARE * (self.items + self.keyless)

    @property
    def thorough(self) -> bool:
        """Whether an item that the run didn't see was surely not there."""
        return not (self.unknown or self.empty or self.keyless or self.failed_pages)

    def fill_rates(self) -> dict[str, float]:
        return {name: min(1.0, n / self.extracted) for name, n in self.filled.items() if self.extracted}

    def sure_fill_rates(self) -> dict[str, float]:
        """The fill rates that a later run is held to: blank values don't count."""
        return {
            name: rate - self.blank.get(name, 0) / self.extracted for name, rate in self.fill_rates().items()
        }


@dataclass(frozen=True)
class Baseline:
    count: int = 0
    gone: int = 0
    earlier_count: int | None = None
    fill_rates: Mapping[str, float] = field(default_factory=dict)
    other_extractor: bool = False
    other_key: bool = False
    rekeyed: int = 0  # its items that another extractor no longer finds on unchanged pages


@dataclass(frozen=True)
class LowStreak:
    """The job's runs that were low for no known reason, were this one among them."""

    since: int
    until: int
    runs: int


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reasons: tuple[str, ...]
    low: bool = False
    drop: Drop | None = None


def judge(
    counts: Counts,
    baseline: Baseline,
    policy: RemovalPolicy,
    is_tracked: Callable[[str], bool],
    problems: Sequence[str],
    overrule: str | None,
    evidence: Evidence,
    low_streak: LowStreak,
) -> Judgement:
    if overrule == "reject":
        return Judgement(Verdict.REJECTED, ("you rejected it",))
    broken = why_broken(counts, baseline, is_tracked)
    if broken and overrule != "accept":
        return Judgement(Verdict.HELD, (*broken, *problems))
    failures = [*problems, *_why_unreached(counts, baseline)]
    low = [] if problems else _why_low(counts, baseline, policy)
    notes, drop = [], None
    if overrule == "accept":
        notes, low = [f"you accepted it, although {reason}" for reason in (*broken, *low)], []
    elif low:
        may_ask = policy.confirm_removals is not False
        drop = evidence.explain(baseline.count, may_ask) if counts.items else Drop.EMPTY
        is_real, why = _weigh_drop(drop, evidence, low_streak, policy.accept_low_after)
        notes, low = ([f"{low[0]}{why}"], []) if is_real else ([], [f"{low[0]}{why}"])
    if failures or low:
        return Judgement(Verdict.PARTIAL, (*failures, *low, *notes), bool(low), drop)
    return Judgement(Verdict.COMPLETE, tuple(notes), False, drop)


def _why_unreached(counts: Counts, baseline: Baseline) -> list[str]:
    if not baseline.count or counts.unreached is None:
        return why_pages_failed(counts.failed_pages, counts.pages)
    if not is_much(unreached := min(counts.unreached, baseline.count), baseline.count):
        return []
    return [f"failed pages kept it from {unreached} of its {baseline.count} known items"]


def why_pages_failed(failed: int, pages: int) -> list[str]:
    """With no items to go by, each page stands for one."""
    return [f"{failed} of its {pages} pages failed"] if is_much(failed, pages) else []


def _weigh_drop(drop: Drop, evidence: Evidence, low_streak: LowStreak, wait: int | None) -> tuple[bool, str]:
    """Whether it is real, and the end of the sentence that says why."""
    asked = evidence.probed.total()
    if drop is Drop.EMPTY:
        return False, ""
    if drop is Drop.GONE:
        return True, ", but the drop is real, as the missing items' pages are gone"
    if drop is Drop.UNLINKED and not evidence.probed[Whereabouts.THERE]:
        return (
            False,
            ", and the missing items' list goes on, but its later pages are no longer linked or served",
        )
    if drop is Drop.UNLINKED:
        there = f"{evidence.probed[Whereabouts.THERE]} of the {asked} that were asked for"
        return False, f", and the missing items are on the site but no longer linked ({there})"
    if drop is Drop.UNANSWERED:
        return False, f", and the missing items' pages {'gave no answer' if asked else 'were not asked for'}"
    if wait is None:
        return False, ", and no page tells why"
    if low_streak.runs >= LASTING_RUNS and low_streak.until - low_streak.since >= wait:
        return (
            True,
            f", but that has lasted {low_streak.runs} runs and {describe_duration(wait)}, so it is real",
        )
    when = describe_time(low_streak.since + wait)
    return False, f"; if that lasts {LASTING_RUNS} runs and until {when}, it is taken as real"


def why_broken(counts: Counts, baseline: Baseline, is_tracked: Callable[[str], bool]) -> list[str]:
    all_rekeyed = baseline.rekeyed == baseline.count >= FEW and counts.items >= FEW
    if (
        max(counts.items + counts.keyless, counts.items + counts.outvoted, baseline.count) < ENOUGH
        and not all_rekeyed
    ):
        return []
    reasons = []
    rates = counts.fill_rates()
    for name in filter(is_tracked, baseline.fill_rates) if counts.extracted >= ENOUGH else ():
        usual, now = baseline.fill_rates[name], rates.get(name, 0)
        if usual >= USUALLY_FILLED and now < usual / 2:
            reasons.append(
                f"the tracked field {name!r} is filled in {now:.0%} of the items, down from {usual:.0%}"
            )
    if counts.badly_keyed:
        reasons.append(
            f"its key doesn't tell items apart: {counts.conflicts} keys have conflicting values and "
            f"{counts.keyless} items have no key"
        )
    if baseline.other_key and baseline.count:
        reasons.append(OTHER_KEY)
    elif baseline.other_extractor and (gone := baseline.gone + baseline.rekeyed) > baseline.count / 2:
        reasons.append(f"the extractor changed, and {gone} of the {baseline.count} known keys are gone")
    return reasons


def _why_low(counts: Counts, baseline: Baseline, policy: RemovalPolicy) -> list[str]:
    if policy.remove_after is None or not policy.min_count_ratio or not baseline.count:
        return []
    if not counts.count:
        return [f"its count is low: it found no items, against {baseline.count} before"]
    usual = (baseline.count,) if baseline.earlier_count is None else (baseline.count, baseline.earlier_count)
    if all(counts.count < policy.min_count_ratio * n and n - counts.count >= FEW for n in usual):
        unknown = f" ({counts.unknown} of them unknown)" if counts.unknown else ""
        return [f"its count is low: {counts.count} items{unknown}, against {baseline.count} before"]
    if baseline.count >= ENOUGH and baseline.gone > RENUMBERED_SHARE * baseline.count:
        return [f"its count of known keys is low: {baseline.gone} of {baseline.count} are gone"]
    return []
