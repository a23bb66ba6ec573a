"""HISTORY_FRESHNESS and bursts, on pages whose times of change are known."""

import random
from dataclasses import replace
from itertools import accumulate
from statistics import fmean

import pytest

from benchmarks.schedule_simulation import (
    START,
    daily_runs,
    poisson_pages,
    round_robin_requests,
    simulate,
    with_mass_edit,
)
from scrapy_history.rules.schedule.bursts import Bursts, Surprise
from scrapy_history.rules.schedule.change_rate import HostRate
from scrapy_history.rules.schedule.feed_trust import FeedTrust
from scrapy_history.rules.schedule.fetch_reasons import Why
from scrapy_history.rules.schedule.policies import Events, Freshness
from scrapy_history.rules.schedule.scheduler import PageSchedule, Scheduler
from scrapy_history.rules.schedule.target import estimate
from scrapy_history.rules.times import DAY, HOUR

SCHEDULER = Scheduler(Freshness(), ceiling=30 * DAY)
QUIET = poisson_pages(150, days=40, daily=0.002)
GAPS = {
    "hourly": [HOUR] * 60,
    "daily": [DAY] * 60,
    "weekly": [7 * DAY] * 40,
    "irregular": random.Random(0).choices([2 * HOUR, DAY, DAY, 5 * DAY], k=60),
}


@pytest.mark.parametrize(
    ("gaps", "target"), [("hourly", 0.995), ("daily", 0.9), ("weekly", 0.98), ("irregular", 0.98)]
)
def test_the_target_is_reached_and_the_estimate_is_true(gaps, target):
    runs = list(accumulate(GAPS[gaps], initial=START))
    changes = poisson_pages(150, days=(runs[-1] - START) // DAY + 1)
    outcome = simulate(changes, runs, SCHEDULER, target=target)
    right, margin = fmean(outcome.right), (1 - target) / 2
    assert right == pytest.approx(target, abs=margin)
    assert fmean(each.share for each in outcome.estimates) == pytest.approx(right, abs=margin)
    assert outcome.requests < round_robin_requests(changes, runs, outcome.freshness)
    assert not [each for each in outcome.estimates if each.shortfall]


def test_every_run_checks_enough_of_a_quiet_site_to_notice_a_burst():
    outcome = simulate({page: [] for page in QUIET}, daily_runs(days=30), SCHEDULER, target=0.98)
    assert min(map(len, outcome.fetched)) >= len(QUIET) // 30 - 1
    assert sum(map(len, outcome.fetched[15:])) < 1.5 * 16 * len(QUIET) / 30


def test_a_share_far_under_the_target_is_never_passed_over():
    page = PageSchedule(START, in_step=False)
    rested = Scheduler(Freshness(99)).decide("a", page, HostRate(90, 900), FeedTrust(), START + DAY)
    assert estimate(0.98, SCHEDULER, [(rested, Why.NOT_DUE)], 0, budgeted=False).shortfall == "unforeseen"
    assert estimate(0.9, SCHEDULER, [(rested, Why.NOT_DUE)], 0, budgeted=False).shortfall is None
    assert estimate(0.98, SCHEDULER, [None], 0, budgeted=False) == (0, "lie")


def test_asking_for_all_checks_all():
    outcome = simulate(QUIET, daily_runs(days=3), SCHEDULER, target=1)
    assert (outcome.requests, outcome.right) == (4 * len(QUIET), [1] * 4)


def test_a_floor_that_puts_the_target_out_of_reach_is_named():
    outcome = simulate(
        poisson_pages(50, days=5), daily_runs(days=5), replace(SCHEDULER, floor=9 * DAY), target=0.98
    )
    assert outcome.estimates[-1].shortfall == "floor"


@pytest.mark.parametrize("target", [None, 0.98])
def test_a_mass_edit_is_one_burst_and_the_next_run_mends_it(target):
    outcome = simulate(with_mass_edit(QUIET, 24.5), daily_runs(days=34), SCHEDULER, target=target)
    [run] = outcome.bursts
    assert 25 <= run <= 28
    assert outcome.right[run] < 0.5 and outcome.right[run + 1] > 0.98
    assert len(outcome.fetched[run + 3]) < len(QUIET) / 2
    if target:
        assert outcome.estimates[run] == (pytest.approx(outcome.right[run], abs=0.25), "burst")


def test_rotating_tokens_are_no_lasting_burst():
    tokens = {page: [START + day * DAY - HOUR for day in range(15, 41)] for page in list(QUIET)[::3]}
    outcome = simulate({**QUIET, **tokens}, daily_runs(days=40), SCHEDULER, target=0.98)
    assert 1 <= len(outcome.bursts) <= 3 and outcome.bursts[-1] < 30
    assert set(tokens) <= set(outcome.fetched[-1])
    assert len(outcome.fetched[-1]) < len(tokens) + 50


def test_signs_of_a_burst_add_up_only_while_they_last():
    two_of_two, bursts = Surprise(2, 2, 0.1, 0.1), Bursts()
    for run in (1, 2):
        bursts = bursts.after_run(two_of_two, run)
    assert (bursts.at, bursts.after_run(two_of_two, 3).at) == (0, 3)
    assert bursts.after_run(Surprise(100, 1, 1, 1), 3).after_run(two_of_two, 4).at == 0


def test_a_slight_excess_on_a_large_host_is_no_burst():
    assert not Surprise(100_000, 8_000, 5_000, 4_750).is_burst


@pytest.mark.parametrize(
    ("policy", "found_after", "pin", "cause"),
    [
        (Freshness(), DAY, None, "burst"),
        (Freshness(), DAY, 9 * DAY, "pin"),
        (Freshness(), -DAY, None, "policy"),
        (Freshness(), 400 * DAY, None, "policy"),
        (Events(), DAY, None, "policy"),
    ],
)
def test_which_pages_a_burst_makes_due(policy, found_after, pin, cause):
    page, bursts = PageSchedule(START, in_step=False), Bursts(START + found_after, Surprise(9, 9))
    decision = Scheduler(policy).decide(
        "a", page, HostRate(0, 900), FeedTrust(), START + 2 * DAY, pin=pin, bursts=bursts
    )
    assert (decision.cause, decision.due) == (cause, cause == "burst")
    assert ("9 of 9 quiet pages" in decision.reason) == (cause != "policy")
