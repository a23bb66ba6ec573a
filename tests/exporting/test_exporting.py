import csv
import gzip
import json
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path

import duckdb
import pyarrow.dataset
import pyarrow.parquet
import pytest

from scrapy_history import History
from scrapy_history.cli.main import main
from scrapy_history.errors import UsageError
from scrapy_history.rules.values.declaration import Declaration
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store.overrules import overrule
from tests.support.recording import Past, Run, Visit, listing, schema

TYPED = schema(sku="key", price="tracked:price", until="tracked:date")


@pytest.fixture
def past(store_address):
    with closing(Past(store_address)) as past:
        yield past


@pytest.fixture
def history(past):
    return History(past.store)


sqlite_only = pytest.mark.parametrize("store_address", ["sqlite"], indirect=True)


def run(number, *items, schema=TYPED):
    return Run(number, [Visit("/", list(items))], schema=schema)


def read(path, *columns):
    return [tuple(row[name] for name in columns) for row in pyarrow.parquet.read_table(path).to_pylist()]


def duck(folder, select, rest=""):
    source = f"read_parquet('{folder}/*/*/*.parquet', hive_partitioning = true, union_by_name = true)"
    return duckdb.sql(f"SELECT {select} FROM {source} {rest}").fetchall()


@pytest.mark.core
def test_each_table_is_typed(past, history, tmp_path):
    past.add(run(1, {"sku": "a", "price": "$20", "until": "15 May 2024", "n": 1}))
    past.add(run(2, {"sku": "a", "price": "$18.50", "until": "15 May 2024", "n": 2}))

    def export(what, *columns, **options):
        history.export(tmp_path / "out.parquet", what=what, **options)
        return read(tmp_path / "out.parquet", *columns)

    assert export("current", "key", "price", "price_currency", "until", "n", "first_seen") == [
        ("a", 18.5, "USD", date(2024, 5, 15), 2, datetime(2024, 10, 5, 0, 0, 1, tzinfo=UTC))
    ]
    assert export("current", "price", "n", as_of="2024-10-05T12:00") == [(20, 1)]
    assert export("current", "price", as_scraped=True) == [("$18.50",)]
    assert export("versions", "kind", "price", "run") == [("new", 20, 1), ("changed", 18.5, 2)]
    assert export("changes", "kind", "fields", "old_price", "price")[1] == ("changed", '["price"]', 20, 18.5)
    assert export("snapshots", "source", "run", "price") == [("shop", 1, 20), ("shop", 2, 18.5)]
    assert export("pages", "run", "url", "items") == [(n, "https://shop.example/", 1) for n in (1, 2)]


def test_a_callable_normalisers_results_are_exported(past, history, tmp_path):
    roles = Schema({"sku": Declaration("key"), "stars": Declaration("tracked", len)})
    past.add(run(1, {"sku": "a", "stars": "***"}, schema=roles))
    for what in ("current", "versions", "snapshots"):
        history.export(tmp_path / "out.parquet", what=what)
        assert read(tmp_path / "out.parquet", "stars") == [(3,)]


@sqlite_only
def test_a_field_keeps_its_name_and_odd_values_are_not_lost(past, history, tmp_path):
    items = [{"sku": str(n), "price": "$5", "key": "=1+1", "price_currency": "own"} for n in range(3)]
    past.add(run(1, *items, {"sku": "odd", "price": "on request"}))
    for name in ("out.csv", "out.jsonl.gz", "out.parquet"):
        assert history.export(tmp_path / name)[0].rows == 4
    first, *_, odd = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    columns = ("_key", "key", "price", "_price_currency", "price_currency")
    assert [first[name] for name in columns] == ["0", "'=1+1", "5", "USD", "own"]
    assert odd["price"] == "on request"
    assert (
        json.loads(gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()).splitlines()[0])["key"] == "=1+1"
    )
    assert read(tmp_path / "out.parquet", "price", "_exact")[-1] == (None, '{"price":"on request"}')


def test_partitions_are_filtered_and_only_added_to(past, history, store_address, tmp_path):
    out = tmp_path / "lake"
    past.add(*(run(n, *({"sku": f"s{k}", "price": n, "date": "own"} for k in range(600))) for n in (1, 2)))
    with closing(Past(store_address, "../up")) as other:
        other.add(Run(2, listing({"x": 1}, "/other"), schema=TYPED))
    assert [done.rows for done in history.export(out, what="snapshots")] == [1, 600, 600]
    assert sorted(path.name for path in out.iterdir()) == ["source=..%2Fup", "source=shop"]
    stamps = {path: path.stat().st_mtime_ns for path in out.rglob("*") if path.is_file()}
    assert history.export(out, what="snapshots") == []
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps

    past.add(run(3, *({"sku": f"s{k}", "price": 3, "colour": "red"} for k in range(600))))
    (added,) = history.export(out, what="snapshots", dataset="shop")
    assert Path(added.path) == out / "source=shop" / "date=2024-10-07" / "run-4.parquet"
    where = "WHERE source = 'shop' AND date >= DATE '2024-10-06' GROUP BY ALL ORDER BY 1"
    assert duck(out, "price, field_date, colour, count(DISTINCT key)", where) == [
        (2, "own", None, 600),
        (3, None, "red", 600),
    ]
    field = pyarrow.dataset.field
    lake = pyarrow.dataset.dataset(out, partitioning="hive")
    table = lake.to_table(filter=(field("source") == "../up") & (field("date") == "2024-10-06"))
    assert table["key"].to_pylist() == ["x"]


