"""An import opens a version only for what changed: not for a file's format, nor a column that it lacks."""

import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import permutations

import pytest

from scrapy_history import History
from scrapy_history.cli.main import main
from scrapy_history.rules.values.exported import Value, alike
from tests.support.exports import EXPORTERS, exported, workbook
from tests.support.project import time_of
from tests.support.sql import ask
from tests.support.viewer import Visitor

KEY = {"sku": "key"}
ITEM = """{
    "sku": n, "price": 5.5, "stock": 3, "whole": 2.0, "on_sale": True, "note": None, "code": "007",
    "tags": ["red", "dark, blue"], "one": ["x"], "sizes": [1, 2.5, None], "pair": ("a", 1), "none": [],
    "colours": {"red", "green", "blue"}, "cost": Decimal("18.50"), "day": date(2024, 5, 3),
    "blank": {"a": None},
    "opens": time(8, 30), "at": datetime(2024, 5, 3, 8, 30, 1, 5, tzinfo=UTC),
    "amount": {"value": 5},
    "offer": {"net": Decimal("1.5"), "until": date(2024, 6, 1), "free": False, "more": [{"a": None}]},
    "seller": Seller("Ann", 4.5),
}"""


@dataclass
class Seller:
    name: str
    stars: float


def catalogue(**changes):
    names = {kind.__name__: kind for kind in (Decimal, date, datetime, time, Seller)} | {"UTC": UTC}
    return [eval(ITEM, names | {"n": n}) | (changes if n == 1 else {}) for n in range(12)]


@pytest.fixture
def history(tmp_path):
    with History.open(tmp_path / "store", create=True) as history:
        yield history
        assert_sound(history)


@pytest.fixture
def load(tmp_path):
    def load(history, day, content, suffix="csv", **options):
        path = tmp_path / f"{day}.{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return history.import_files(path, at=time_of(day), **options)

    return load


def changes(history, **options):
    return [
        (change.key, {name: (pair.old, pair.new) for name, pair in change.fields.items()})
        for change in history.changes(**options)
        if change.kind not in ("new", "retracted") and not change.retracted
    ]


def assert_sound(history):
    def state():
        return [
            (list(history.log(dataset=name)), changes(history, dataset=name)) for name in history.datasets()
        ]

    assert [check for check in history.verify() if check.result != "passed"] == []
    before = state()
    history.rebuild()
    assert state() == before


@pytest.mark.core
def test_an_unchanged_catalogue_opens_no_version_from_any_format_to_any_other(history, load):
    formats = ["csv", "json", "xml", "csv", "xml", "jsonl", "csv"]
    for day, format in enumerate(formats, 1):
        assert load(history, day, exported(format, catalogue()), format, fields=KEY).warnings == ()
    assert changes(history) == []
    load(history, 9, exported("json", catalogue(stock=4)), "json")
    assert changes(history) == [("1", {"stock": ("3", 4)})]


@pytest.mark.parametrize("fields", [{}, {"sku": "key", "tags": "tracked:unordered", "price": "tracked"}])
def test_crawls_between_imports_change_only_what_changed(project, load, fields):
    project.settings |= {"HISTORY_FIELDS": fields, "HISTORY_DATASET": "d"}
    project.spider(f"""
        from dataclasses import make_dataclass
        from datetime import UTC, date, datetime, time
        from decimal import Decimal
        import scrapy

        Seller = make_dataclass("Seller", ["name", "stars"])

        class Spider(scrapy.Spider):
            name = "s"

            async def start(self):
                for n in range(12):
                    item = {" ".join(ITEM.split())}
                    yield item | {{"price": eval(self.price)}} if n == 1 else item
    """)
    with History.open(project.store, create=True) as history:
        for day, format in [(1, "csv"), (3, "xml"), (5, "json"), (7, "csv")]:
            load(history, day, exported(format, catalogue()), format, fields=fields, dataset="d")
            crawl = project.crawl("s", day + 1, args={"price": "6" if day == 7 else "5.5"})
            assert [text for text in crawl.warnings if "type" in text] == []
        assert {run.verdict for run in history.runs()} == {"complete"}
        assert changes(history) == [("1", {"price": ("5.5", 6)})]
        assert ask(project.store, "SELECT key, field FROM d__changes") == [("1", "price")]
        project.crawl("s", args={"price": "'6'"})
        assert changes(history)[1:] == [("1", {"price": (6, "6")})]
        assert_sound(history)


