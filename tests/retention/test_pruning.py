import os
import random
import signal
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from scrapy_history import History
from scrapy_history.errors import StoreError, UsageError
from scrapy_history.retention import unused_rows
from scrapy_history.rules.times import DAY
from scrapy_history.store.overrules import rebuild
from tests.store.test_history_properties import random_runs
from tests.support.recording import Past, Run, Visit, details, listing
from tests.support.retention import faults, history_on, killed_at

SHELF = dict.fromkeys("abcdef", 1)
DIE_AFTER_AN_UPLOAD = """
import os
import signal

if "DIE" in os.environ:
    from botocore import handlers

    def die(**_):
        os.kill(os.getpid(), signal.SIGKILL)

    handlers.BUILTIN_HANDLERS.append(("after-call.s3.PutObject", die))
"""


@pytest.fixture
def open_past(tmp_path, cleanup):
    return lambda name, **options: cleanup.enter_context(
        closing(Past(str(tmp_path / name), keep_bodies=True, **options))
    )


@pytest.fixture
def past(store_address, cleanup):
    return cleanup.enter_context(closing(Past(store_address, keep_bodies=True)))


def prune_before(past, number):
    return history_on(past, number).prune(snapshots="0")


def rows_in(past, table):
    return past.rows(f"SELECT COUNT(*) FROM {table}")[0][0]


