import csv
import json
import sys
from contextlib import closing
from datetime import UTC, date, datetime

import duckdb
import pyarrow.parquet
import pytest

from scrapy_history import History
from scrapy_history.errors import UsageError
from scrapy_history.exporting.exporter import TABLES
from tests.support.recording import Past, Run, Visit, schema

TYPED = schema(sku="key", price="tracked:price", until="tracked:date")
SIZED = schema(sku="key", price="tracked:price", until="tracked:date", **{"sizes.size": "key"})


def run(number, *items, schema=TYPED):
    return Run(number, [Visit("/", list(items))], schema=schema)


def exported(past, folder, what):
    History(past.store).export(folder / "out.csv", what=what)
    return list(csv.DictReader((folder / "out.csv").read_text().splitlines()))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    odd = {"sku": "b", "price": "on request", "title": "\ud800", "tags": ["x"], "n": 2**62 + 1}
    with closing(Past(tmp_path_factory.mktemp("arrow"))) as past:
        for number, price in enumerate(("$20", "$18.50"), 1):
            kettle = {"sku": "a", "title": "Kettle", "price": price, "until": "15 May 2024"}
            past.add(run(number, kettle | {"sizes": [{"size": "1 l", "left": 3}]}, odd, schema=SIZED))
        yield History(past.store)


def test_versions_and_changes_have_the_label_of_their_time(store_address, tmp_path):
    with closing(Past(store_address)) as past:
        past.add(run(1, {"sku": "a", "title": "Kettle", "price": 2}))
        past.add(run(2, {"sku": "a", "title": "Steel kettle", "price": 1}, {"sku": "b", "price": 5}))
        for what in ("versions", "changes"):
            assert [row["label"] for row in exported(past, tmp_path, what)] == ["Kettle", "Steel kettle", ""]


def test_the_label_comes_after_the_released_columns_and_gives_way_to_a_field(tmp_path):
    with closing(Past(tmp_path / "store")) as past:
        past.add(
            run(1, {"sku": "a", "name": "Album", "label": "EMI"}, schema=schema(sku="key", label="tracked"))
        )
        [version], [change] = (exported(past, tmp_path, what) for what in ("versions", "changes"))
    assert list(version)[10:] == ["extractor", "label", "_label"]
    assert list(change)[8:] == ["fields", "label", "old_label", "_label", "other_fields"]
    assert {(row["label"], row["_label"]) for row in (version, change)} == {("EMI", "Album")}


def test_a_difference_with_no_column_is_kept(tmp_path):
    with closing(Past(tmp_path / "store")) as past:
        for number, stock in enumerate(("yes", "no"), 1):
            past.add(run(number, {"sku": "a", "price": 1, "stock": stock}, schema=schema(sku="key")))
        past.add(run(3, {"sku": "a", "price": 1, "stock": "no"}))
        change = exported(past, tmp_path, "changes")[1]
    assert json.loads(change["other_fields"]) == {"stock": {"old": "yes", "new": "no"}}


@pytest.mark.core
@pytest.mark.parametrize("what", TABLES)
def test_the_arrow_table_is_the_parquet_export(history, tmp_path, what):
    history.export(tmp_path / "out.parquet", what=what)
    assert history.to_arrow(what=what).equals(pyarrow.parquet.read_table(tmp_path / "out.parquet"))


def test_duckdb_takes_it(history):
    versions = history.to_arrow(what="versions")
    found = (
        duckdb.from_arrow(versions).aggregate("label, min(price), max(until), count(_exact)").order("label")
    )
    assert found.fetchall() == [("Kettle", 18.5, date(2024, 5, 15), 0), ("\\ud800", None, None, 1)]


def test_pandas_takes_it(history):
    pandas = pytest.importorskip("pandas")
    frame = history.to_arrow().to_pandas()
    assert (frame["price"].sum(), frame["first_seen"][0]) == (
        18.5,
        datetime(2024, 10, 5, 0, 0, 1, tzinfo=UTC),
    )
    assert history.to_arrow().to_pandas(types_mapper=pandas.ArrowDtype)["n"][1] == 2**62 + 1


def test_polars_takes_it(history):
    frame = pytest.importorskip("polars").from_arrow(history.to_arrow())
    assert frame.select("price", "n").rows() == [(18.5, None), (None, 2**62 + 1)]


def test_it_takes_the_options_of_export(history, monkeypatch):
    assert history.to_arrow(as_of="2024-10-05T12:00", as_scraped=True)["price"][0].as_py() == "$20"
    empty = history.to_arrow(as_of="2020-01-01")
    assert (empty.num_rows, empty.schema) == (0, history.to_arrow().schema)
    with pytest.raises(UsageError, match="one of current"):
        history.to_arrow(what="items")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UsageError, match="pip install pyarrow"):
        history.to_arrow()
