import math
from dataclasses import astuple, replace
from itertools import permutations

import pytest

from benchmarks.schedule_simulation import SITEMAPS, daily_runs, poisson_pages, simulate
from scrapy_history.errors import UsageError
from scrapy_history.rules.http.validator_trust import (
    FullFetch,
    ValidatorTrust,
    conditional_answer,
    full_answer,
)
from scrapy_history.rules.schedule.change_rate import HostRate
from scrapy_history.rules.schedule.feed_trust import FeedTrust, feed_check
from scrapy_history.rules.schedule.forecast import forecast
from scrapy_history.rules.schedule.policies import Events, Freshness, Multiplicative, Policy
from scrapy_history.rules.schedule.scheduler import (
    PageSchedule,
    Scheduler,
    parse_weight,
    usual_gap,
    within_budget,
)
from scrapy_history.rules.times import DAY, HOUR, MINUTE

T = 20_000 * DAY
HOST = HostRate(9, 93, T)
PAGE = PageSchedule(T, lastmod=T - 5 * DAY, in_step=False)
TRUSTED = FeedTrust(hits=95, bumps=95, expected=95, as_of=T)
NO_FEED = FeedTrust()


class Every(Policy):
    def __init__(self, days):
        self.days = days

    def interval_days(self, page):
        return self.days


def decide(policy, elapsed, page=PAGE, feed=NO_FEED, url="a", **options):
    return Scheduler(policy, run_gap=DAY).decide(url, page, HOST, feed, T + elapsed, **options)


def learn_daily(changes):
    page = PAGE
    for day, changed in enumerate(changes, 1):
        page = Scheduler(None).learn(page, HOST, T + day * DAY, changed=changed).page
    return page


def test_rates_are_learned_with_scheduling_off_and_nothing_is_skipped():
    decision = decide(None, 200 * DAY, learn_daily(day % 4 == 0 for day in range(200)))
    assert decision.page.rate == pytest.approx(-math.log(0.75), rel=0.1)
    assert decide(None, 0, pin=9 * DAY).due


def test_a_correction_teaches_nothing():
    learned = Scheduler(None).learn(PAGE, HOST, T + DAY, changed=None)
    assert learned == (replace(PAGE, checked_at=T + DAY), HostRate(), FeedTrust())


def test_multiplicative_halves_on_a_change_and_grows_otherwise():
    assert learn_daily([False, False, True]).backoff == 27 * HOUR


@pytest.mark.parametrize(("policy", "factor"), [(Freshness(), 2), (Events(), 4), (Multiplicative(), 4)])
def test_weight_shortens_the_interval(policy, factor):
    assert decide(policy, 0).interval == pytest.approx(factor * decide(policy, 0, weight=4).interval)


def test_floor_and_ceiling_bind_a_policy_but_not_a_pin():
    assert decide(Every(0), 0).interval == HOUR
    assert max(decide(Every(math.inf), 0, url=str(n)).interval for n in range(20)) == 14 * DAY
    assert not decide(Every(1), 20 * DAY, pin=40 * DAY).due


def test_mistakes_name_their_cause():
    with pytest.raises(UsageError, match="interval_days returned None"):
        decide(Every(None), 0)
    with pytest.raises(UsageError, match="HISTORY_MIN_INTERVAL"):
        Scheduler(None, floor=20 * DAY)
    with pytest.raises(UsageError, match="history_weight is 0"):
        parse_weight(0)


@pytest.mark.parametrize(("changed", "estimate"), [(5, "0.65"), (9, "1.95")])
def test_a_pinned_page_reports_changes_per_interval(changed, estimate):
    reason = decide(Freshness(), DAY, replace(PAGE, checks=10, changed_checks=changed), pin=DAY).reason
    assert reason.startswith("Due: it was checked 1d ago, and history_interval pins it to every 1d.")
    assert f"{estimate} changes an interval" in reason


def test_an_early_cron_run_does_not_skip_a_daily_page():
    assert decide(Freshness(), DAY - 5 * MINUTE, pin=DAY).due
    assert not decide(Freshness(), DAY + 5 * MINUTE, pin=2 * DAY).due
    assert usual_gap([0, DAY, 2 * DAY, 2 * DAY + HOUR, 5 * DAY, 6 * DAY]) == DAY


def test_pages_fetched_together_fall_due_apart():
    due = [decide(Every(10), 4 * DAY + 12 * HOUR, PageSchedule(T), url=str(n)).due for n in range(400)]
    assert 160 < sum(due) < 240


def test_the_budget_goes_to_the_ceiling_then_flags_then_lateness():
    decisions = {
        "not due": decide(Every(9), DAY),
        "late": decide(Every(2), 3 * DAY),
        "very late": decide(Every(1), 9 * DAY),
        "flagged": decide(Every(9), DAY, lastmod=T + HOUR),
        "past the ceiling": decide(Every(14), 15 * DAY),
    }
    assert within_budget(decisions.items(), 3) == ["past the ceiling", "flagged", "very late"]
    assert "not due" not in within_budget(decisions.items(), 9)