def nights(count):
    """Each has a title of its own, so a record that no version uses."""
    runs = [
        Run(n, details(SHELF | {"a": n // 3} | ({"gone": 1} if n < 3 else {}))) for n in range(1, count + 1)
    ]
    for run in runs:
        for visit in run.visits:
            visit.items = [item | {"title": f"night {run.day}"} for item in visit.items]
    return runs


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORY_EXAMPLES", "6"))))
def test_pruning_along_the_way_changes_no_verdict_version_or_event(open_past, seed):
    rng = random.Random(seed)
    runs = random_runs(rng)
    runs += [replace(run, day=len(runs) + n) for n, run in enumerate(rng.choices(runs, k=7), 1)]
    whole, pruned = open_past("whole"), open_past("pruned")
    for run in runs:
        whole.add(run)
        pruned.add(run)
        if rng.random() < 0.35:
            prune_before(pruned, run.day + 0.9 - rng.choice([0, 0, 1, 3]))
    assert pruned.history() == whole.history()
    events = pruned.rows("SELECT * FROM events ORDER BY id")
    for (dataset,) in pruned.rows("SELECT id FROM datasets"):
        rebuild(pruned.store, dataset)
    assert pruned.history() == whole.history()
    assert pruned.rows("SELECT * FROM events ORDER BY id") == events
    assert faults(History(pruned.store)) == []


def test_old_runs_go_and_versions_stay(past):
    past.add(*nights(9))
    history, before = history_on(past, 9.5), past.history()
    (plan,) = history.prune(snapshots="2d", dry_run=True)
    assert (plan.count, len(list(history.snapshots("a")))) == (7, 9)
    assert history.prune(snapshots="2d") == [plan]
    assert past.rows("SELECT DISTINCT run FROM history_pages ORDER BY run") == [(8,), (9,)]
    assert [seen.run for seen in history.snapshots("a")] == [8, 9]
    # Two whole nights, the checkpoint, and the last sighting of what was removed.
    assert rows_in(past, "observations") == 3 * 6 + 1
    assert rows_in(past, "records") == 30
    assert rows_in(past, "fetches") < 4 * 7
    assert past.history() == before
    assert [item.values["price"] for item in history.current(as_of="2024-10-08T12:00")][:2] == [1, 1]
    assert faults(history) == []
    with pytest.raises(UsageError, match="pruned"):
        history.reject(3)


def test_absences_and_failed_listings_count_across_the_checkpoint(past):
    failing, without_a = [Visit("/more", status=500)], listing(dict.fromkeys("bcdef", 1))
    past.add(Run(1, listing(SHELF) + details({"x": 1}, "/more")))
    past.add(*(Run(n, listing(SHELF) + failing) for n in range(2, 7)), Run(7, without_a + failing))
    prune_before(past, 7.5)
    past.add(*(Run(n, without_a + failing) for n in (8, 9)))
    assert past.removed() == {"a"}
    assert past.versions("a")[-1].valid_to == 7


def test_the_cut_waits_for_open_and_overlapping_runs(past):
    past.add(Run(1, listing(SHELF)), Run(2, listing(SHELF)))
    going = past.begin(Run(3, listing(SHELF), lasts=3 * DAY))
    past.add(Run(4, listing(SHELF)))
    (done,) = prune_before(past, 5)
    assert (done.count, done.held_back_by) == (2, going.process.run)
    going.end()
    assert [(done.count, done.held_back_by) for done in prune_before(past, 5)] == [(0, going.process.run)]
    assert [(done.count, done.held_back_by) for done in prune_before(past, 7)] == [(2, None)]
    assert past.verdicts() == ["complete"] * 4


def test_a_run_keeps_its_fetches_while_another_dataset_needs_them(open_past):
    past = open_past("store")
    for run in nights(6):
        recording = past.begin(run)
        recording.write()
        recording.target, recording.written = replace(recording.target, dataset="other"), 0
        recording.end()
        past.settle()
    history, fetches = history_on(past, 7), rows_in(past, "fetches")
    history.prune(snapshots="0", dataset="shop")
    assert (rows_in(past, "fetches"), len(list(history.snapshots("a", dataset="other")))) == (fetches, 6)
    history.prune(snapshots="0")
    assert rows_in(past, "fetches") < fetches / 2
    assert faults(history) == []


def test_a_store_that_fails_verify_is_not_pruned(past):
    past.add(*nights(4))
    with past.store.db.write() as tx:
        tx.exec_driver_sql("DELETE FROM versions WHERE number = 2")
    with pytest.raises(StoreError, match="fails `verify`"):
        history_on(past, 9).prune(snapshots="1d", bodies="1d")
    assert past.rows("SELECT id FROM snapshots WHERE pruned = 1") == []
    assert history_on(past, 9).prune(bodies="1d", dry_run=True)[0].count > 0


def test_a_record_that_a_crawl_uses_again_during_the_prune_stays(past, monkeypatch):
    runs = nights(6)
    past.add(*runs)
    unused, again = unused_rows._unused, [replace(runs[1], day=8)]

    def record_meanwhile(used):
        if again:
            past.record(again.pop())
        return unused(used)

    monkeypatch.setattr(unused_rows, "_unused", record_meanwhile)
    prune_before(past, 7)
    assert faults(history_on(past, 9)) == []
    assert next(history_on(past, 9).current()).values["title"] == "night 2"


def test_the_disk_space_comes_back(open_past):
    past, rng = open_past("store"), random.Random(1)
    for number in range(1, 13):
        items = [{"sku": n, "price": 1, "title": rng.randbytes(300).hex()} for n in range(200)]
        past.add(Run(number, [Visit("/", items)]))
    history_on(past, 13).prune(bodies="99d")

    def size(name):
        return sum(file.stat().st_size for file in Path(past.store.folder).glob(f"{name}.sqlite*"))

    with past.store.db.session() as tx:
        tx.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
    rows, bodies = size("history"), size("bodies")
    history_on(past, 13).prune(snapshots="0", bodies="1d")
    assert size("history") < rows / 2.5
    assert size("bodies") < bodies / 2.5


def test_a_killed_prune_leaves_a_sound_store_and_is_finished_by_the_next(past, store_address, open_past):
    calm = open_past("calm")
    for each in (past, calm):
        each.add(*nights(6))
    prune_before(calm, 5.5)
    history, before = history_on(past, 5.5), past.history()
    for step in count(0, 2):
        if not killed_at(step, store_address, 5.5, "prune", snapshots="0"):
            break
        assert faults(history) == []
        assert past.history() == before
    assert step > 4
    for table in ("observations", "findings", "fetches", "records", "texts"):
        assert rows_in(past, table) == rows_in(calm, table)


def test_settings_prune_after_a_crawl_once_a_day(project, shop, s3):
    project.settings |= s3.settings | {
        "HISTORY_COLD_STORE": s3.url,
        "HISTORY_COLD_AFTER": "12h",
        "HISTORY_PRUNE_BODIES_AFTER": "2d",
        "HISTORY_PRUNE_SNAPSHOTS_AFTER": "40h",
    }
    stats = []
    for day in (1, 2, 2.7, 3.5):
        shop["A1"].price = f"{day:.2f}"
        stats.append(project.crawl("shop", day).stats)
    counted = [
        [s.get(f"history/{name}") for name in ("moved_to_cold", "pruned_bodies", "pruned_snapshots")]
        for s in stats
    ]
    assert counted == [[0, 0, 0], [1, 0, 0], [None] * 3, [2, 1, 1]]
    assert s3.names()
    first, second, *_ = project.history("log", "A1")
    assert project.command("raw", first["body_sha256"]).exit_code == 1
    assert b"2.00" in project.command("raw", second["body_sha256"]).output


def test_a_failed_and_a_killed_move_to_s3_lose_nothing(project, shop, s3, site):
    project.crawl("shop")
    project.settings |= s3.settings | {"HISTORY_COLD_STORE": s3.url}
    move = ("history", "prune", "--cold", "0")

    def assert_whole():
        assert {check["result"] for check in project.history("verify")} == {"passed"}
        assert b"20.00" in project.command("raw", site.url("/product/A1")).output

    s3.client.delete_bucket(Bucket=s3.name)
    failed = project.scrapy(*move)
    assert (failed.exit_code, "NoSuchBucket" in failed.stderr, "Traceback" in failed.stderr) == (
        1,
        True,
        False,
    )
    assert_whole()
    s3.client.create_bucket(Bucket=s3.name)
    project.add_settings(DIE_AFTER_AN_UPLOAD)
    assert project.scrapy(*move, env={"DIE": "1"}).exit_code == -signal.SIGKILL
    assert len(s3.names()) == 1
    assert_whole()
    assert project.history(*move[1:])[0]["count"] == 17
    assert len(s3.names()) == 1
    assert_whole()


def test_prune_asks_first_and_is_safe_beside_a_crawl(store_address, project, shop, site):
    for day in (1, 2):
        project.crawl("shop", day)
    shop["A1"].price = "18.00"
    del shop["B6"]
    gate = site.hold("/product/B5")
    running = project.start("shop", 3)
    gate.wait()
    refused = project.command("prune", "--snapshots", "0")
    assert (refused.exit_code, "Would prune 2 snapshots" in refused.stderr) == (2, True)
    done = project.command("prune", "--snapshots", "0", "--bodies", "12h", "--yes")
    assert (done.exit_code, "Pruned 2 snapshots" in done.stdout) == (0, True)
    gate.release()
    assert len(running.wait().items) == 11
    assert len(project.crawl("shop", 4).items) == 11
    with History.open(project.store) as history:
        assert [version.kind for version in history.log("A1")] == ["new", "changed"]
        assert [version.removed for version in history.log("B6")] == [True]
        assert faults(history) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to prune by"),
        ({"bodies": "30"}, "not a duration"),
        ({"cold": "1d", "snapshots": "0"}, "no cold store"),
        ({"bodies": "1d", "dataset": "shop"}, "share the bodies"),
    ],
)
def test_wrong_use_deletes_nothing(open_past, options, message):
    past = open_past("store")
    past.add(*nights(2))
    with pytest.raises(UsageError, match=message):
        history_on(past, 9).prune(**options)
    assert len(list(history_on(past, 9).snapshots("a"))) == 2
