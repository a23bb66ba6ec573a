"""Runs that fetch the same pages over and over, and are settled as they go."""

import random
from contextlib import closing
from unittest import mock

import pytest

from scrapy_history.rules.terms import Outcome, State
from scrapy_history.rules.times import EARLIEST
from scrapy_history.store.settling import settle_context
from scrapy_history.store.settling.doubting import responses
from scrapy_history.store.settling.settle import settle_so_far
from tests.support.recording import Past, Run, Visit, products

SKUS = [f"s{n}" for n in range(12)]


@pytest.fixture
def past(store_address):
    with closing(Past(store_address, keep_bodies=True)) as past:
        yield past


def polls(*prices, skus=SKUS):
    """A round of all the pages for each price."""
    return [Visit(f"/p/{sku}", products({sku: price})) for price in prices for sku in skus]


def go_on(past, recording, visits, lag=0):
    """Records so many more visits, and applies them with the `lag` before them."""
    since = recording.time_of(max(0, recording.written - lag))
    recording.write(visits)
    return settle_so_far(past.store, recording.process.run, since)


def rows_read(work):
    """The observations and responses that it takes out of the database."""
    observed, response = settle_context.Observed, responses.Response
    with (
        mock.patch.object(observed, "_make", wraps=observed._make) as observations,
        mock.patch.object(response, "_make", wraps=response._make) as answers,
    ):
        work()
    return observations.call_count, answers.call_count


def test_applying_the_latest_values_reads_no_more_as_the_run_grows(past):
    recording, one_round = past.begin(Run(1, polls(1, 1, 2, *[2] * 8, 3))), len(SKUS)
    assert go_on(past, recording, 2 * one_round)
    early = rows_read(lambda: go_on(past, recording, one_round))
    assert go_on(past, recording, 8 * one_round)
    assert rows_read(lambda: go_on(past, recording, one_round)) == early
    assert [version.price for version in past.versions("s0")] == [1, 2, 3]


def test_the_next_run_reads_no_more_after_a_long_one(past):
    def read_after(long, short):
        past.add(long)
        return rows_read(lambda: past.add(short))[1]

    few = read_after(Run(1, polls(1, 1)), Run(2, polls(2)))
    assert read_after(Run(3, polls(*[3] * 8)), Run(4, polls(4))) == few


def test_values_that_break_late_in_a_run_are_not_applied(past):
    past.add(Run(1, polls(1)))
    broken = [Visit(f"/p/{sku}", [{"sku": sku}]) for sku in SKUS]
    recording = past.begin(Run(2, polls(2) + 2 * broken))
    assert go_on(past, recording, len(SKUS))
    assert not go_on(past, recording, 2 * len(SKUS))
    assert past.versions("s0")[-1].price == 2


def random_visit(rng):
    """Items are on several pages, so the page that counts changes as the run goes on."""
    path = rng.choice(["/a", "/b", "/c"])
    if rng.random() < 0.15:
        return Visit(path, status=None, outcome=Outcome.DOWNLOAD_ERROR)
    prices = {sku: rng.choice([1, 1, 2, 3]) for sku in rng.sample(SKUS[:4], rng.randint(0, 2))}
    items = [item | {"note": "fuller"} if rng.random() < 0.2 else item for item in products(prices)]
    return Visit(path, items, state=State.SEEN if rng.random() < 0.9 else State.CACHED)


@pytest.mark.parametrize("seed", range(2))
def test_going_on_gives_what_deriving_the_whole_run_gives(tmp_path, seed):
    rng = random.Random(seed)
    first, long = Run(1, polls(1, skus=SKUS[:3])), Run(2, [random_visit(rng) for _ in range(48)])
    with closing(Past(tmp_path / "a")) as stepwise, closing(Past(tmp_path / "b")) as whole:
        stepwise.add(first)
        whole.add(first)
        ours, theirs = stepwise.begin(long), whole.begin(long)
        for _ in range(8):
            assert go_on(stepwise, ours, 6, lag=rng.choice([0, 3, 8]))
            theirs.write(6)
            assert settle_so_far(whole.store, theirs.process.run, EARLIEST)
            for part in ("items", "versions", "events"):
                assert stepwise.history()[part] == whole.history()[part]
