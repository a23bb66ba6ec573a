"""The history rules, case by case, on made-up runs."""

from contextlib import closing

import pytest
from sqlalchemy import text

from scrapy_history.errors import UsageError
from scrapy_history.health.verify import verify
from scrapy_history.rules.history.verdicts import RemovalPolicy
from scrapy_history.rules.terms import Flag, Outcome, State
from scrapy_history.rules.times import DAY, HOUR, MINUTE
from scrapy_history.store.overrules import overrule, rebuild
from scrapy_history.store.settling.settle import settle_so_far
from tests.support.recording import Past, Run, Visit, day, details, imported, listing, products, schema

OTHERS = {f"o{n}": 1 for n in range(12)}
ALL = OTHERS | {"a": 20}
AT_ONCE = RemovalPolicy(remove_after=1)


@pytest.fixture
def past(tmp_path):
    with closing(Past(tmp_path / "store", keep_bodies=True)) as past:
        yield past
        assert [check for check in verify(past.store) if check.result != "passed"] == []


@pytest.fixture
def either(store_address):
    with closing(Past(store_address)) as past:
        yield past


def nights(*visits, first=1, **options):
    return [Run(number, each, **options) for number, each in enumerate(visits, first)]


def some(count):
    return {f"k{n}": 1 for n in range(count)}


def test_the_walk_through(either):
    for number, price in enumerate([20, 18, 18, None, None, 18], 1):
        either.add(Run(number, details(OTHERS | ({"a": price} if price else {}))))
    assert either.versions("a") == [("new", 20, 1, 2), ("changed", 18, 2, 4), ("reappeared", 18, 6, None)]
    assert either.events("a") == ["new", "changed", "removed", "reappeared"]
    assert either.windows("a") == [None, 1, 5]
    assert either.verdicts() == ["complete"] * 6
    assert either.item("a", "first_seen") == 1


def test_the_twist(past):
    past.add(*nights(details(ALL), details({"o1": 1}), details(OTHERS)))
    assert past.item("a", "missing_since") == 2
    past.add(Run(4, details(ALL)))
    assert past.verdicts() == ["complete", "partial", "complete", "complete"]
    assert past.versions("a") == [("new", 20, 1, None)]
    assert past.item("a", "missing_since") is None


def test_a_new_item_has_a_window_only_after_a_thorough_run(past):
    past.add(*nights(details(OTHERS), [*details(ALL), Visit("/p/b", [], "/", 500)], details(ALL | {"b": 1})))
    assert (past.windows("o1"), past.windows("a"), past.windows("b")) == ([None], [1], [1])


# What a run says about an item


def test_an_empty_item_resets_absences_and_opens_no_version(past):
    past.add(*nights(listing(ALL), listing(OTHERS), listing(OTHERS | {"a": None}), listing(OTHERS)))
    assert past.versions("a") == [("new", 20, 1, None)]
    assert past.item("a", "last_seen") == 1


@pytest.mark.parametrize("state", [state for state in State if state > State.EMPTY])
def test_an_unknown_item_neither_counts_nor_resets_an_absence(past, state):
    unknown = [*details(OTHERS), Visit("/p/a", products({"a": 5}), "/", state=state)]
    past.add(*nights(details(ALL), details(OTHERS), unknown))
    assert past.removed() == set()
    past.add(Run(4, details(OTHERS)))
    assert past.versions("a") == [("new", 20, 1, 2)]


@pytest.mark.parametrize(
    ("answer", "removed"),
    [
        ({"status": 404}, {"a"}),
        ({"status": 410}, {"a"}),
        ({"status": 403}, set()),
        ({"status": 503}, set()),
        ({"status": None, "outcome": Outcome.DOWNLOAD_ERROR}, set()),
        ({"status": None, "outcome": Outcome.ROBOTS}, set()),
        ({"outcome": Outcome.EXCEPTION}, set()),
        ({"flags": Flag.CHALLENGE}, set()),
        ({"items": [{"price": 20}]}, set()),
    ],
)
def test_an_items_own_page_is_an_answer_only_when_it_is_gone(past, answer, removed):
    later = [*details(OTHERS), Visit("/p/a", parent="/", **answer)]
    past.add(*nights(details(ALL), later, policy=AT_ONCE))
    assert past.removed() == removed


def two_listings(second):
    return [Visit("/"), *details(OTHERS, "/1", "/"), Visit("/2", parent="/", **second)]


BOTH = [Visit("/"), *details(OTHERS, "/1", "/"), *details({"a": 20}, "/2", "/")]