@pytest.mark.parametrize(
    ("written", "format", "value"),
    [
        ("5", "json", 5),
        ("True", "json", True),
        ("007", "csv", 7),
        ("1", "csv", True),
        ("0", "csv", None),
        ("", "csv", 0),
        ("None", "csv", None),
        ("5.50", "csv", "5.5"),
        ("a,b", "csv", ["b", "a"]),
        ("a,b", "xml", ["a", "b"]),
        ("[1, 2]", "csv", [1, 3]),
        ("{'a': 1}", "csv", {"a": "1"}),
        ("[print(1)]", "csv", [None]),
        ({"a": "1"}, "xml", {"a": 1, "b": 2}),
        (["1", "1"], "xml", {1}),
        ("2024-05-03", "csv", date(2024, 5, 4)),
        (5, "xlsx", "6"),
        (15, "xlsx", "15%"),
        (1, "xlsx", "-1"),
        (0.333, "xlsx", 1 / 3),
    ],
)
def test_what_the_exporter_would_have_written_otherwise_is_a_change(written, format, value):
    assert not alike(Value(written, format), Value(value, None))
    assert not alike(Value(value, None), Value(written, format))


def test_a_workbook_and_an_unordered_list_compare_like_their_csv(history, load):
    fields = KEY | dict.fromkeys(["price", "new", "day"], "tracked") | {"tags": "tracked:unordered"}
    load(history, 1, 'sku,price,new,day,tags\n1,5.50,True,2024-05-03,"a,b"\n', fields=fields)
    rows = [["sku", "price", "new", "day", "tags"], [1, 5.5, True, date(2024, 5, 3), "b,a"]]
    load(history, 2, workbook(Items=rows), "xlsx")
    item = {"sku": 1, "price": "5.5", "new": True, "day": date(2024, 5, 3), "tags": ["a", "b"]}
    load(history, 3, exported("json", [item]), "json")
    assert changes(history) == []


@pytest.mark.parametrize("format", ["csv", "json"])
def test_what_a_spreadsheet_makes_of_a_value_is_no_change(history, load, format):
    at = datetime.fromisoformat("2024-05-01T08:30:01.123456")
    pairs = [("15%", 0.15), ("01234", 1234), ("+4930123", 4930123), (1 / 3, 0.333333333333333)]
    pairs += [(12345678901234567890, 1.23456789012346e19), (at, at.replace(microsecond=123000))]
    items = [{"sku": f"k{n}", "v": value} for n, (value, _) in enumerate(pairs)]
    rows = [["sku", "v"], *([f"k{n}", cell] for n, (_, cell) in enumerate(pairs))]
    load(history, 1, exported(format, items), format, fields=KEY)
    load(history, 2, workbook(Items=rows), "xlsx")
    load(history, 3, exported(format, items), format)
    assert changes(history) == []


def test_a_number_equals_each_of_its_spellings_though_they_differ_as_text(history, load):
    load(history, 1, "sku,v\na,1.10\n", fields=KEY)
    load(history, 2, '{"sku": "a", "v": 1.1}', "jl")
    load(history, 3, "sku,v\na,1.1\n")
    assert changes(history) == []
    load(history, 4, "sku,v\na,1.10\n")
    assert changes(history) == [("a", {"v": ("1.1", "1.10")})]


