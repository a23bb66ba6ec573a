from contextlib import closing
from itertools import count

import pytest

from scrapy_history import History
from scrapy_history.errors import StoreError, UsageError
from scrapy_history.retention import backups
from scrapy_history.retention.pruning import exclusively
from scrapy_history.store import bulk
from scrapy_history.store.store import Store
from tests.support.recording import Past, Run, details
from tests.support.retention import faults, history_on, killed_at

SHELF = dict.fromkeys(["a", "B", "é", "10", "9"], 1)


@pytest.fixture
def past(tmp_path, cleanup):
    past = cleanup.enter_context(closing(Past(str(tmp_path / "store"), keep_bodies=True)))
    past.add(*(Run(number, details(SHELF | {"a": number})) for number in (1, 2, 3)))
    return past


@pytest.fixture(params=["backup", "copy"])
def method(request):
    return request.param


@pytest.fixture
def target(method, request, tmp_path):
    return str(tmp_path / "copy") if method == "backup" else request.getfixturevalue("postgres_url")


def test_a_copy_has_the_same_history_and_goes_on_from_there(past, method, target, monkeypatch):
    monkeypatch.setattr(backups, "_BATCH", 4)
    take = getattr(history_on(past, 4), method)
    assert {check.result for check in take(target).checks} == {"passed"}
    with pytest.raises(UsageError, match="empty"):
        take(target)
    with closing(Past(target, keep_bodies=True)) as copy:
        assert copy.rows("SELECT COUNT(*) FROM shop__current") == [(5,)]
        for each in (past, copy):
            each.add(Run(5, details(SHELF)))
        assert copy.history() == past.history()
        assert faults(History(copy.store)) == []


def test_a_killed_copy_is_no_store_and_can_be_made_again(past, method, target):
    for step in count():
        killed_at(step, str(past.store.folder), 4, method, target)
        try:
            Store(target).close()
            break
        except UsageError:
            continue
    assert step > 0
    with closing(Past(target)) as copy:
        assert copy.history() == past.history()
        assert faults(History(copy.store)) == []


def test_rows_that_arrive_changed_make_no_copy(past, method, target, monkeypatch):
    insert = bulk.insert

    def lossy(tx, table, columns, rows, *options):
        insert(tx, table, columns, rows[:9], *options)

    monkeypatch.setattr(bulk, "insert", lossy)
    with pytest.raises(StoreError, match="didn't arrive"):
        getattr(history_on(past, 4), method)(target)
    with pytest.raises(UsageError, match="no history"):
        Store(target)


def test_a_backup_overwrites_nothing_and_waits_for_a_prune(past, tmp_path):
    history = history_on(past, 4)
    (tmp_path / "mine" / "unfinished").mkdir(parents=True)
    (tmp_path / "mine" / "unfinished" / "novel.txt").write_text("Chapter 1")
    for place in (
        tmp_path / "mine",
        tmp_path / "mine" / "unfinished" / "novel.txt",
        past.store.folder,
        "s3://b",
    ):
        with pytest.raises(UsageError, match="empty directory"):
            history.backup(place)
    assert (tmp_path / "mine" / "unfinished" / "novel.txt").read_text() == "Chapter 1"
    past.store.db.timeout = 0.05
    with exclusively(past.store), pytest.raises(StoreError, match="at work"):
        history.backup(tmp_path / "new")


def test_a_backup_during_a_crawl_opens_and_verifies(store_address, project, shop, site, tmp_path):
    project.crawl("shop")
    shop["A1"].price = "18.00"
    gate = site.hold("/product/B5")
    running = project.start("shop")
    gate.wait()
    (done,) = project.history("backup", tmp_path / "backup")
    gate.release()
    assert (len(running.wait().items), done["cut_short"]) == (12, 1)
    with History.open(tmp_path / "backup") as copy, History.open(project.store) as original:
        assert len(list(copy.current())) == 12
        assert faults(copy) == faults(original) == []
        assert [run.verdict for run in original.runs()] == ["complete"] * 2