@pytest.mark.parametrize("second", [{"status": 500}, {"status": 200}])
def test_a_listing_that_keeps_failing_removes_nothing_behind_it(past, second):
    past.add(*nights(BOTH, *[two_listings(second)] * 4))
    assert past.removed() == set()
    assert past.counts()["unknown"] == 1


def test_a_listing_is_believed_gone_from_its_second_404(past):
    past.add(*nights(BOTH, two_listings({"status": 404}), policy=AT_ONCE))
    assert past.removed() == set()
    past.add(Run(3, two_listings({"status": 404}), policy=AT_ONCE))
    assert past.versions("a") == [("new", 20, 1, 3)]


def test_a_start_request_is_never_believed_gone(past):
    past.add(*nights(details(ALL), *[[Visit("/", status=404)]] * 4))
    assert past.removed() == set()


def test_an_item_may_have_shifted_to_the_next_listing_that_failed(past):
    first = [*listing(ALL), *listing(some(3), "/2", "/")]
    past.add(*nights(first, [*listing(OTHERS), Visit("/2", [], "/", 500)], policy=AT_ONCE))
    assert past.removed() == set()


def test_missing_from_the_same_input_under_another_extractor_is_unknown(past):
    past.add(Run(1, listing(ALL, body="x")), Run(2, listing(OTHERS, body="x"), "v2", policy=AT_ONCE))
    assert past.removed() == set()


# Coverage


def test_a_job_for_one_category_never_removes_anothers(past):
    past.add(*nights(listing(OTHERS, "/x") + listing({"a": 1}, "/y"), *[listing(OTHERS, "/x")] * 3))
    assert (past.removed(), set(past.verdicts())) == (set(), {"complete"})


def test_an_item_of_two_jobs_is_removed_when_each_has_missed_it(past):
    x, y = listing(OTHERS, "/x"), listing(OTHERS, "/y")
    past.add(*nights(listing(ALL, "/x"), listing(ALL, "/y"), x, x, y))
    assert past.removed() == set()
    past.add(Run(6, y))
    assert past.versions("a") == [("new", 20, 1, 3)]


def test_a_job_that_has_stopped_running_holds_no_removal_back_for_ever(past):
    x = listing(OTHERS, "/x")
    past.add(*nights(listing(ALL, "/y"), listing(ALL, "/x"), x, x), Run(45, x))
    assert past.removed() == set()
    past.add(Run(47, x))
    assert past.versions("a") == [("new", 20, 1, 3)]


def test_a_scope_covers_what_was_seen_under_its_name(past):
    past.add(Run(1, listing({"b": 1}, "/b"), scope="other"))
    past.add(*nights(listing(ALL, "/1"), listing(OTHERS, "/2"), listing(OTHERS, "/3"), first=2, scope="s"))
    assert past.removed() == {"a"}
    past.add(Run(5, listing(OTHERS, "/4"), scope="*", policy=RemovalPolicy(1, 0)))
    assert past.removed() == {"a", "b"}


def test_overlapping_runs_count_one_glitch_once(past):
    past.add(Run(1, listing(ALL)), Run(2, listing(OTHERS), lasts=13 * HOUR), Run(2.5, listing(OTHERS)))
    assert past.removed() == set()
    past.add(Run(3, listing(OTHERS)))
    assert past.versions("a") == [("new", 20, 1, 2)]


def test_a_rolling_window_removes_nothing_and_is_never_low(past):
    past.add(
        *nights(listing(ALL), listing(some(3)), listing(some(1)), policy=RemovalPolicy(remove_after=None))
    )
    assert (past.removed(), set(past.verdicts())) == (set(), {"complete"})


# Conflicts


@pytest.mark.parametrize("order", [1, -1])
def test_the_fullest_record_wins_a_conflict_and_then_the_smallest_address(past, order):
    pages = [
        Visit("/1", [{"sku": "a", "price": 1}]),
        Visit("/2", [{"sku": "a", "price": 2, "stock": 1}]),
        Visit("/3", [{"sku": "a", "price": 3, "stock": 1}]),
    ]
    past.add(Run(1, pages[::order], schema=schema(sku="key")))
    assert past.versions("a") == [("new", 2, 1, None)]
    assert past.counts()["conflicts"] == 1


def test_a_conflicts_loser_is_no_change_while_the_winners_page_fails(past):
    broken = [Visit("/1", status=500), *listing({"a": 2}, "/2")]
    past.add(*nights(listing({"a": 1}, "/1") + listing({"a": 2}, "/2"), broken, broken))
    assert past.versions("a") == [("new", 1, 1, None)]


def test_refetches_of_one_page_are_successive_sightings(past):
    past.add(Run(1, listing({"a": 1}) + listing({"a": 2}, after=12 * HOUR), lasts=DAY))
    assert past.versions("a") == [("new", 1, 1, 1.5), ("changed", 2, 1.5, None)]


