import csv
import gzip
import json
import math
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import duckdb
import pyarrow.dataset
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_history.errors import UsageError
from scrapy_history.exporting.writers import FORMATS, Column, format_of, partition_folder, write_table

TYPES = ["text", "integer", "number", "boolean", "date", "datetime", "json"]
COLUMNS = [Column(name, name) for name in TYPES]
MOMENT = datetime(2024, 5, 15, 10, 30, tzinfo=timezone(timedelta(hours=2)))
ROW = ['Café "1",\r\n2', -3, Decimal("19.90"), True, date(2024, 5, 15), MOMENT, {"a": [1, None]}]


def read_text(path):
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode()


def read_csv(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def exact_json(text):
    return json.loads(text, parse_float=Decimal, parse_int=Decimal, parse_constant=pytest.fail)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_csv_spells_every_type(tmp_path, name):
    assert write_table(tmp_path / name, COLUMNS, iter([ROW, [None] * 7])) == 2
    assert read_csv(tmp_path / name) == [
        TYPES,
        [ROW[0], "-3", "19.90", "true", "2024-05-15", "2024-05-15T08:30:00Z", '{"a":[1,null]}'],
        [""] * 7,
    ]


@pytest.mark.parametrize("name", ["t.jsonl", "t.jsonl.gz"])
def test_json_lines_keep_types_and_digits(tmp_path, name):
    write_table(tmp_path / name, COLUMNS, [ROW])
    assert read_text(tmp_path / name) == (
        '{"text":"Café \\"1\\",\\r\\n2","integer":-3,"number":19.90,"boolean":true,"date":"2024-05-15",'
        '"datetime":"2024-05-15T08:30:00Z","json":{"a":[1,null]}}\n'
    )


def test_parquet_is_typed_and_zstd(tmp_path):
    path = tmp_path / "t.parquet"
    write_table(path, COLUMNS, [ROW, [None] * 7])
    file = pyarrow.parquet.ParquetFile(path)
    assert file.metadata.row_group(0).column(0).compression == "ZSTD"
    assert [list(row.values()) for row in file.read().to_pylist()] == [
        [ROW[0], -3, 19.9, True, date(2024, 5, 15), MOMENT, '{"a":[1,null]}', None],
        [None] * 8,
    ]
    assert " ".join(map(str, duckdb.read_parquet(str(path)).types)) == (
        "VARCHAR BIGINT DOUBLE BOOLEAN DATE TIMESTAMP WITH TIME ZONE VARCHAR VARCHAR"
    )


@pytest.mark.parametrize(
    ("type", "value", "cell", "kept"),
    [
        ("integer", "n/a", None, "n/a"),
        ("integer", "12", None, "12"),
        ("integer", 1.5, None, Decimal("1.5")),
        ("integer", True, None, True),
        ("integer", 2**63, None, 2**63),
        ("integer", math.nan, None, "NaN"),
        ("integer", Decimal("NaN"), None, "NaN"),
        ("number", 2**53 + 1, 2.0**53, 2**53 + 1),
        ("number", 10**400, None, 10**400),
        ("number", Decimal("0.10000000000000000001"), 0.1, Decimal("0.10000000000000000001")),
        ("boolean", 0, None, 0),
        ("date", datetime(2024, 5, 15, 8, tzinfo=UTC), None, "2024-05-15T08:00:00Z"),
        ("datetime", "soon", None, "soon"),
        ("text", "a\ud800", "a\\ud800", "a\ud800"),
        ("text", b"\xff\0", "/wA=", "/wA="),
        ("text", 42, "42", 42),
    ],
)
def test_parquet_keeps_what_a_column_cannot_hold(tmp_path, caplog, type, value, cell, kept):
    write_table(tmp_path / "t.parquet", [Column("v", type)], [[value]])
    [row] = pyarrow.parquet.read_table(tmp_path / "t.parquet").to_pylist()
    assert (row["v"], exact_json(row["_exact"])) == (cell, {"v": kept})
    assert "_exact" in caplog.text


def test_a_field_may_be_named_like_the_exact_column(tmp_path):
    write_table(tmp_path / "t.parquet", [Column("_exact", "integer")], [["x"]])
    table = pyarrow.parquet.read_table(tmp_path / "t.parquet")
    assert table.to_pylist() == [{"_exact": None, "__exact": '{"_exact":"x"}'}]


def test_odd_values_survive_in_text_formats(tmp_path):
    rows = [["a\0b"], ["\ud800"], [10**5000], [math.nan], [-math.inf], [b"\xff"], [{2, 1}]]
    write_table(tmp_path / "t.jsonl", [Column("v", "integer")], rows)
    write_table(tmp_path / "t.csv", [Column("v", "integer")], rows)
    values = [exact_json(line)["v"] for line in read_text(tmp_path / "t.jsonl").splitlines()]
    assert values == ["a\0b", "\ud800", 10**5000, "NaN", "-Infinity", "/w==", [1, 2]]
    cells = [cell for [cell] in read_csv(tmp_path / "t.csv")[1:]]
    assert cells == ["a\0b", "\\ud800", "1" + "0" * 5000, "NaN", "'-Infinity", "/w==", "[1,2]"]


@pytest.mark.parametrize("type", ["text", "number"])
def test_a_csv_holds_no_live_formula(tmp_path, type):
    live = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\ta", "\ra", "  =1", "＝1", "-1\n2", "'=1"]
    harmless = [-5, -1.5e-9, Decimal("-0.50"), "-12.5", "a=b", "'quoted'"]
    write_table(tmp_path / "t.csv", [Column("=A1", type)], [[value] for value in live + harmless])
    assert [cell for [cell] in read_csv(tmp_path / "t.csv")] == [
        "'=A1",
        *("'" + text for text in live),
        *map(str, harmless),
    ]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_csv_holds_no_formula_whatever_it_is_split_on(tmp_path, separator):
    starts = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", '"=1+1"', '" =1', "\t=1", "'=1"]
    texts = [f"x{gap}{start}{gap}" for gap in (";", "\t", "\n", "\r\n", '";', ";;") for start in starts]
    rows = [["a", text, [text]] for text in texts] + [["-1", "2+SUM(A1)", None]]
    write_table(tmp_path / "t.csv", [Column("k"), Column("v;=A1"), Column("j", "json")], rows)

    with open(tmp_path / "t.csv", newline="", encoding="utf-8") as file:
        cells = [cell.lstrip() for row in csv.reader(file, delimiter=separator) for cell in row]
    assert [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))] == []
    for text, (_, cell, members) in zip(texts, read_csv(tmp_path / "t.csv")[1:], strict=False):
        assert cell.replace("'", "") == json.loads(members)[0].replace("'", "") == text.replace("'", "")


