"""An SQLite store whose files are missing, out of step or read-only."""

import json
import os
import pwd
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock, Timeout

from scrapy_history import History
from scrapy_history.errors import StoreError, UsageError
from scrapy_history.store import connections
from scrapy_history.store.store import Store
from tests.store.test_released_stores import STORES, story
from tests.support.bodies import in_process
from tests.support.recording import Past, Run, details
from tests.support.retention import faults, history_on
from tests.support.servers import missing
from tests.support.story import current, news, verdicts
from tests.support.viewer import Visitor


def record(folder, *days, key="a"):
    with closing(Past(str(folder), keep_bodies=True)) as past:
        past.add(*(Run(day, details({key: day})) for day in days))
    return folder


def test_a_crawl_goes_on_without_the_bodies_file(project, shop, site):
    project.crawl("shop", 1)
    bodies = Path(project.store, "bodies.sqlite")
    bodies.unlink()
    assert len(current(project)) == 12
    raw = project.command("raw", site.url("/product/A1"))
    assert (raw.exit_code, "Put it back from a backup" in raw.stderr, bodies.exists()) == (1, True, False)
    assert project.command("status").exit_code == 1
    shop["A1"].price = "18.00"

    result = project.crawl("shop", 9)

    assert [text for text in result.warnings if "bodies.sqlite is missing" in text and "backup" in text]
    assert (verdicts(project), [event[:2] for event in news(project)]) == (
        ["complete"] * 2,
        [("changed", "A1")],
    )
    with History.open(project.store) as history:
        assert "/product/A1" in str(faults(history))
    assert project.command("prune", "--bodies", "2d", "--yes").exit_code == 0
    assert project.command("verify").exit_code == 0


@pytest.mark.parametrize(("fault", "lost"), [("older", 1), ("empty", 3)])
def test_bodies_that_a_file_lacks_are_written_off_once(tmp_path, caplog, fault, lost):
    bodies = record(tmp_path, 1) / "bodies.sqlite"
    earlier = bodies.read_bytes()
    record(tmp_path, 2)
    bodies.write_bytes(earlier * (fault == "older"))

    for create in (False, True, True):
        Store(tmp_path, create=create).close()

    assert [fault in message for message in caplog.messages] == [True, True]
    with closing(Store(tmp_path)) as store:
        assert [state for _, state in store.bodies.check()].count("damaged") == lost


def test_files_that_may_yet_be_put_right_are_refused_untouched(tmp_path):
    ours, theirs = record(tmp_path / "ours", 1), record(tmp_path / "theirs", 1, key="b")
    shutil.copy(theirs / "bodies.sqlite", ours)
    with pytest.raises(StoreError, match="belongs to another store"):
        Store(ours, create=True)

    for name in ("bodies.sqlite", "history.sqlite"):
        file, log = ours / name, ours / f"{name}-wal"
        file.unlink()
        file.symlink_to(tmp_path / "unmounted")
        with pytest.raises(StoreError, match="links to a file that isn't there"):
            Store(ours, create=True)
        file.unlink()
        log.write_text("commits")
        with pytest.raises(StoreError, match=f"{name}-wal is there"):
            Store(ours, create=True)
        assert (log.read_text(), file.exists()) == ("commits", False)
        log.unlink()


def test_a_bodies_file_that_is_no_database_stops_a_crawl_but_no_reader(tmp_path):
    (record(tmp_path, 1) / "bodies.sqlite").write_text("rubbish" * 1000)
    with pytest.raises(StoreError, match=r"not a database.*move it away"):
        Store(tmp_path, create=True)
    with History.open(tmp_path) as history:
        assert [item.key for item in history.current()] == ["a"]
        assert "bodies" in [matter.kind for matter in history.status().attention]
        assert "not a database" in str(faults(history))


@pytest.mark.parametrize(("gone", "left"), [("history.sqlite", "its bodies"), ("*.sqlite", "its locks")])
def test_a_store_made_anew_beside_remains_says_so(tmp_path, caplog, gone, left):
    record(tmp_path, 1)
    assert caplog.messages == []
    for file in tmp_path.glob(gone):
        file.unlink()
    with pytest.raises(UsageError, match="no history"):
        Store(tmp_path)
    record(tmp_path, 2)
    record(tmp_path, 3)
    assert [f"earlier store: {left}" in message for message in caplog.messages] == [True]


def test_an_older_bodies_file_is_known_as_ours_despite_the_remains_in_it(tmp_path, caplog):
    bodies = record(tmp_path, 1, 2, 3, key="earlier") / "bodies.sqlite"
    (tmp_path / "history.sqlite").unlink()
    record(tmp_path, 4)
    older = bodies.read_bytes()
    record(tmp_path, 5)
    bodies.write_bytes(older)
    Store(tmp_path, create=True).close()
    assert "older than history.sqlite" in caplog.messages[-1]


