"""Random runs, failures and overrules. HISTORY_EXAMPLES and HISTORY_TEST_STORE=postgresql make a long run."""

import os
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from scrapy_history import History
from scrapy_history.health.verify import verify
from scrapy_history.rules.history.verdicts import RemovalPolicy
from scrapy_history.rules.terms import Flag, Outcome, State
from scrapy_history.rules.times import DAY, HOUR, to_datetime
from scrapy_history.store.overrules import overrule, rebuild
from scrapy_history.store.settling import rereading, settle, settle_context
from scrapy_history.store.settling.deriving import deriver
from scrapy_history.store.settling.doubting import block_pages
from scrapy_history.store.settling.judging import expected_items, judge, missing_items
from tests.support.recording import Past, Run, Visit, day, imported, listing, products, schema

seeded = settings(
    max_examples=int(os.environ.get("HISTORY_EXAMPLES", "10")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
randoms = st.randoms(use_true_random=True)
# Hundreds of stores would spend their time waiting for the disk.
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None

FAILURES = [
    {"status": 500},
    {"status": None, "outcome": Outcome.DOWNLOAD_ERROR},
    {"outcome": Outcome.EXCEPTION},
    {"flags": Flag.CHALLENGE},
]


@pytest.fixture
def new_past(request):
    server = request.getfixturevalue("postgres") if os.environ.get("HISTORY_TEST_STORE") else None

    @contextmanager
    def new_past():
        with ExitStack() as stack:
            if server:
                address = server.create_database()
                stack.callback(server.drop_database, address)
            else:
                address = stack.enter_context(tempfile.TemporaryDirectory(dir=IN_MEMORY))
            yield stack.enter_context(closing(Past(address, keep_bodies=True)))

    return new_past


def crawl_site(rng, prices, starts, failing):
    """Each start request has two listings. Those of /a link to items' pages; those of /b hold the items."""
    site = []
    for start in starts:
        for path, parent, last in ((f"/{start}", None, "0123"), (f"/{start}/2", f"/{start}", "456789")):
            here = {sku: price for sku, price in prices.items() if sku[0] in (start, "x") and sku[1] in last}
            if start == "a":
                site += [
                    Visit(path, parent=parent),
                    *(Visit(f"/p/{p['sku']}", [p], path) for p in products(here)),
                ]
            else:
                site += listing(here, path, parent)
    visits, reached = [], {None}
    for visit in site:
        if visit.parent in reached and rng.random() < failing:
            visits.append(replace(visit, items=[], **rng.choice(FAILURES)))
        elif visit.parent in reached:
            visits.append(visit)
            reached.add(visit.path)
    return visits


def random_runs(rng, lasting=()):
    skus = [f"{shelf}{n}" for shelf in "abx" for n in rng.sample(range(10), rng.choice([1, 2, 5]))]
    prices = dict.fromkeys([*skus, *lasting], 1)
    policy = RemovalPolicy(rng.choice([1, 2, 2]), rng.choice([0, 0.8]))
    runs, gone, extractor = [], set(), "v1"
    for number in range(1, rng.randint(3, 9)):
        gone ^= {sku for sku in skus if rng.random() < 0.2} - set(lasting)
        prices |= {sku: rng.randint(1, 3) for sku in prices if rng.random() < 0.3}
        present = {sku: price for sku, price in prices.items() if sku not in gone}
        extractor = rng.choice([extractor] * 5 + ["v1", "v2"])
        if rng.random() < 0.12:
            runs.append(imported(number, products(present), policy=policy))
            continue
        visits = crawl_site(
            rng, present, rng.choice(["ab", "ab", "ab", "a", "b"]), rng.choice([0, 0, 0.1, 0.6])
        )
        run = Run(number, visits, extractor, policy=policy, lasts=rng.choice([HOUR] * 3 + [DAY * 5 // 2]))
        for visit in visits:
            spoil(rng, run, visit)
        if rng.random() < 0.1:
            run.visits, run.reason = visits[: rng.randint(1, len(visits))], "shutdown"
        runs.append(run)
    return runs


def spoil(rng, run, visit):
    visit.body = repr(visit.items)
    if run.lasts > DAY:
        visit.after = rng.choice([None, DAY, 2 * DAY, rng.randrange(run.lasts)])
    if run.extractor == "v2":
        visit.items = [item | {"price": item["price"] * 10} for item in visit.items]
    if visit.items and rng.random() < 0.15:
        first, *rest = visit.items
        visit.items, visit.state = rng.choice(
            [
                ([first | {"price": None}, *rest], State.SEEN),
                ([first | {"sku": None}, *rest], State.SEEN),
                ([first | {"price": 7}, *visit.items], State.SEEN),
                ([first | {"title": "t"}, *rest], State.SEEN),
                (visit.items, State.DROPPED),
                (visit.items, State.CARRIED),
            ]
        )
        visit.flags = Flag.NOT_DUE if visit.state is State.CARRIED else 0


def random_words(rng, runs):
    return {run.day: rng.choice(["accept", "reject"]) for run in runs if rng.random() < 0.15}


def play(past, runs, words):
    """Overrules come last, as only a run that has a snapshot can get one."""
    ids = {run.day: past.add(run) for run in runs}
    for run in runs:
        if run.day in words and any(visit.items for visit in run.visits):
            overrule(past.store, ids[run.day], words[run.day])
    return past.history()


def expected(new_past, runs, words=()):
    with new_past() as past:
        return play(past, runs, words)


def assert_sound(past, allowed=("passed",)):
    assert [check for check in verify(past.store) if check.result not in allowed] == []


@seeded
@given(randoms)
def test_any_order_of_arrival_gives_the_same_sound_history(new_past, rng):
    runs = random_runs(rng)
    words = random_words(rng, runs)
    with new_past() as past:
        assert play(past, rng.sample(runs, len(runs)), words) == expected(new_past, runs, words)
        assert_sound(past)


@seeded
@given(randoms)
def test_one_by_one_equals_all_at_once_and_a_rebuild(new_past, rng):
    runs = random_runs(rng)
    with new_past() as past:
        history = play(past, runs, random_words(rng, runs))
        events = past.rows("SELECT * FROM events ORDER BY id")
        for (dataset,) in past.rows("SELECT id FROM datasets"):
            rebuild(past.store, dataset)
        assert past.history() == history
        assert past.rows("SELECT * FROM events ORDER BY id") == events
    with new_past() as past:
        for run in runs:
            past.record(run)
        past.settle()
        assert past.history() == expected(new_past, runs)


@seeded
@given(randoms)
def test_a_rebuild_under_new_declarations_equals_having_had_them(new_past, rng):
    runs = random_runs(rng)
    old = rng.choice([schema(sku="key", title="tracked"), schema(price="key"), schema()])
    with new_past() as past:
        past.add(*(replace(run, schema=old) for run in runs))
        for (dataset,) in past.rows("SELECT id FROM datasets"):
            rebuild(past.store, dataset, runs[0].schema)
        history, wanted = past.history(), expected(new_past, runs)
        # Equal records of a page are kept once, so the keyless among them can't be counted afterwards.
        assert history["versions"] == wanted["versions"]
        assert history["events"] == wanted["events"]
        assert_sound(past)


@seeded
@given(randoms)
def test_settling_runs_while_they_are_open_ends_the_same(new_past, rng):
    runs = random_runs(rng)
    with new_past() as past:
        waiting, going = list(runs), []
        while waiting or going:
            if waiting and (not going or rng.random() < 0.25):
                going.append(past.begin(waiting.pop(0)))
            recording = rng.choice(going)
            if recording.written == len(recording.run.visits):
                going.remove(recording)
                recording.end()
                past.settle()
            else:
                recording.write(rng.randint(1, 6))
                since = rng.choice([day(recording.run.day), recording.time_of(recording.written - 1)])
                if recording.run.kind == "crawl":
                    settle.settle_so_far(past.store, recording.process.run, since)
        assert past.history() == expected(new_past, runs)
        assert_sound(past)


class Cut(BaseException):
    pass


@contextmanager
def cut_off(past, writes):
    write, left = past.store.db.write, iter(range(writes))

    def counted():
        if next(left, None) is None:
            raise Cut
        return write()

    with mock.patch.object(past.store.db, "write", counted), suppress(Cut):
        yield


@contextmanager
def chunks_of(size):
    with ExitStack() as stack:
        for module in (settle_context, judge, expected_items, block_pages, missing_items, rereading, deriver):
            stack.enter_context(mock.patch.object(module, "CHUNK", size))
        stack.enter_context(mock.patch.object(deriver, "LEAST_CHUNK", size))
        yield


@seeded
@given(randoms)
def test_settling_in_tiny_chunks_and_cut_off_anywhere_ends_the_same(new_past, rng):
    runs = random_runs(rng)
    with new_past() as past:
        with chunks_of(rng.choice([2, 3, 4000])):
            for run in rng.sample(runs, len(runs)):
                past.record(run)
                for _ in range(rng.randint(0, 2)):
                    with cut_off(past, rng.randrange(rng.choice([10, 60]))):
                        past.settle()
            assert_sound(past, ("passed", "unchecked"))
            past.settle()
        assert past.history() == expected(new_past, runs)
        assert_sound(past)


@seeded
@given(randoms)
def test_an_item_that_stays_on_the_site_is_never_removed(new_past, rng):
    lasting = ["a0", "a9", "b0", "b9", "x1", "x8"]
    with new_past() as past:
        past.add(*random_runs(rng, lasting))
        assert [sku for sku in lasting if "removed" in past.events(sku)] == []


def by_the_rules(nights, remove_after):
    """The rules' table of versions, for one job that runs daily."""
    versions, absences = defaultdict(list), defaultdict(list)
    for number, (prices, fate) in enumerate(nights, 1):
        for sku, price in prices.items() if fate != "reject" else ():
            absences[sku], mine = [], versions[sku]
            if price is None or (mine and mine[-1][3] is None and mine[-1][1] == price):
                continue
            kind = "new" if not mine else "changed" if mine[-1][3] is None else "reappeared"
            if kind == "changed":
                mine[-1][3] = number
            mine.append([kind, price, number, None])
        for sku in versions.keys() - prices.keys() if fate == "finished" else ():
            absences[sku].append(number)
            if len(absences[sku]) == remove_after and versions[sku] and versions[sku][-1][3] is None:
                versions[sku][-1][3] = absences[sku][0]
    return {sku: list(map(tuple, versions[sku])) for sku in "abcd"}


nights = st.tuples(
    st.dictionaries(st.sampled_from("abcd"), st.sampled_from([1, 2, None])),
    st.sampled_from(["finished"] * 4 + ["shutdown", "reject"]),
)


@seeded
@given(st.lists(nights, min_size=4, max_size=10), st.integers(1, 3), randoms)
def test_versions_follow_the_rules(new_past, nights, remove_after, rng):
    policy = RemovalPolicy(remove_after, 0)
    runs = [
        Run(number, listing(prices | {"z": 1}), policy=policy, reason=fate)
        for number, (prices, fate) in enumerate(nights, 1)
    ]
    with new_past() as past:
        play(past, rng.sample(runs, len(runs)), {run.day: "reject" for run in runs if run.reason == "reject"})
        assert {sku: past.versions(sku) for sku in "abcd"} == by_the_rules(nights, remove_after)


@seeded
@given(randoms)
def test_pruning_changes_nothing_that_follows(new_past, rng):
    runs = random_runs(rng)
    count = rng.randrange(1, len(runs))
    with new_past() as past:
        past.add(*runs[:count])
        History(past.store, lambda: to_datetime(day(count + 0.5))).prune(snapshots=f"{rng.choice([0.1, 1])}d")
        past.add(*runs[count:])
        history, wanted = past.history(), expected(new_past, runs)
        assert (history["items"], history["versions"]) == (wanted["items"], wanted["versions"])
        assert_sound(past)
        for (dataset,) in past.rows("SELECT id FROM datasets"):
            rebuild(past.store, dataset)
        assert past.history() == history
