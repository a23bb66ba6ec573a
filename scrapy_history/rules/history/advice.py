"""What a run's figures give cause to say: warnings about this run, and advice that holds for a while."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

from scrapy_history.rules.guessing.guesswork import Remark
from scrapy_history.rules.history.cures import Trouble, command
from scrapy_history.rules.history.drops import FEW
from scrapy_history.rules.history.verdicts import ENOUGH, Counts, RemovalPolicy
from scrapy_history.rules.terms import Verdict
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.lacking import name_lacking
from scrapy_history.rules.values.nesting import STRAYS, lies_in

SLIDE_SHARE = 0.8
SPIKE_SHARE = 0.3
SPIKE_FACTOR = 3
FIRST_SPIKE_SHARE = 0.5
RESTLESS_SHARE = 0.8
RESTLESS_RUNS = 3
REAPPEARED_SHARE = 0.05


@dataclass(frozen=True)
class Churn:
    """Of the items that a run `compared` with an open version, how many `differed`, corrections included."""

    compared: int = 0
    differed: int = 0
    removed: int = 0
    reappeared: int = 0

    @property
    def share(self) -> float:
        return self.differed / self.compared if self.compared else 0.0


@dataclass(frozen=True)
class Situation:
    """A settled snapshot among the earlier ones of its job. `dataset` is named if its run has several."""

    run: int
    verdict: str
    counts: Counts
    schema: Schema
    reasons: Sequence[str] = ()
    dataset: str | None = None
    spider: str | None = None  # none for an import
    policy: RemovalPolicy = field(default_factory=RemovalPolicy)
    churn: Churn = Churn()
    earlier: Sequence[Churn] = ()  # latest first
    deploy: bool = False
    weeks_peak: int = 0
    earlier_types: Mapping[str, Sequence[str]] = field(default_factory=dict)
    remarks: Sequence[Remark] = ()
    changing_fields: Sequence[Mapping[str, float]] = ()  # each field's share of changes, in the latest runs
    unstable: Sequence[str] = ()
    columns: Sequence[str] | None = None  # of an imported table
    lacking: Sequence[str] = ()  # the fields that earlier runs knew, and those columns don't include

    def command(self, verb: str, *options: str) -> str:
        return f"`{command(verb, self.run, *options, dataset=self.dataset)}`"

    def pages(self, figure: str) -> str:
        return f"{self.command('runs', '--pages', figure)} lists the pages."


def count_of(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def warnings_for(s: Situation) -> list[str]:
    if s.verdict == Verdict.REJECTED:
        return []
    rules = (_verdict, _slide, _spike, _types, _new_key, _lacking, _pages_and_items, _unreadable, _unmatched)
    return [warning for rule in rules for warning in rule(s)]


def advice_for(s: Situation) -> list[str]:
    if s.verdict == Verdict.REJECTED:
        return []
    return [advice for rule in (_guesses, _restless, _unstable, _reappearances) for advice in rule(s)]


def may_be_restless(churns: Sequence[Churn]) -> bool:
    """Whether the latest runs, latest first, changed so much that their fields are worth a look."""
    latest = churns[:RESTLESS_RUNS]
    enough = len(latest) == RESTLESS_RUNS and sum(churn.compared for churn in latest) >= ENOUGH
    return enough and all(churn.share >= RESTLESS_SHARE for churn in latest)


def _verdict(s: Situation) -> Iterator[str]:
    why, cure = "; ".join(s.reasons), Trouble(s.run, s.verdict, s.counts, s.reasons, s.spider, s.dataset).cure
    if s.verdict == Verdict.HELD:
        yield f"Run {s.run} is held, so nothing of it is applied: {why}. {cure()}"
    elif s.verdict == Verdict.PARTIAL:
        way = f" {cure()}" if s.counts.low or s.counts.doubted_pages else ""
        yield f"Run {s.run} is partial, so it removes nothing: {why}.{way}"


def _slide(s: Situation) -> Iterator[str]:
    checked = s.verdict == Verdict.COMPLETE and s.policy.remove_after is not None and s.policy.min_count_ratio
    if checked and s.counts.count < SLIDE_SHARE * s.weeks_peak and s.weeks_peak - s.counts.count >= FEW:
        yield (
            f"The count is on a slow slide: {s.counts.count} items, against the week's peak of "
            f"{s.weeks_peak}. Check that the spider still finds everything. {s.pages('missing')}"
        )


def _spike(s: Situation) -> Iterator[str]:
    shares = [churn.share for churn in s.earlier if churn.compared]
    least = max(SPIKE_SHARE, min(0.9, SPIKE_FACTOR * median(shares))) if shares else FIRST_SPIKE_SHARE
    if s.churn.compared < ENOUGH or s.churn.share < least or (shares and median(shares) > s.churn.share / 2):
        return
    usual = f", against {median(shares):.0%} usually" if shares else ""
    cause = (
        "A deploy came with it, so the spider may be the cause; "
        f"`{command('backfill', s.spider or 'SPIDER')}` tells it from the site."
        if s.deploy
        else "No deploy came with it, so the site changed its data or its layout."
    )
    yield f"A spike in changes: {s.churn.share:.0%} of the known items have other values{usual}. {cause}"


def _types(s: Situation) -> Iterator[str]:
    for name, kinds in s.counts.types.items():
        before, now = _families(s.earlier_types.get(name, ())), _families(kinds)
        if name in s.counts.nested:
            now -= {"list", "mapping"}  # members may come as either
        if s.schema.is_tracked(name) and before and now - before:
            yield (
                f"The tracked field {name!r} changed its type from {' or '.join(sorted(before))} to "
                f"{' or '.join(sorted(now - before))}. Use a new name for it, so that its history compares "
                "like with like."
            )


def _families(kinds: Sequence[str]) -> set[str]:
    return {"number" if kind == "integer" else kind for kind in kinds}


def _new_key(s: Situation) -> Iterator[str]:
    return (remark.text for remark in s.remarks if remark.is_warning)


def _lacking(s: Situation) -> Iterator[str]:
    if s.spider is not None or not s.counts.extracted:
        return
    has = list(s.counts.filled)
    if s.columns is not None:
        has = [*s.columns, *(n for n in s.schema.declared_tracked if lies_in(n, s.columns))]
    declared = [n for n in s.schema.declared_tracked if s.columns or s.schema.fields[n].is_expected]
    if names := [n for n in sorted({*declared, *s.lacking}) if n not in has and s.schema.is_tracked(n)]:
        lacking = name_lacking(names, [name for name in has if name not in s.schema.fields])
        if s.columns is None:
            yield f"No record of the file has a value for {lacking}, so that counts as empty."
        else:
            yield f"All or part of the file has no column for {lacking}: there, the last known values stand."


def _guesses(s: Situation) -> Iterator[str]:
    return (remark.text for remark in s.remarks if not remark.is_warning)


def _pages_and_items(s: Situation) -> Iterator[str]:
    counts = s.counts
    if counts.failed_pages > counts.barred_pages or (
        counts.failed_pages and (counts.unknown or counts.first)
    ):
        failed = count_of(counts.failed_pages, "page")
        yield f"{failed} failed, and the items behind them are unknown. {s.pages('failed')}"
    if counts.empty:
        errors = count_of(counts.empty, "extraction error")
        yield f"{errors}: every tracked field is empty, so no version opens. {s.pages('empty')}"
    if counts.keyless:
        yield f"{count_of(counts.keyless, 'keyless item')} got no history. {s.pages('keyless')}"
    if counts.conflicts:
        conflicts = count_of(counts.conflicts, "conflict")
        yield f"{conflicts}: one key came with differing values. {s.pages('conflicts')}"
    if counts.conflicts and s.spider is None:
        yield (
            "Of a key's records in one file, the later wins. If `-o` appended to the file, it holds several "
            "crawls: to keep the earlier values too, split it, or name a column of times with --time-field."
        )


def _unreadable(s: Situation) -> Iterator[str]:
    for name, count in sorted(s.counts.unreadable.items()):
        yield (
            f"The field {name!r} has {count_of(count, 'unreadable value')}, compared as text because its "
            f"normaliser failed. {s.pages(f'unreadable:{name}')}"
        )


def _unmatched(s: Situation) -> Iterator[str]:
    for name, count in s.counts.unmatched.items():
        if name.endswith(STRAYS):
            trouble = (
                f"{name.removesuffix(STRAYS)!r} holds something with none of its declared fields, so a "
                "change there may go untold. Have the spider give those fields, if only as None."
            )
        else:
            trouble = (
                f"members of {name!r} lack their key or share one. All are kept, but a change may be told of "
                "the wrong one. Mend the selector, or declare a key of more parts."
            )
        yield f"In {count_of(count, 'item')}, {trouble} {s.pages(f'unmatched:{name}')}"


def _restless(s: Situation) -> Iterator[str]:
    for name in sorted(s.changing_fields[0]) if s.changing_fields else ():
        if all(shares.get(name, 0) >= RESTLESS_SHARE for shares in s.changing_fields):
            yield (
                f"The tracked field {name!r} changes on nearly every visit. If it is a counter, a time or a "
                f"token, declare it overwritten or ignored, and run `{command('rebuild')}`."
            )


def _unstable(s: Situation) -> Iterator[str]:
    for name in s.unstable:
        yield (
            f"The normaliser of {name!r} is unstable: it gave two results for one value, which makes false "
            "changes. Make it depend on the value alone, and not on the clock or on chance."
        )


def _reappearances(s: Situation) -> Iterator[str]:
    count, removed = s.churn.reappeared, sum(churn.removed for churn in s.earlier)
    if count >= FEW and (count >= REAPPEARED_SHARE * s.counts.seen or count >= removed / 2 > 0):
        yield (
            f"{count} removed items reappeared. If they were never gone, raise HISTORY_REMOVE_AFTER, or "
            f"crawl the listings in a stable order. {s.pages('reappeared')}"
        )
