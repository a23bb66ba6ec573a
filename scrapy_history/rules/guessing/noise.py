"""Telling the fields that vary by themselves from those that the site changes. In doubt it is the site."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from math import log
from statistics import median
from typing import Any, NamedTuple

from scrapy_history.rules.guessing import shapes
from scrapy_history.rules.guessing.guess import Path
from scrapy_history.rules.guessing.samples import Sample, Sampled
from scrapy_history.rules.history.drops import FEW
from scrapy_history.rules.times import DAY, HOUR, MINUTE
from scrapy_history.rules.values.normal_form import normal_json

Pair = tuple[Sampled, Sampled]
NEARLY_ALL = 0.9
_MOST_ZONE = 14 * HOUR
# How long after its fetch a page may get its time of scraping.
_DELAY = 10 * MINUTE
# Amounts whose ratios to their old values stray further than this from one another share no cause.
_SCATTER = 0.1
_MEDIA_RESULT = frozenset({"url", "path", "checksum", "status"})


class Noise(StrEnum):
    """The store keeps the values."""

    CLOCK = "clock"
    MEDIA = "media"
    LISTING = "listing"
    TOKEN = "token"
    ITSELF = "itself"
    ORDER = "order"

    @property
    def clause(self) -> str:
        return _CLAUSES[self]


_CLAUSES = {
    Noise.CLOCK: "it holds the time of scraping",
    Noise.MEDIA: "it only says whether the file was downloaded in that run",
    Noise.LISTING: "it is the address of the listing page on which the item happened to stand",
    Noise.TOKEN: "it holds a new id or token on every fetch",
    Noise.ITSELF: "it differs although the page is the same",
    Noise.ORDER: "its members come in another order although the page is the same",
}


class _Step(NamedTuple):
    """One item's values at a path, in two runs."""

    old: list[Any]
    new: list[Any]
    differs: bool
    pair: Pair

    @property
    def same_input(self) -> bool:
        return self.pair[0].input is not None and self.pair[0].input == self.pair[1].input


def evident_noise(sample: Sample) -> Iterator[tuple[Path, Noise]]:
    """What one run is enough to show."""
    fetched = [record for record in sample.records if record.at is not None]
    counts = Counter(path for record in fetched for path in record.leaves)
    for path, count in counts.items():
        if path[1:] == ("status",) and all((path[0], name) in counts for name in _MEDIA_RESULT):
            yield path, Noise.MEDIA
        elif _nearly_all((_is_now(sample, r, r.leaves[path][0]) for r in fetched if path in r.leaves), count):
            yield path, Noise.CLOCK


def _is_now(sample: Sample, record: Sampled, value: Any) -> bool:
    moment = shapes.moment_of(value, record.at)
    if moment is None or record.at is None or not moment % MINUTE:
        return False
    return -MINUTE <= moment - record.at <= _DELAY or abs(moment - sample.started_at) <= MINUTE


def _nearly_all(findings: Iterator[bool], count: int) -> bool:
    spare = count * (1 - NEARLY_ALL)
    for found in findings:
        spare -= not found
        if spare < 0:
            return False
    return count > 0


