"""Importing old exports."""

import gzip
import json
import signal
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from scrapy_history import History
from scrapy_history.cli.main import main
from scrapy_history.errors import InputError, UsageError
from scrapy_history.importing import importer
from scrapy_history.store.database import Database

FIELDS = {"sku": "key", "price": "tracked:decimal"}
TABLES = ("runs", "legs", "datasets", "schemas", "snapshots", "fetches", "observations", "records", "items")


@pytest.fixture
def history(tmp_path):
    with History.open(tmp_path / "store", create=True) as history:
        yield history
        assert [check for check in history.verify() if check.result != "passed"] == []


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        if isinstance(content, dict):
            content = "".join(
                json.dumps({"sku": sku, "price": price}) + "\n" for sku, price in content.items()
            )
        path = tmp_path / name
        path.write_bytes(gzip.compress(content.encode()) if name.endswith(".gz") else content.encode())
        return path

    return write


def story(history, key):
    return [(v.kind, v.valid_from.day, v.valid_to and v.valid_to.day) for v in history.log(key)]


def row_counts(folder):
    db = Database.sqlite(folder / "history.sqlite")
    with db.read() as tx:
        counts = {table: tx.exec_driver_sql(f"SELECT COUNT(*) FROM {table}").scalar() for table in TABLES}
    db.close()
    return counts


def test_files_in_any_order_become_a_history_and_twice_changes_nothing(store_address, write):
    prices = [{"a": 20}, {"a": 18}, {"a": "18.00"}, {}, {}, {"a": 18}]
    files = [write(f"items-2024-05-0{n}.jl.gz", p | {"b": 1}) for n, p in enumerate(prices, 1)]
    with History.open(store_address, create=True) as history:
        history.import_files(files[3:], fields=FIELDS)
        history.import_files(files[2::-1])
        assert story(history, "a") == [("new", 1, 2), ("changed", 2, 4), ("reappeared", 6, None)]
        assert next(history.log("a")).url == "items-2024-05-01.jl.gz"
        before = list(history.runs()), list(history.changes())
        assert [run.repeated for run in history.import_files(files).runs] == [True] * 6
        assert (list(history.runs()), list(history.changes())) == before


def test_many_files_settle_once_and_retract_nothing(history, write):
    files = [write(f"2024-05-0{n}.jsonl", {"a": n}) for n in (3, 1, 2)]
    steps = []
    history.import_files(files, fields=FIELDS, progress=lambda done, total: steps.append(done / total))
    assert [change.kind for change in history.changes()] == ["new", "changed", "changed"]
    assert steps == sorted(steps)
    assert steps[-1] == 1


def test_each_format_is_an_extractor_of_its_own(history, write):
    files = [
        write("2024-05-01.json", '[{"sku": "a", "price": 1.5}, {"sku": "b", "price": 1}]'),
        write("2024-05-02.csv", " SKU ;Price\r\na;1,5\r\nb;2,25\r\n"),
        write("2024-05-03.xml", "<items><item><sku>a</sku><price>1.50</price></item></items>"),
    ]
    history.import_files(files, fields=FIELDS)
    assert story(history, "a") == [("new", 1, None)]
    assert story(history, "b") == [("new", 1, 2), ("uncertain", 2, None)]


def test_decimal_commas_are_not_taken_for_the_delimiter(history, write):
    history.import_files(write("2024-05-01.csv", "sku;price\na;1,5\nb;2,25\n"))
    assert sorted(item.values["sku"] for item in history.current()) == ["a", "b"]


def test_a_time_column_gives_a_run_for_each_time(history, write, monkeypatch):
    rows = "sku,price,seen\na,2,2024-05-02 08:00\na,1,2024-05-01 08:00\nb,1,2024-05-02 09:00\n"
    file = write("all.csv", rows)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="--period"):
        patch.setattr(importer, "MAX_RUNS", 2)
        history.import_files(file, fields=FIELDS, time_field="seen")
    report = history.import_files(file, fields=FIELDS, time_field="seen", period="1d")
    assert [(run.at, run.records) for run in report.runs] == [
        (datetime(2024, 5, 1, tzinfo=UTC), 1),
        (datetime(2024, 5, 2, tzinfo=UTC), 2),
    ]
    assert story(history, "a") == [("new", 1, 2), ("changed", 2, None)]
    assert all(run.repeated for run in history.import_files(file, time_field="seen", period="1d").runs)