@pytest.fixture
def read_only(tmp_path):
    """Gives the same folder on a read-only mount."""
    view = tmp_path / "a view?"
    view.mkdir()

    def mount(folder):
        command = ["mount", "--bind", "-o", "ro", folder, view]
        if os.geteuid() or subprocess.run(command, capture_output=True).returncode:
            missing("the right to mount a folder")
        return view

    yield mount
    subprocess.run(["umount", "--lazy", view], capture_output=True)


def test_a_store_on_a_read_only_mount(project, shop, site, read_only):
    project.crawl("shop")
    writable, view = project.store, read_only(project.store)
    gate = site.hold("/toys")
    running = project.start("shop")
    gate.wait(running)
    with History.open(view) as history:
        assert sorted(run.state for run in history.runs()) == ["running", "settled"]
        gate.release()
        running.wait()
        assert story(view) == story(writable)
        assert {check.result for check in history.verify()} == {"passed"}
        with pytest.raises(StoreError, match="read-only mount"):
            history.forget("A1")
        assert Visitor(history._store).get("/").texts("main")
        assert history.backup(project.path / "backup").rows

    project.store = view
    site.take_requests()
    assert project.command("status").exit_code == 0
    result = project.crawl("shop", errors=True)
    assert (result.exit_code, site.requests, "read-only mount" in result.log) == (1, [], True)


def _as_nobody(folder):
    story(folder.with_name("live"))  # imports, from where that user may not look
    if os.geteuid() == 0:
        os.setuid(pwd.getpwnam("nobody").pw_uid)
    return story(folder)


@pytest.mark.parametrize("left", [(), ("-wal",), ("-wal", "-shm")])
@pytest.mark.core
def test_a_user_who_may_not_write_reads_the_commits_in_the_log_too(public_dir, left):
    live, folder = record(public_dir / "live", 1), public_dir / "copy"
    folder.mkdir()
    with closing(Past(str(live), keep_bodies=True)) as past:
        if left:
            past.add(Run(2, details({"a": 2})))
        files = [live / f"{name}.sqlite{ending}" for name in ("history", "bodies") for ending in ("", *left)]
        subprocess.run(["cp", *files, folder], check=True)
    subprocess.run(["chmod", "-R", "a=rX", folder], check=True)
    try:
        assert in_process(_as_nobody, folder) == story(live)
    finally:
        folder.chmod(0o755)
    assert len(list(folder.iterdir())) == len(files)


def test_a_read_that_a_writer_overtakes_fails_rather_than_mislead(tmp_path, read_only):
    folder = record(tmp_path / "store", 1)
    with closing(Store(read_only(folder))) as store:
        with pytest.raises(StoreError, match="Try again"), store.db.read():
            record(folder, 2)
        assert len(list(History(store).runs())) == 2


def test_a_read_only_store_of_format_1_is_read_from_a_copy(tmp_path, read_only):
    shutil.unpack_archive(STORES / "format-1.zip", tmp_path / "store")
    view = read_only(tmp_path / "store")
    assert story(view) == json.loads((view / "story.json").read_text())
    with History.open(view) as history, pytest.raises(StoreError, match="read-only"):
        history.rebuild()
    with History.open(view) as history:
        checks = history.verify() + history.backup(tmp_path / "backup").checks
    assert "failed" not in {check.result for check in checks}


def test_no_checkpoint_can_start_beside_a_write(tmp_path, monkeypatch):
    """Which is what SQLite's WAL-reset bug needs. COMMIT and VACUUM may end in a checkpoint."""
    connect, seen = connections._connect, set()

    def traced(path, *options):
        connection = connect(path, *options)
        assert connection.execute("PRAGMA fullfsync").fetchone() == (1,)

        def note(sql):
            word = sql.removeprefix("PRAGMA ").replace("(", " ").split()[0]
            wrote = word == "COMMIT" and changes[0] != connection.total_changes
            if word == "BEGIN":
                changes[0] = connection.total_changes
            if wrote or word in ("INSERT", "UPDATE", "DELETE", "VACUUM", "wal_checkpoint"):
                try:
                    with FileLock(f"{path}-writer.lock", timeout=0):
                        seen.add(f"unguarded {sql}")
                except Timeout:
                    seen.add(word)

        changes = [0]
        connection.set_trace_callback(note)
        return connection

    monkeypatch.setattr(connections, "_connect", traced)
    with closing(Past(str(record(tmp_path, 1, 2, 9)), keep_bodies=True)) as past:
        history_on(past, 10).prune(bodies="5d", snapshots="5d")
        history_on(past, 10).forget("a")
    assert seen == {"INSERT", "UPDATE", "DELETE", "COMMIT", "VACUUM", "wal_checkpoint"}