class Comparison:
    """The items that two runs share. A value that is empty on either side tells nothing."""

    def __init__(self, before: Sample, now: Sample, pairs: Sequence[Pair]) -> None:
        self._samples = before, now
        self._steps: dict[Path, list[_Step]] = defaultdict(list)
        for old, new in pairs:
            for path in old.leaves.keys() & new.leaves.keys():
                was, values = old.leaves[path], new.leaves[path]
                differs = was != values and normal_json(was) != normal_json(values)
                self._steps[path].append(_Step(was, values, differs, (old, new)))
        # A mapping's names may be data, and then each has a path of its own.
        filled = Counter(name for _, new in pairs for name in {path[0] for path in new.leaves})
        self._paths = [p for p, steps in sorted(self._steps.items()) if 2 * len(steps) >= filled[p[0]]]

    def noise(self) -> Iterator[tuple[Path, Noise]]:
        if self._samples[0].extractor == self._samples[1].extractor:
            yield from ((path, kind) for path in self._paths if (kind := self._kind(path)))
        else:
            # A deploy may change any field of every item once, but it takes a clock to keep time.
            yield from ((path, Noise.CLOCK) for path in self._paths if self._keeps_time(self._steps[path]))

    def holds_still(self, path: Path, kind: Noise) -> bool:
        """Whether what was taken for noise has kept most of its values, as a real field does."""
        if any(sample.backfilled for sample in self._samples):
            return False  # a replay has one clock, and no latency or server of its own
        steps = self._steps.get(path, [])
        if kind is Noise.ITSELF:
            return len(steps) >= FEW and _nearly_all((not step.differs for step in steps), len(steps))
        # A stored body has the token and the date that it had then, but a 304 vouches for its date.
        steps = [s for s in steps if not s.pair[1].replayed or (kind is Noise.CLOCK and s.pair[1].at)]
        if kind is Noise.CLOCK:
            return _nearly_all((not step.differs and self._is_past_day(step) for step in steps), len(steps))
        return kind is Noise.TOKEN and _nearly_all((not step.differs for step in steps), len(steps))

    def _is_past_day(self, step: _Step) -> bool:
        now = self._samples[1].started_at
        moment = shapes.moment_of(step.new[0], now)
        return moment is not None and not moment % DAY and moment < now - DAY - _MOST_ZONE

    def _kind(self, path: Path) -> Noise | None:
        steps = self._steps[path]
        changed = [step for step in steps if step.differs]
        if not changed:
            return None
        if any(step.same_input and _is_shuffled(step.pair, path) for step in changed):
            return Noise.ORDER
        if self._keeps_time(steps):
            return Noise.CLOCK
        if self._names_listings(steps):
            return Noise.LISTING
        if len(changed) >= NEARLY_ALL * len(steps) and _are_tokens(path, changed):
            return Noise.TOKEN
        same_page = [step for step in changed if step.same_input]
        is_most = len(same_page) >= FEW and 2 * len(same_page) > sum(step.same_input for step in steps)
        return Noise.ITSELF if is_most and not _move_together(same_page) else None

    def _keeps_time(self, steps: list[_Step]) -> bool:
        changed = [step for step in steps if step.differs]
        if not changed or len(changed) < NEARLY_ALL * len(steps):
            return False
        lags: list[int] = []
        precise, apart = False, True
        for side, sample in enumerate(self._samples):
            found = [shapes.moment_of((step.old, step.new)[side][0], sample.started_at) for step in changed]
            moments = [moment for moment in found if moment is not None]
            if len(moments) < len(found):
                return False
            are_days = not any(moment % DAY for moment in moments)
            if max(moments) - min(moments) > sample.duration + (DAY if are_days else _DELAY):
                return False
            lags.append(min(moments) - sample.started_at)
            precise |= any(moment % MINUTE for moment in moments)
            apart &= len(set(moments)) > 1
            if are_days and not -DAY - _MOST_ZONE < lags[-1] <= _MOST_ZONE:
                return False
        same_zone = abs(lags[0] - lags[1]) <= _DELAY and abs(lags[0]) <= _MOST_ZONE + _DELAY
        # An import's own time is rough. Far from it, only times that are a moment apart show a clock.
        is_near = max(map(abs, lags)) <= 2 * DAY
        return are_days or same_zone or (precise and len(changed) >= FEW and (is_near or apart))

    def _names_listings(self, steps: list[_Step]) -> bool:
        records = [step.pair[1] for step in steps]
        if 2 * len({record.page for record in records}) > len(records):
            return False
        return all(
            step.old == [step.pair[0].address] and step.new == [step.pair[1].address] for step in steps
        )


def _is_shuffled(pair: Pair, path: Path) -> bool:
    """By this part of the members alone, since another part may be a token."""
    lists = [record.values[path[0]] for record in pair]
    if not all(isinstance(members, list | tuple) for members in lists):
        return False
    old, new = (
        Counter(normal_json(Sampled({path[0]: member}, 0).leaves.get(path)) for member in members)
        for members in lists
    )
    return old == new


def _are_tokens(path: Path, changed: list[_Step]) -> bool:
    if all(shapes.is_uuid(str(step.new[0])) for step in changed):
        return True
    if len(changed) < FEW:
        return False
    return shapes.identifier_rank(path[-1]) is not None or _nearly_all(
        map(_only_in_tokens, changed), len(changed)
    )


def _only_in_tokens(step: _Step) -> bool:
    if any(shapes.amount_of(value) is not None or shapes.moment_of(value) for value in step.new):
        return False
    return Counter(map(shapes.without_tokens, step.old)) == Counter(map(shapes.without_tokens, step.new))


def _move_together(changed: list[_Step]) -> bool:
    """As prices do that the spider converts at the day's rate, and days that it counts down."""
    amounts = [(shapes.amount_of(step.old[0]), shapes.amount_of(step.new[0])) for step in changed]
    ratios = [log(new / old) for old, new in amounts if old and new and 1e-100 < new / old < 1e100]
    if 2 * len(ratios) < len(changed):
        return False
    if len({new - old for old, new in amounts if old is not None and new is not None}) == 1:
        return True
    usual = median(ratios)
    return median(abs(ratio - usual) for ratio in ratios) <= _SCATTER