def test_a_csv_leaves_other_text_with_semicolons_and_lines_as_it_is(tmp_path):
    row = ["-5", "a; b=c;\td - e\n\nf;", "-0.5"]
    write_table(tmp_path / "t.csv", [Column(name) for name in "abc"], [row])
    assert read_csv(tmp_path / "t.csv")[1] == row


@pytest.mark.parametrize("format", FORMATS)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, format):
    def rows():
        yield ROW
        raise KeyboardInterrupt

    path = tmp_path / "t"
    path.write_text("old")
    path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt):
        write_table(path, COLUMNS, rows(), format)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
    assert write_table(path, COLUMNS, [], format) == 0
    assert path.read_bytes() != b"old"
    assert path.stat().st_mode & 0o777 == 0o600


def test_large_values_make_small_row_groups(tmp_path):
    write_table(tmp_path / "t.parquet", [Column("v")], (["x" * 2**20] for _ in range(40)))
    metadata = pyarrow.parquet.read_metadata(tmp_path / "t.parquet")
    assert [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)] == [16, 16, 8]


def test_mistakes_are_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="can't be written"):
        write_table(tmp_path / "file" / "t.csv", COLUMNS, [])
    with pytest.raises(UsageError, match="not a regular file"):
        write_table(tmp_path, COLUMNS, [], "csv")
    with pytest.raises(UsageError, match="Two columns"):
        write_table(tmp_path / "t.csv", [Column("a"), Column("a")], [])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UsageError, match="pip install pyarrow"):
        write_table(tmp_path / "t.parquet", COLUMNS, [])
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_the_format_comes_from_the_option_or_the_name():
    assert format_of("a.b/OUT.CSV") == "csv"
    assert format_of("out.jl.gz") == "jsonl.gz"
    assert format_of("out.gz", "csv") == "csv.gz"
    assert format_of("out.csv", "parquet") == "parquet"
    for name, explicit in [
        ("out", None),
        ("out.xlsx.gz", None),
        ("out.parquet.gz", None),
        ("out.csv", "xls"),
    ]:
        with pytest.raises(UsageError, match="--format"):
            format_of(name, explicit)


def test_partitions_stay_inside_and_read_back(tmp_path):
    sources = [
        "shop.Book",
        "../../up",
        "..",
        "/abs",
        "a\\b",
        "a=b",
        "50%25 +1",
        "Käse 書",
        "NULL",
        "*?[",
        None,
    ]
    for number, source in enumerate(sources):
        folder = tmp_path / partition_folder("source", source) / partition_folder("date", date(2024, 5, 15))
        assert folder.resolve().parent.parent == tmp_path.resolve()
        write_table(folder / "part.parquet", [Column("n", "integer")], [[number]])
    dataset = pyarrow.dataset.dataset(tmp_path, partitioning="hive")
    assert dataset.to_table().sort_by("n")["source"].to_pylist() == sources
    query = (
        "SELECT source FROM read_parquet(?, hive_partitioning = true) WHERE date = '2024-05-15' ORDER BY n"
    )
    assert duckdb.execute(query, [f"{tmp_path}/*/*/*.parquet"]).fetchall() == [(s,) for s in sources]


@pytest.mark.parametrize(("name", "value"), [("../a", "x"), ("_a", "x"), ("source", "x" * 300)])
def test_a_partition_that_cannot_be_read_back_is_refused(name, value):
    with pytest.raises(UsageError):
        partition_folder(name, value)


SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.decimals(),
    st.text(st.characters()),
    st.binary(),
    st.dates(),
    st.datetimes(timezones=st.sampled_from([None, UTC, MOMENT.tzinfo])),
)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=3))
def test_no_value_is_dropped_by_any_column(tmp_path_factory, value):
    folder = tmp_path_factory.mktemp("any")
    for format in ("csv", "jsonl", "parquet"):
        write_table(folder / f"t.{format}", COLUMNS, [[value] * 7])
    written = exact_json(read_text(folder / "t.jsonl"))
    [row] = pyarrow.parquet.read_table(folder / "t.parquet").to_pylist()
    kept = exact_json(row["_exact"] or "{}")
    assert all(kept[name] == written[name] for name in kept)
    assert all(value is None or row[name] is not None or name in kept for name in TYPES)
    assert not any(cell.startswith(("=", "+", "@")) for cell in read_csv(folder / "t.csv")[1])