def test_partitions_follow_verdicts(past, history, tmp_path):
    def export():
        return [
            (Path(done.path).stem, done.action)
            for done in history.export(tmp_path / "lake", what="snapshots")
        ]

    prices = dict.fromkeys("abcdefghijkl", 20)
    past.add(Run(1, listing(prices)), Run(2, listing(dict.fromkeys(prices))), Run(3, listing({"a": 1})))
    assert past.verdicts() == ["complete", "held", "partial"]
    assert export() == [("run-1", "written"), ("run-3", "written")]
    overrule(past.store, 3, "accept")
    overrule(past.store, 2, "accept")
    assert export() == [("run-2", "written"), ("run-3", "replaced")]
    overrule(past.store, 2, "reject")
    assert export() == [("run-2", "removed")]
    assert duck(tmp_path / "lake", "DISTINCT run, verdict", "ORDER BY 1") == [
        (1, "complete"),
        (3, "complete"),
    ]


@sqlite_only
def test_partitions_agree_on_a_type_that_has_changed(past, history, tmp_path):
    past.add(run(1, {"sku": "a", "price": "$1"}, schema=schema(sku="key", price="tracked")))
    history.export(tmp_path / "lake", what="snapshots")
    past.add(run(2, {"sku": "a", "price": "$2"}))
    assert [done.action for done in history.export(tmp_path / "lake", what="snapshots")] == [
        "replaced",
        "written",
    ]
    assert duck(tmp_path / "lake", "sum(price)") == [(3,)]


@sqlite_only
def test_wrong_use_is_explained(past, history, tmp_path):
    past.add(run(1, {"sku": "a", "price": 1}))
    history.export(tmp_path / "lake", what="snapshots")
    (tmp_path / "file").touch()
    for out, options, message in [
        ("lake", {"what": "snapshots", "format": "csv"}, "holds parquet files"),
        ("file", {"what": "snapshots"}, "can't be written"),
        ("out.txt", {}, "gives no format"),
        ("out.csv", {"what": "all"}, "Use one of current"),
        ("out.csv", {"what": "versions", "as_of": "2024-01-01"}, "--as-of goes with"),
    ]:
        with pytest.raises(UsageError, match=message):
            history.export(tmp_path / out, **options)
    with closing(Past(tmp_path / "other")) as other:
        other.add(run(5, {"sku": "a", "price": 1}))
        with pytest.raises(UsageError, match="another store"):
            History(other.store).export(tmp_path / "lake", what="snapshots")


def test_a_curated_record_cites_the_source_of_each_value(past, history, store_address, tmp_path):
    maker = [{"sku": "m1", "gtin": "0 36000 29145 2", "title": "Tissues", "price": "$9", "colour": ""}]
    maker += [{"sku": "m2", "gtin": "036000291453", "price": "$1"}, {"sku": "m3", "price": "$1"}]
    with closing(Past(store_address, "maker")) as other:
        other.add(Run(1, [Visit("/maker", maker)], schema=TYPED))
    sold = {"sku": "s1", "gtin": 36000291452, "title": "TISSUES!!", "colour": "white"}
    rest = [sold | {"sku": "s2", "price": "€1"}, {"sku": "s3", "gtin": "4006381333931", "price": "€2"}]
    past.add(run(1, sold | {"price": "€5"}, *rest), run(2, sold | {"price": "€4"}, *rest))
    out = tmp_path / "merged.jsonl"
    done = history.curate(out, ["maker", "shop"], on="gtin", match="gtin", prefer={"price": "shop"})
    assert (done.rows, done.unmatched, done.duplicates) == (2, {"maker": 2}, {"shop": 1})
    both, one = map(json.loads, out.read_text().splitlines())
    values = [both[name] for name in ("gtin", "title", "colour", "price", "price_currency")]
    assert values == ["00036000291452", "Tissues", "white", 4, "EUR"]
    assert both["sources"]["title"] == {"dataset": "maker", "key": "m1", "version": 1}
    assert both["sources"]["price"] == {"dataset": "shop", "key": "s1", "version": 2}
    assert (one["gtin"], one["title"]) == ("04006381333931", None)
    assert history.curate(out, ["maker", "shop"], on="gtin").rows == 4
    words = [
        "curate",
        str(out),
        "shop",
        "maker",
        "--on",
        "gtin",
        "--match",
        "gtin",
        "--prefer",
        "title=maker",
    ]
    assert main([*words, "--store", store_address]) == 0
    assert json.loads(out.read_text().splitlines()[0])["title"] == "Tissues"
    with pytest.raises(UsageError, match="has no field 'ean'"):
        history.curate(out, ["maker", "shop"], on="ean")


def test_the_commands_after_a_crawl_and_a_backfill(project, shop):
    def export():
        return [row["action"] for row in project.history("export", "lake", "--what", "snapshots")]

    project.crawl("shop")
    assert export() == ["written"]
    project.edit("bot/spiders/shop.py", ".price::text", ".list_price::text")
    project.history("backfill", "shop")
    assert export() == ["replaced"]
    assert duck(project.path / "lake", "price, count(*)", "GROUP BY 1") == [(99, 12)]
    assert "shop_product__current" in project.command("views").stdout
