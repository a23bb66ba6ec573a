"""Judging one dataset of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scrapy_history.rules.terms import Verdict
from scrapy_history.rules.times import describe_duration

# Shares mean little among fewer items than this, and so does a shortfall under FEW.
ENOUGH = 10
FEW = 3
FAILED_SHARE = 0.05
UNKEYED_SHARE = 0.1
USUALLY_FILLED = 0.8
RENUMBERED_SHARE = 0.9


@dataclass(frozen=True)
class Policy:
    """The settings that a run is judged by. They are stored with it, so a rebuild judges it alike."""

    remove_after: int | None = 2
    min_count_ratio: float = 0.8
    accept_low_after: int | None = None


@dataclass(frozen=True)
class Tally:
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
    filled: Mapping[str, int] = field(default_factory=dict)
    unreadable: Mapping[str, int] = field(default_factory=dict)
    types: Mapping[str, Sequence[str]] = field(default_factory=dict)
    better_keys: Sequence[str] = ()
    low: bool = False
    first: bool = False  # nothing that it covers was known before, so its new items are no news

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


@dataclass(frozen=True)
class Baseline:
    count: int = 0
    gone: int = 0
    earlier_count: int | None = None
    fill_rates: Mapping[str, float] = field(default_factory=dict)
    other_extractor: bool = False
    other_key: bool = False
    low_for: int = 0  # how long the job's runs had been low when this one started


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reasons: tuple[str, ...]
    low: bool = False


def judge(
    tally: Tally,
    baseline: Baseline,
    policy: Policy,
    declared_tracked: Sequence[str],
    problems: Sequence[str] = (),
    overrule: str | None = None,
) -> Judgement:
    if overrule == "reject":
        return Judgement(Verdict.REJECTED, ("you rejected it",))
    broken = why_broken(tally, baseline, declared_tracked)
    if broken and overrule != "accept":
        return Judgement(Verdict.HELD, (*broken, *problems))
    failures = list(problems)
    if tally.failed_pages >= FEW and tally.failed_pages > FAILED_SHARE * tally.pages:
        failures.append(f"{tally.failed_pages} of its {tally.pages} pages failed")
    low = [] if problems else _why_low(tally, baseline, policy)
    notes = []
    if overrule == "accept":
        notes = [f"you accepted it, although {reason}" for reason in (*broken, *low)]
        low = []
    elif low and policy.accept_low_after is not None and baseline.low_for >= policy.accept_low_after:
        notes = [f"its low count is taken as normal after {describe_duration(policy.accept_low_after)}"]
        low = []
    if failures or low:
        return Judgement(Verdict.PARTIAL, (*failures, *low, *notes), bool(low))
    return Judgement(Verdict.COMPLETE, tuple(notes))


def why_broken(tally: Tally, baseline: Baseline, declared_tracked: Sequence[str]) -> list[str]:
    if max(tally.items + tally.keyless, tally.items + tally.outvoted, baseline.count) < ENOUGH:
        return []
    reasons = []
    rates = tally.fill_rates()
    for name in declared_tracked if tally.extracted >= ENOUGH else ():
        usual, now = baseline.fill_rates.get(name, 0), rates.get(name, 0)
        if usual >= USUALLY_FILLED and now < usual / 2:
            reasons.append(
                f"the tracked field {name!r} is filled in {now:.0%} of the items, down from {usual:.0%}"
            )
    if tally.badly_keyed:
        reasons.append(
            f"its key doesn't tell items apart: {tally.conflicts} keys have conflicting values and "
            f"{tally.keyless} items have no key; {suggest_keys(tally.better_keys)}"
        )
    if baseline.other_key and baseline.count:
        reasons.append(
            "its key is declared differently than before; `rebuild` gives earlier runs the new key"
        )
    elif baseline.other_extractor and baseline.gone > baseline.count / 2:
        reasons.append(
            f"the extractor changed, and {baseline.gone} of the {baseline.count} known keys are gone"
        )
    return reasons


def suggest_keys(names: Sequence[str]) -> str:
    if not names:
        return "no single field would do as a key, so declare several"
    return f"fields that would do as a key: {', '.join(names)}"


def _why_low(tally: Tally, baseline: Baseline, policy: Policy) -> list[str]:
    if policy.remove_after is None or not policy.min_count_ratio or not baseline.count:
        return []
    if not tally.count:
        return [f"its count is low: it found no items, against {baseline.count} before"]
    usual = (baseline.count,) if baseline.earlier_count is None else (baseline.count, baseline.earlier_count)
    if all(tally.count < policy.min_count_ratio * n and n - tally.count >= FEW for n in usual):
        return [f"its count is low: {tally.count} items, against {baseline.count} before"]
    if baseline.count >= ENOUGH and baseline.gone > RENUMBERED_SHARE * baseline.count:
        return [f"its count of known keys is low: {baseline.gone} of {baseline.count} are gone"]
    return []