@pytest.mark.parametrize("formats", [("csv", "json"), ("json", "xml"), ("xml", "csv")])
def test_diff_and_the_viewer_name_only_the_field_that_changed(history, load, tmp_path, capsys, formats):
    for day, format in enumerate(formats, 1):
        load(history, day, exported(format, catalogue(stock=day)), format, fields=KEY)
    assert main(["diff", "1", "2", "--json", "--store", str(tmp_path / "store")]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [(each["key"], list(each["fields"])) for each in found] == [("1", ["stock"])]
    item = Visitor(history._store).get("/item", key="1")
    assert (item.texts("#v2 del"), item.texts("#v2 ins")) == (["1"], ["2"])
    proof = item.follow("Evidence for version 2")
    assert (proof.texts("del"), proof.texts("ins")) == (["1"], ["2"])


DAYS = {
    1: "sku,price,sale\na,10,8\nb,10,\n",
    2: "sku,price\na,11\nb,10\nc,1\n",
    3: "sku,price,sale\na,11,8\nb,10,7\nc,1,5\n",
}


def test_a_lacking_column_keeps_its_last_known_value_in_any_order(store_address, load):
    with History.open(store_address, create=True) as history:
        for number, order in enumerate(permutations(DAYS)):
            dataset = f"d{number}"
            for day in order:
                load(history, day, DAYS[day], fields=KEY, dataset=dataset)
            found = sorted(changes(history, dataset=dataset))
            assert found == [("a", {"price": ("10", "11")}), ("b", {"sale": ("", "7")})]
            assert [v.values for v in history.log("a", dataset=dataset)][1] == {"price": "11", "sale": "8"}
            [learned] = history.log("c", dataset=dataset)
            assert (learned.values, learned.corrections) == ({"price": "1", "sale": "5"}, [])
            sql = f"SELECT key, field FROM {dataset}__changes ORDER BY key"
            assert ask(store_address, sql) == [("a", "price"), ("b", "sale")]
        assert_sound(history)


def test_what_was_borrowed_follows_a_rejection_and_outlasts_a_prune(history, load):
    def sale():
        return next(history.current()).values.get("sale")

    for day, text in enumerate(["sku,price,sale\na,1,8\n", "sku,price,sale\na,1,7\n"], 1):
        load(history, day, text, fields=KEY)
    [warning] = load(history, 3, workbook(Items=[["sku", "price", "sales"], ["a", 1]]), "xlsx").warnings
    assert "no column for 'sale' (is it 'sales'?)" in warning
    assert sale() == "7"
    history.reject(2)
    assert (sale(), changes(history)) == ("8", [])
    history.reject(1)
    assert sale() is None
    history.accept(1)
    history.prune(snapshots=datetime.now(UTC) - time_of(3.5))
    load(history, 4, "sku,price\na,2\n")
    assert (sale(), changes(history)) == ("8", [("a", {"price": (1, "2")})])


def test_a_first_file_that_lacks_a_column_and_a_large_one_that_does(history, load):
    def table(header, row, count=30):
        return header + "".join(f"\nk{n},{row}" for n in range(count))

    load(history, 1, table("sku,price", "1"), fields=KEY)
    load(history, 2, table("sku,price,sale", "1,8"))
    assert load(history, 3, table("sku,price", "1", 90)).runs[0].verdict == "complete"
    assert changes(history) == []
    load(history, 4, table("sku,sale", "", 1) + "\nsku,price,sale\n" + table("", "1,8", 90).split("\n", 2)[2])
    assert changes(history) == [("k0", {"sale": ("8", "")})]


def test_a_field_that_json_leaves_out_is_known_to_be_empty(history, load):
    fields = KEY | {"price": "tracked", "sale": "tracked"}
    [warning] = load(history, 1, '{"sku": "a", "price": 1}', "jl", fields=fields).warnings
    assert "No record of the file has a value for 'sale'" in warning
    load(history, 2, "sku,price\na,1\n")
    load(history, 3, "sku,price,sale\na,1,8\n")
    load(history, 4, '{"sku": "a", "price": 1}', "jl")
    assert changes(history) == [("a", {"sale": (None, "8")}), ("a", {"sale": ("8", None)})]


@pytest.mark.parametrize("format", EXPORTERS)
@pytest.mark.parametrize("prices", [("1", "9"), ("9", "1")])
def test_in_an_appended_feed_the_later_record_wins(history, load, format, prices):
    feeds = [[{"sku": f"k{n}", "price": "5" if n else price} for n in range(20)] for price in prices]
    report = load(history, 1, b"".join(exported(format, items) for items in feeds), format, fields=KEY)
    assert [item.values["price"] for item in history.current()][:2] == [prices[1], "5"]
    assert any("the later wins" in warning and "--time-field" in warning for warning in report.warnings)
    history.rebuild(fields={"price": "tracked:decimal"})
    assert next(history.current()).values["price"] == prices[1]


def test_a_column_that_an_appended_feed_lacks_comes_from_the_files_earlier_part(store_address, load):
    def sales(dataset):
        return {item.key: item.values.get("sale") for item in history.current(dataset=dataset)}

    appended = "sku,price,sale\na,1,5\nb,1,\nsku,price\na,2\nb,1\nc,1\n"
    with History.open(store_address, create=True) as history:
        load(history, 2, appended, fields=KEY, dataset="d")
        assert sales("d") == {"a": "5", "b": "", "c": None}
        load(history, 1, "sku,price,sale\na,1,4\nb,1,4\nc,1,4\n", dataset="d")
        assert sales("d") == {"a": "5", "b": "", "c": "4"}
        assert sorted(changes(history)) == [
            ("a", {"price": ("1", "2"), "sale": ("4", "5")}),
            ("b", {"sale": ("4", "")}),
        ]
        assert_sound(history)


def test_a_later_record_that_is_empty_does_not_win_and_a_warning_says_so(store_address, load):
    with History.open(store_address, create=True) as history:
        [warning] = load(history, 1, "sku,price\na,1\nb,\nsku,price\na,\nb,2\n", fields=KEY).warnings
        assert "The last record of 1 key has every tracked field empty" in warning
        assert [item.values["price"] for item in history.current()] == ["1", "2"]


def test_naming_a_line_mends_an_import(history, tmp_path):
    path = tmp_path / "2024-05-01.csv"
    path.write_text("name,type,note\nprice,int,cost\nname,text,note\nsize,real,width\n")
    words = ["import", str(path), "--field", "name=key", "--store", str(tmp_path / "store")]
    for option in ("--header-line", "--item-line", "--item-line"):
        assert main([*words, option, "3"]) == 0
    assert len(list(history.runs())) == 2
    assert {item.key: item.values["type"] for item in history.current()} == {
        "price": "int",
        "name": "text",
        "size": "real",
    }
    assert main([*words[:2], *words[1:], "--item-line", "3"]) == 2