@pytest.mark.parametrize("order", [1, -1])
def test_two_sightings_at_one_instant_make_one_version(past, order):
    past.add(*[imported(1, products({"a": price}), name=str(price)) for price in (1, 2)][::order])
    winner = max(past.rows("SELECT fingerprint, data FROM records"))[1]
    assert [f'"price":{version.price}' in winner for version in past.versions("a")] == [True]


def test_a_guessed_key_that_fails_in_the_first_run_gives_way_to_the_whole_record(past):
    past.add(*nights(listing(ALL), listing(ALL), schema=schema()))
    assert (len(past.current()), past.verdicts()) == (13, ["complete"] * 2)


# Verdicts


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [
        ([2, 0], "partial"),
        ([20, 16], "complete"),
        ([20, 15], "partial"),
        ([5, 3], "complete"),
        ([20, 40, 20], "complete"),
        ([20, 10, 10, 10], "partial"),
    ],
)
def test_low_counts(past, counts, verdict):
    past.add(*nights(*(listing(some(count)) for count in counts)))
    assert past.verdicts()[-1] == verdict


def test_a_renumbered_site_is_low_and_under_a_new_extractor_held(past):
    past.add(*nights(listing(OTHERS), listing(some(12))), Run(3, listing(some(12)), "v2"))
    assert past.verdicts() == ["complete", "partial", "held"]


def test_a_low_count_becomes_normal_only_as_configured(past):
    policy = RemovalPolicy(accept_low_after=2 * DAY)
    past.add(*nights(listing(some(20)), *[listing(some(10))] * 4, policy=policy))
    assert past.verdicts() == ["complete", "partial", "partial", "complete", "complete"]
    assert len(past.removed()) == 10


@pytest.mark.parametrize(
    ("failed", "pages", "verdict"), [(2, 5, "complete"), (3, 40, "complete"), (3, 20, "partial")]
)
def test_a_first_run_goes_by_its_failed_pages(past, failed, pages, verdict):
    past.add(Run(1, [*details(some(pages)), *(Visit(f"/x{n}", [], "/", 500) for n in range(failed))]))
    assert past.verdicts() == [verdict]


def test_an_emptied_field_is_held_until_accepted(past):
    fields = schema(sku="key", price="tracked", stock="tracked")
    full = [Visit("/", [item | {"stock": 1} for item in products(ALL)])]
    run = past.add(*nights(full, listing(ALL), schema=fields))
    assert (past.verdicts()[-1], len(past.versions("a"))) == ("held", 1)
    assert "'stock' is filled in 0%" in past.reasons()
    overrule(past.store, run, "accept")
    assert (past.verdicts()[-1], len(past.versions("a"))) == ("complete", 2)