def test_a_damaged_file_names_its_line_and_leaves_nothing(history, write, tmp_path):
    good = "".join(f'{{"sku": {n}}}\n' for n in range(12_000))
    with pytest.raises(InputError, match="line 12001"):
        history.import_files(write("2024-05-02.jl", good + '{"sku": '), fields=FIELDS)
    assert set(row_counts(tmp_path / "store").values()) == {0}
    with pytest.raises(InputError):
        history.import_files([tmp_path / "2024-05-02.jl", write("2024-05-01.jl", {"a": 1})], fields=FIELDS)
    assert [(run.verdict, run.items) for run in history.runs()] == [("complete", 1)]


STOPPED = """
import os, sys
from scrapy_history import History

def stop(done, total):
    if done > total / 2:
        os.kill(os.getpid(), int(sys.argv[3]))

History.open(sys.argv[1]).import_files(sys.argv[2], dataset="lost", fields={"sku": "key"}, progress=stop)
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_an_import_that_is_cut_off_leaves_nothing_to_see(history, write, tmp_path, number):
    file = write("2024-05-01.jl", dict.fromkeys(range(10), 1))
    words = [sys.executable, "-c", STOPPED, tmp_path / "store", file, str(int(number))]
    assert subprocess.run(words, capture_output=True, check=False).returncode == -number
    assert (history.datasets(), list(history.runs())) == ([], [])
    assert {check.result for check in history.verify()} == {"passed"}
    history.import_files(write("2024-05-02.jl", {"a": 1}), fields=FIELDS)
    assert set(row_counts(tmp_path / "store").values()) == {1}


def test_with_no_key_and_no_url_the_key_is_found(history, write):
    (warning,) = history.import_files(write("2024-05-01.jl", {"a": 1, "b": 1})).warnings
    assert "the items have no address, so the key is 'sku'" in warning
    assert history.import_files(write("2024-05-02.jl", {"a": 1, "b": 2})).warnings == ()
    assert story(history, "b") == [("new", 1, 2), ("changed", 2, None)]


def test_with_no_key_the_url_is_the_key(history, write):
    history.import_files([write(f"2024-05-0{n}.csv", f"URL,price\nhttp://x.example/a,{n}\n") for n in (1, 2)])
    assert story(history, "http://x.example/a") == [("new", 1, 2), ("changed", 2, None)]


def test_an_empty_file_is_a_low_run(history, write):
    files = [write("2024-05-01.jl", {"a": 1}), write("2024-05-02.jl", ""), write("2024-05-03.json", "[]")]
    report = history.import_files(files, fields=FIELDS)
    assert [run.verdict for run in report.runs] == ["complete", "partial", "partial"]
    assert story(history, "a") == [("new", 1, None)]


def test_an_import_before_the_checkpoint_is_refused(history, write):
    history.import_files(write("2024-05-09.jl", {"a": 1}), fields=FIELDS)
    with history._store.db.write() as tx:
        tx.exec_driver_sql("UPDATE datasets SET pruned_before = (SELECT started_at FROM runs)")
    with pytest.raises(UsageError, match="pruned"):
        history.import_files(write("2024-05-01.jl", {"a": 2}))


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "--at"),
        (["--at", "soon"], 2, "not a time"),
        (["--at", "2024-05-01", "--time-field", "t"], 2, "Leave one out"),
        (["--at", "2024-05-01", "--field", "sku"], 2, "NAME=ROLE"),
        (["--at", "2024-05-01", "--field", "sku=id"], 2, "unknown role"),
        (["--at", "2024-05-01", "--field", "ean=key"], 1, "Its fields are 'sku', 'price'"),
        (["nowhere.csv", "--at", "2024-05-01"], 2, "doesn't exist"),
    ],
)
def test_mistakes_name_their_cause(write, tmp_path, capsys, words, status, message):
    assert (
        main(["import", str(write("items.jl", {"a": 1})), *words, "--store", str(tmp_path / "s")]) == status
    )
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "fields", "message"),
    [
        ("a.csv", "sku,unit_price\na,1\n", FIELDS, r"tracked fields: 'price' \(is it 'unit_price'\?\)"),
        ("a.jl", '{"sku": "a", "prize": 1}', FIELDS, r"tracked fields: 'price' \(is it 'prize'\?\)"),
        ("a.csv", "item_sku,price\na,1\n", FIELDS, r"no field 'sku' \(is it 'item_sku'\?\)"),
        ("a.csv", "sku\na\n", {"sku": "key"}, "none of the tracked fields: 'price'"),
    ],
)
def test_a_file_without_the_datasets_fields_is_refused(history, write, name, content, fields, message):
    history.import_files(write("2024-05-01.jl", {"a": 1}), fields=fields)
    with pytest.raises(InputError, match=message):
        history.import_files(write(name, content), at="2024-05-02")
    assert len(list(history.runs())) == 1


def test_every_runs_warnings_are_printed_with_json_and_before_an_error(write, tmp_path, capsys):
    def run(*files):
        fields = ["--field", "sku=key", "--field", "price=tracked:decimal"]
        return main(["import", *map(str, files), *fields, "--json", "--store", str(tmp_path / "s")])

    assert run(write("2024-05-01.jl", {"a": 1, "": 2}), write("2024-05-02.jl", {"a": "ask"})) == 0
    printed = capsys.readouterr()
    assert [row["run"] for row in json.loads(printed.out)] == [1, 2]
    assert "Run 1: 1 keyless item" in printed.err
    assert "Run 2: The field 'price' has 1 unreadable value" in printed.err
    assert run(write("2024-05-03.jl", {"a": None}), write("2024-05-04.jl", '{"sku": ')) == 1
    warning, *_, error = capsys.readouterr().err.splitlines()
    assert "'price'" in warning
    assert "cut short" in error


def test_a_wrong_guess_at_the_encoding_is_mended_by_importing_again(history, tmp_path):
    file = tmp_path / "2024-05-01.csv"
    file.write_bytes("sku;name\nżuk;Łyżka\n".encode("cp1250"))
    [warning] = history.import_files(file, fields={"sku": "key"}).warnings
    assert "¿uk;£y¿ka" in warning
    [warning] = history.import_files(file, encoding="windows-1250").warnings
    assert "now rejected" in warning
    assert [(item.key, item.values["name"]) for item in history.current()] == [("żuk", "Łyżka")]
    assert all(history.import_files(file, encoding=name).runs[0].repeated for name in (None, "cp1250"))


def test_a_crawl_carries_on_what_was_imported_under_the_projects_declarations(shop, project, write):
    rows = "sku,price,stock,viewers\nA1,20.00,in stock,7\nA2,25.00,in stock,8\n"
    (run,) = project.history("import", write("old.csv", rows), "--at", "2025-01-05")
    assert (run["dataset"], run["records"], run["verdict"]) == ("shop.Product", 2, "complete")
    project.crawl("shop")
    with History.open(project.store) as history:
        assert story(history, "A1") == [("new", 5, None)]
        assert story(history, "A2") == [("new", 5, 1), ("uncertain", 1, None)]
        assert "viewers" not in next(history.log("A1")).values


def test_field_replaces_the_projects_declarations(shop, project, write):
    project.history("import", write("2025-01-05.csv", "sku,ean,viewers\nA1,e,7\n"), "--field", "ean=key")
    with History.open(project.store) as history:
        assert [(item.key, item.values["viewers"]) for item in history.current()] == [("e", "7")]