def test_only_earned_trust_stretches_and_only_for_pages_that_the_feed_lists():
    plain = decide(Freshness(), DAY).interval
    assert decide(Freshness(), DAY, lastmod=PAGE.lastmod).interval == plain
    assert decide(Freshness(), DAY, feed=TRUSTED).interval == plain
    stretched = decide(Freshness(), DAY, feed=TRUSTED, lastmod=PAGE.lastmod)
    assert stretched.interval > 4 * plain and stretched.ceiling == 30 * DAY


def test_a_future_lastmod_flags_nothing():
    assert not decide(Every(9), DAY, feed=TRUSTED, lastmod=T + 365 * DAY).due


def test_a_feed_loses_trust_and_earns_it_back():
    feed = sum([feed_check(flagged=True, changed=False, chance=0.1, now=T)] * 30, NO_FEED)
    assert (NO_FEED.label, feed.label) == ("none", "ignored")
    assert not decide(Every(9), DAY, feed=feed, lastmod=T + HOUR).due
    for day in range(30):
        for flagged in (True, False):
            feed += feed_check(flagged=flagged, changed=flagged, chance=0.5, now=T + day * DAY)
    assert feed.label == "trusted"


def test_an_honest_sitemap_catches_what_a_sweep_does_for_less():
    changes, runs = poisson_pages(100, days=60), daily_runs(days=60)
    sweep = simulate(changes, runs, Scheduler(None))
    led = simulate(changes, runs, Scheduler(Freshness()), sitemap=SITEMAPS["honest"])
    assert sweep.requests == 6100 and led.requests < 0.2 * sweep.requests
    assert (led.caught, led.freshness) == (sweep.caught, sweep.freshness)


def test_the_forecast_weighs_savings_against_staleness():
    result = forecast(Scheduler(Every(2), run_gap=DAY), [("a", PAGE, HOST, 1000)])
    assert astuple(result) == pytest.approx((1, 0.5, 500, 0.9516, 0.9063), abs=1e-4)
    assert forecast(Scheduler(Every(2)), [("a", PAGE, HOST, 1000)]) is None


OLD = FullFetch("v1", "Monday", "body", "record", "extractor", "data")
LIE = replace(OLD, body="other", record="other")
HONEST = replace(LIE, etag="v2")


@pytest.mark.parametrize(
    "parts",
    [
        [HostRate(1, 2, T), HostRate(0, 5, T + 9 * DAY), HostRate(3, 1, T + DAY), HostRate()],
        [TRUSTED, FeedTrust(1, 2, 3, 4, T + 9 * DAY), NO_FEED],
        [
            conditional_answer(T, not_modified=True),
            conditional_answer(T + DAY, not_modified=False, same_record=True),
            full_answer(T + 9 * DAY, OLD, LIE),
            full_answer(T + 2 * DAY, OLD, HONEST),
        ],
    ],
)
def test_increments_add_up_alike_in_any_order(parts):
    sums = [astuple(sum(order[1:], order[0])) for order in permutations(parts)]
    assert all(total == pytest.approx(sums[0], rel=1e-12) for total in sums)


def tries(days, **answer):
    answers = [conditional_answer(T + day * DAY, **answer) for day in range(days) for _ in range(10)]
    return sum(answers, ValidatorTrust())


def test_validators_are_labelled_by_what_they_save():
    assert tries(1, not_modified=True).label == "working"
    assert [tries(days, not_modified=False).label for days in (0, 7, 8)] == ["unknown", "unknown", "useless"]
    assert [tries(days, not_modified=False, same_record=True).label for days in (1, 2)] == [
        "unknown",
        "useless",
    ]


@pytest.mark.parametrize("part", ["body", "record", "extractor", "callback_data", "etag"])
def test_a_lie_needs_every_condition(part):
    assert full_answer(T, OLD, LIE).label == "lying"
    excuse = getattr(OLD, part) if part in ("body", "record") else "new"
    assert not full_answer(T, OLD, replace(LIE, **{part: excuse})).lying


def test_a_liar_is_refetched_and_earns_trust_back_by_honest_changes():
    trust = tries(3, not_modified=True) + full_answer(T + 3 * DAY, OLD, LIE)
    assert trust.doubts(fetched_in_full_at=T, checked_at=T + DAY)
    assert not trust.doubts(fetched_in_full_at=T, checked_at=T)
    labels = []
    for day in range(4, 18):
        trust += full_answer(T + day * DAY, OLD, HONEST)
        labels.append(trust.label)
    assert labels == ["lying"] * 13 + ["working"]
