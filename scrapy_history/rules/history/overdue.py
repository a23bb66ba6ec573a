"""When a job has been silent for too long."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from scrapy_history.rules.schedule.scheduler import usual_gap
from scrapy_history.rules.times import DAY, HOUR

# An expected gap that says that the job has none.
UNSCHEDULED = 0
GAPS = 3
_LEAST_RUNS = 3
_LEAST_SILENCE = HOUR
_LEAST_SPAN = HOUR // 2
_PAUSES_REMEMBERED = 35 * DAY


class Crawl(NamedTuple):
    """`arguments` stands for the spider's arguments, less credentials. An open run ends at its last write."""

    run: int
    spider: str
    job: str | None
    scoped: bool
    arguments: Hashable
    started_at: int
    ended_at: int
    expected_gap: int | None
    retired: bool


def series_of(crawls: Iterable[Crawl]) -> list[list[Crawl]]:
    """Each job's runs, oldest first. A job goes on when its start requests change, or its arguments do."""
    series: list[list[Crawl]] = []
    by_job: dict[Hashable, list[Crawl]] = {}
    by_arguments: dict[Hashable, list[Crawl]] = {}
    for crawl in crawls:
        own = by_job.get((crawl.spider, crawl.job)) if crawl.job else None
        alike = by_arguments.get((crawl.spider, crawl.arguments))
        if own is None and alike and not (crawl.scoped and alike[-1].scoped):
            own = alike
        if own is None:
            series.append(own := [])
        own.append(crawl)
        by_job[crawl.spider, crawl.job] = by_arguments[crawl.spider, crawl.arguments] = own
    return list(_with_one_offs_joined(series))


def _with_one_offs_joined(series: list[list[Crawl]]) -> Iterator[list[Crawl]]:
    """A spider that has only ever run with other arguments, such as the date, is one job."""
    by_spider = defaultdict(list)
    for runs in series:
        by_spider[runs[0].spider].append(runs)
    for own in by_spider.values():
        few = [runs for runs in own if len(runs) < _LEAST_RUNS]
        regular = [runs for runs in own if len(runs) >= _LEAST_RUNS]
        yield from regular
        if any(not runs[-1].retired for runs in regular) or any(runs[-1].expected_gap for runs in few):
            yield from few
        elif few:
            yield sorted((run for runs in few for run in runs), key=lambda run: run.started_at)


def missed_gap(runs: Sequence[Crawl], now: int) -> int | None:
    """The job's usual gap, if it is overdue."""
    last = runs[-1]
    silence = now - last.ended_at
    if last.retired or last.expected_gap == UNSCHEDULED:
        return None
    if last.expected_gap is not None:
        return last.expected_gap if silence > GAPS * last.expected_gap else None
    starts = [run.started_at for run in runs]
    if (gap := _kept_gap([b - a for a, b in pairwise(starts)])) is None:
        return None
    # A pause that it has made twice, as over nights or weekends, is part of its schedule.
    pauses = sorted(b - a for a, b in pairwise(starts) if b > last.started_at - _PAUSES_REMEMBERED)
    recurring = 1.1 * pauses[-2] if len(pauses) > 1 else 0
    return gap if silence > max(GAPS * gap, recurring, _LEAST_SILENCE) else None


def _kept_gap(gaps: list[int]) -> int | None:
    """Trials by hand, in quick succession, are no schedule."""
    while len(gaps) >= _LEAST_RUNS - 1:
        gap = usual_gap(accumulate(gaps, initial=0))
        if sum(each for each in gaps if each <= 2 * gap) >= _LEAST_SPAN:
            return gap
        gaps = [each for each in gaps if each > 2 * gap]
    return None