def test_a_bad_key_is_held(past):
    past.add(Run(1, [Visit("/", [{"sku": n // 2, "price": n % 2, "ean": n} for n in range(12)])]))
    assert (past.verdicts(), past.current()) == (["held"], set())
    assert "its key doesn't tell items apart" in past.reasons()


def test_accept_never_lifts_a_stop(past):
    run = past.add(Run(1, listing(ALL)), Run(2, listing(OTHERS), policy=AT_ONCE, reason="shutdown"))
    overrule(past.store, run, "accept")
    assert (past.verdicts()[-1], past.removed()) == ("partial", set())


def test_reject_undoes_a_run_and_retracts_its_events(either):
    run = either.add(*nights(listing(ALL), listing(ALL | {"a": 5})))
    overrule(either.store, run, "reject")
    assert either.versions("a") == [("new", 20, 1, None)]
    assert either.events("a") == ["new", "changed", "retracted"]


def test_a_late_run_takes_back_a_removal(past):
    past.add(Run(1, listing(ALL)), Run(2, listing(OTHERS)), Run(4, listing(OTHERS)), Run(3, listing(ALL)))
    assert past.events("a") == ["new", "removed", "retracted"]
    assert past.item("a", "missing_since") == 4


def test_an_empty_run_counts_though_it_arrived_before_the_items(past):
    past.add(Run(2, listing({})), Run(0, listing({})), Run(1, listing({"a": 1})))
    assert past.verdicts() == ["complete", "partial"]


def test_what_a_long_run_has_applied_is_undone_if_it_ends_up_held(past):
    past.add(Run(1, details(ALL)))
    recording = past.begin(Run(2, details({"a": 5} | dict.fromkeys(OTHERS))))
    recording.write(2)
    assert settle_so_far(past.store, recording.process.run, day(2))
    assert past.versions("a")[-1] == ("changed", 5, 2, None)
    recording.end()
    past.settle()
    assert past.versions("a") == [("new", 20, 1, None)]


def test_a_sighting_counts_though_the_clock_stepped_back(past):
    past.add(Run(1, listing(ALL)), Run(2, listing(ALL | {"a": 5}, after=-12 * HOUR)))
    assert past.versions("a") == [("new", 20, 1, 1.5), ("changed", 5, 1.5, None)]


def test_a_run_that_is_resumed_after_other_runs_is_one_run(past):
    past.add(Run(1, details(ALL)), Run(2, details(OTHERS), name="job", reason="shutdown"))
    past.add(Run(3, details(OTHERS)), Run(4, details(OTHERS)))
    assert past.removed() == {"a"}
    past.add(Run(5, details({"a": 20}), name="job"))
    assert (past.verdicts(), past.versions("a")) == (["complete"] * 4, [("new", 20, 1, None)])


# Other code


@pytest.mark.parametrize(
    ("second", "versions"),
    [
        ({"body": "same"}, [("new", 18, 1, None)]),
        ({"body": "other"}, [("new", 20, 1, 2), ("uncertain", 18, 2, None)]),
        ({"body": "same", "input": 7}, [("new", 20, 1, 2), ("uncertain", 18, 2, None)]),
    ],
)
def test_another_extractor_corrects_only_on_the_same_input(past, second, versions):
    past.add(Run(1, listing({"a": 20}, body="same")), Run(2, listing({"a": 18}, **second), "v2"))
    assert past.versions("a") == versions


def test_a_rebuild_shows_the_past_of_a_promoted_field_and_of_a_new_key(past):
    past.add(*nights(*([Visit("/", [{"sku": "a", "ean": "e", "price": 1, "stock": n}])] for n in (1, 2))))
    rebuild(past.store, past.dataset, schema(sku="key", stock="tracked"))
    assert len(past.versions("a")) == 2
    rebuild(past.store, past.dataset, schema(ean="key"))
    assert (past.current(), len(past.versions("e")), past.versions("a")) == ({"e"}, 2, [])


def test_the_epoch_is_a_time_like_any_other(past):
    past.add(imported(-20_000, products({"a": 1})), imported(-20_001, products({"a": 2})))
    assert [version.price for version in past.versions("a")] == [2, 1]


# After pruning


def prune(past, before):
    """The least that pruning leaves: each item's last sighting, and the findings."""
    with past.store.db.write() as tx:
        tx.execute(text("UPDATE datasets SET pruned_before = :at"), {"at": day(before)})
        tx.execute(
            text("UPDATE snapshots SET pruned = 1 WHERE run IN (SELECT id FROM runs WHERE ended_at < :at)"),
            {"at": day(before)},
        )
        tx.exec_driver_sql(
            "DELETE FROM observations WHERE snapshot < (SELECT MAX(o.snapshot) FROM observations o "
            "JOIN snapshots s ON s.id = o.snapshot WHERE s.pruned = 1 AND o.item = observations.item)"
        )


def test_a_rebuild_starts_from_the_checkpoint(past):
    visits = [listing(OTHERS | {"a": price, "b": 1}) for price in (1, 2, 3)]
    past.add(*nights(*visits, listing(OTHERS | {"a": 3}), listing(OTHERS | {"a": 4})))
    history = past.history()
    prune(past, 4.5)
    rebuild(past.store, past.dataset)
    assert past.history() == history
    assert past.versions("b") == [("new", 1, 1, 4)]


def test_a_run_that_straddles_the_checkpoint_adds_only_what_is_later(past):
    early, late = listing({"a": 9, "c": 1}, after=MINUTE), listing({"b": 9}, "/2", "/", after=3 * DAY)
    past.add(*nights(*(listing(OTHERS | {"a": price, "b": 1}) for price in (1, 2, 3))))
    prune(past, 3.5)
    run = past.add(Run(1.5, early + late, lasts=4 * DAY, policy=RemovalPolicy(1, 0)))
    assert past.verdicts()[1] == "partial"
    past.add(Run(6, listing(OTHERS | {"a": 9, "b": 9, "c": 1})))
    assert [version[1:3] for version in past.versions("a")] == [(1, 1), (2, 2), (3, 3), (9, 6)]
    assert past.versions("b") == [("new", 1, 1, 4.5), ("changed", 9, 4.5, None)]
    assert (past.versions("c"), past.removed()) == ([("new", 1, 1.5, None)], set())
    history = past.history()
    rebuild(past.store, past.dataset)
    assert past.history() == history
    with pytest.raises(UsageError, match="pruned"):
        overrule(past.store, run, "reject")
