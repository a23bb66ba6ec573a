import codecs
import gzip
import hashlib
import io
import json
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy.exporters import CsvItemExporter, JsonItemExporter, JsonLinesItemExporter, XmlItemExporter

from scrapy_history.errors import InputError, UsageError
from scrapy_history.formats.exports import ExportOptions, open_export, source, time_from_name
from scrapy_history.rules.codec import MAX_DEPTH, MAX_RECORD_SIZE
from scrapy_history.rules.prices import read_price
from scrapy_history.rules.times import parse_time

EXPORTERS = {
    "jsonl": JsonLinesItemExporter,
    "json": JsonItemExporter,
    "csv": CsvItemExporter,
    "xml": XmlItemExporter,
}
ITEMS = [
    {"sku": "042", "title": "Café „Fuß“; <b>", "unit_price": "1234.5", "listed": "2024-05-03"},
    {"sku": "7", "title": 'Pan, 12"\nwide', "unit_price": "19.99", "listed": "2024-05-15"},
]
DECLARED = {"fields": ["sku", "title"], "kinds": {"unit_price": "price", "listed": "date"}}
fuzz = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def exported(format, items, **options):
    file = io.BytesIO()
    exporter = EXPORTERS[format](file, **{"encoding": "utf-8", "indent": 0, **options})
    exporter.start_exporting()
    for item in items:
        exporter.export_item(item)
    exporter.finish_exporting()
    return file.getvalue()


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")

    def save(suffix, data, **options):
        path = folder / f"items.{suffix}"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return open_export(path, ExportOptions(**options))

    return save


@pytest.fixture(scope="module")
def read(save):
    return lambda *file, **options: [record for _, record in save(*file, **options).records()]


@pytest.mark.parametrize("format", EXPORTERS)
@pytest.mark.parametrize("indent", [None, 0, 2])
def test_scrapys_exports_read_back_even_appended_and_unnamed(save, format, indent):
    runs = [ITEMS, [], ITEMS]
    export = save("txt", b"".join(exported(format, items, indent=indent) for items in runs))
    assert export.format == format
    assert [record for _, record in export.records()] == ITEMS * 2


@pytest.mark.parametrize(
    ("format", "lines"), [("jsonl", [1, 2]), ("json", [2, 3]), ("csv", [2, 3]), ("xml", [3, 4])]
)
def test_lines_progress_and_hash(save, format, lines):
    data = gzip.compress(exported(format, ITEMS))
    export = save(f"{format}.gz", data)
    assert export.bytes_read == 0
    assert [line for line, _ in export.records()] == lines
    assert export.bytes_read == export.size == len(data)
    assert export.sha256 == hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("format", EXPORTERS)
def test_a_crawl_without_items_has_no_records(read, format):
    assert read(format, exported(format, [])) == read(format, b"") == []


@pytest.mark.parametrize("format", EXPORTERS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "cp1252"])
def test_encodings(read, format, encoding):
    assert read(format, exported(format, ITEMS).decode().encode(encoding)) == ITEMS


@pytest.mark.parametrize("format", ["jsonl", "csv", "xml"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_appended_feeds_with_a_mark_each(read, format, encoding):
    assert read(format, exported(format, ITEMS, encoding=encoding) * 2) == ITEMS * 2


@pytest.mark.parametrize(
    ("encoding", "title"), [("cp1251", "Чайник"), ("shift_jis", "やかん"), ("gbk", "水壶")]
)
def test_other_scripts_are_not_taken_for_western(read, encoding, title):
    data = f"sku,title\n1,{title}\n".encode(encoding)
    with pytest.raises(InputError, match=r"line 2: .*--encoding"):
        read("csv", data)
    assert read("csv", data, encoding=encoding) == [{"sku": "1", "title": title}]
    assert read("xml", exported("xml", [{"title": title}], encoding=encoding)) == [{"title": title}]


@pytest.mark.parametrize("gap", [0, 100_000])
@pytest.mark.parametrize("encodings", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_mixed_encodings_are_refused(read, gap, encodings):
    first, second = ("1,Café noir\n".encode(encoding) for encoding in encodings)
    with pytest.raises(InputError, match="mixes encodings"):
        read("csv", b"a,b\n" + first + b"2,x\n" * gap + second)


CLEAN = "sku,title,unit_price,listed\n042,Mug,1234.5,2024-05-03\n7,Pan,19.99,2024-05-15\n"
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Prices; May\n\n" + CLEAN,
    "padded title": "Prices,,,\n,,,\n" + CLEAN,
    "title with a comma": "Prices, May\n" + CLEAN.replace(",", ";"),
    "details": "Exported,today\nBy,us\n\n" + CLEAN,
    "comments": "# Exported: today\n# Source: a, b, c, d\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n7", "\n\n  \n7") + ",,,\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "day first": CLEAN.replace("2024-05-03", "03.05.2024").replace("2024-05-15", "15.05.2024"),
    "month first": CLEAN.replace("2024-05-03", "5/3/2024").replace("2024-05-15", "5/15/2024"),
    "month names": CLEAN.replace("2024-05-03", "3 May 2024").replace("2024-05-15", '"May 15, 2024"'),
    "header": CLEAN.replace("sku,title,unit_price", "SKU, Title ,Unit Price"),
    "appended in another order": CLEAN.split("7,")[0] + "title,sku,listed,unit_price\nPan,7,2024-05-15,19.99",
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it(read, way):
    expected = [
        {"sku": "042", "title": "Mug", "unit_price": "1234.5", "listed": "2024-05-03"},
        {"sku": "7", "title": "Pan", "unit_price": "19.99", "listed": "2024-05-15"},
    ]
    assert read("csv", SAVED[way], **DECLARED) == expected
    if way != "header":
        assert [(row["sku"], len(row)) for row in read("csv", SAVED[way])] == [("042", 4), ("7", 4)]


def test_values_are_not_taken_for_a_header_or_a_delimiter(read):
    assert read("csv", "name\na;b\n") == [{"name": "a;b"}]
    assert read("csv", "name\na;b\nc;d\n", delimiter=",") == [{"name": "a;b"}, {"name": "c;d"}]
    assert read("csv", "a,b\nsku,1\nb,2\n", fields=["sku"]) == [{"a": "sku", "b": "1"}, {"a": "b", "b": "2"}]


def test_files_of_one_dataset_get_the_same_names(tmp_path):
    (tmp_path / "a.csv").write_text("sku,unit_price\n1,2\n")
    (tmp_path / "b.jl").write_text('{"SKU": 1, "unitPrice": 2}\n{"sku": 1, "SKU": 3}\n{"SKU": 4}\n')
    first = open_export(tmp_path / "a.csv")
    list(first.records())
    second = open_export(tmp_path / "b.jl", ExportOptions().knowing(first.fields))
    assert [row for _, row in second.records()] == [
        {"sku": 1, "unit_price": 2},
        {"sku": 1, "SKU": 3},
        {"sku": 4},
    ]


@pytest.mark.parametrize(
    ("kind", "cells", "options", "expected"),
    [
        ("text", ["1,5", "03/05/2024"], {}, ["1,5", "03/05/2024"]),
        ("decimal", ["1.234", "-1,234", "2,5"], {}, ["1234", "-1.234", "2.5"]),
        ("decimal", ["1.234", "-1,234", "2.5"], {}, ["1.234", "-1234", "2.5"]),
        ("decimal", ["1.234", "1.000.000"], {}, ["1234", "1000000"]),
        ("decimal", ["1.234"], {"decimal_mark": ","}, ["1234"]),
        ("decimal", ["1\xa0234,5", "1,5E+3", "n/a", "007"], {}, ["1234.5", "1.5E+3", "n/a", "007"]),
        ("decimal", ["(1,5)", "2,5-"], {}, ["-1.5", "-2.5"]),
        ("price", ["1.299 €", "2,50 €", "$1,299"], {}, ["1299 €", "2,50 €", "$1,299"]),
        ("date", ["03/05/2024", "soon"], {"day_first": False}, ["2024-03-05", "soon"]),
        ("datetime", ["03/05/2024 8:30", "13/05/2024"], {}, ["2024-05-03T08:30:00", "2024-05-13"]),
    ],
)
def test_a_declared_column_is_decided_as_a_whole(read, kind, cells, options, expected):
    data = exported("csv", [{"n": n, "v": cell} for n, cell in enumerate(cells)])
    assert [row["v"] for row in read("csv", data, kinds={"v": kind}, **options)] == expected


def test_the_normaliser_reads_a_settled_price_as_it_was_settled(read):
    [row] = read("jsonl", '{"v": ["1,799 €"]}', kinds={"v": "price"}, decimal_mark=",")
    assert read_price(row["v"][0]).amount == Decimal("1.799")


@pytest.mark.parametrize(
    ("kind", "cells", "message"),
    [
        ("decimal", ["5", "1.234"], "line 3: v is '1.234'.*--decimal-mark"),
        ("price", ["1,234", "1,5", "1.5"], "line 2: v is '1,234'.*lines 3 and 4.*--decimal-mark"),
        ("date", ["01/02/2024"], "line 2: v is '01/02/2024'.*--day-first"),
        ("date", ["45427"], "line 2: v is '45427'.*four-digit year"),
        ("date", ["5/15/24"], "line 2: v is '5/15/24'.*four-digit year"),
    ],
)
def test_ambiguity_is_never_guessed(read, kind, cells, message):
    with pytest.raises(InputError, match=message):
        read("csv", "n;v\n" + "".join(f"1;{cell}\n" for cell in cells), kinds={"v": kind})


def test_json_numbers_keep_their_digits(read):
    numbers = ["19.99", "0.10000000000000000001", "1e400", "1e-400", "12345678901234567890123", "9" * 5000]
    record = '{"v": [' + ",".join(numbers) + "]}"
    for [row] in (read("jsonl", record), read("json", f"[{record}]")):
        assert row["v"] == [19.99, *map(Decimal, numbers[1:])]


def test_nested_xml(read):
    item = {"tags": ["a", "b"], "size": {"w": "1", "all": [["x"]]}, "note": "a\x1b\0\ufdd0b", "price": None}
    assert read("xml", exported("xml", [item], indent=2), kinds={"price": "price"}) == [item]
    assert read("xml", "<items/><items><item><a>1</a><a>2</a></item></items>") == [{"a": ["1", "2"]}]


@pytest.mark.parametrize(
    ("suffix", "data", "message"),
    [
        ("jsonl", '{"a": 1}\n{"a": "x', "line 2: .*cut short"),
        ("jsonl", '{"a": 1}\n\n[1]\n', "line 3: .*not a JSON object"),
        ("jsonl", '{"a": 1}{"a"\n', "line 1: .*follows the record"),
        ("jsonl", '{"a": 1e99999999999999999999}', "line 1: .*exponent"),
        ("jsonl", '{"S K U": 1, "SKU": 2}', "line 1: .*both name"),
        ("json", '[\n{"a": 1},\n{"a": 2}', r"line 3: .*closing '\]'"),
        ("json", '[\n{"a": 1}[\n{"a": 2}\n]', "line 2: .*damaged"),
        ("json", '[\n{\n"a": oops\n}]', "line 3: .*damaged"),
        ("csv", 'a,b\n1,2\n3,"x\ny\n', "line 3: .*never closed"),
        ("csv", "a,b,c\n1,2,3\n4,5", "line 3: .*2 cells"),
        ("csv", "a,b\n1,2,3\n4,5,6\n", "line 2: .*3 cells"),
        ("csv", ",a,b\n0,1,2\n1,3,4\n", "line 2: column 1 .*no name"),
        ("csv", "a,a\n1,2\n", "line 1: .*two columns"),
        ("csv", "Mug,19.99\nPan,5\n", "line 1: .*header row"),
        ("csv", "a,b,c\nx,y,2\nTotal,,2\n", "line 3: .*totals"),
        ("xml", "<items>\n<item><a>1</a></item>\n", "line 3: .*ends before"),
        ("xml", "<items></items>\n<items>\n<item><a>1</b>", "line 3: .*mismatched"),
        ("xml", '<!DOCTYPE items [<!ENTITY e "x">]><items>&e;</items>', "line 1: .*DOCTYPE"),
        ("xml", '<items>\n<item sku="1"/></items>', "line 2: .*attribute"),
        ("csv.gz", gzip.compress(b"a,b\n" + b"1,2\n" * 999, mtime=0)[:-4], r"line \d+: .*cut short"),
        ("csv.gz", gzip.compress(b"a,b\n1,2\n", mtime=0)[:-8] + bytes(8), r"line \d+: .*damaged"),
        ("csv", codecs.BOM_UTF16_LE + "a\nb\nc".encode("utf-16-le")[:-1], "line 3: .*encoding"),
        ("csv", b"PK\x03\x04", "workbook"),
    ],
)
def test_damage_names_its_line(read, suffix, data, message):
    with pytest.raises(InputError, match=message):
        read(suffix, data, fields=["sku"])


@pytest.mark.parametrize(
    ("suffix", "start", "filler"),
    [
        ("jsonl", b'{}\n{"a": "', b"x"),
        ("json", b'[\n{"a": "', b"x"),
        ("csv", b'a,b\n1,"', b"x" * 1023 + b"\n"),
        ("xml", b"<items>\n<item><a>", b"x"),
    ],
    ids=range(4),
)
def test_an_endless_record_is_refused_without_reading_on(save, suffix, start, filler):
    block = gzip.compress(filler * (2**20 // len(filler)))
    export = save(f"{suffix}.gz", gzip.compress(start) + block * 1000)
    with pytest.raises(InputError, match=r"line 2: .*16 MiB"):
        list(export.records())
    assert export.bytes_read < export.size / 4


@pytest.mark.parametrize("format", EXPORTERS)
def test_a_record_just_under_the_limit_is_read(read, format):
    items = [{"a": "x" * (MAX_RECORD_SIZE - 200), "b": "1"}, {"a": "x" * 500, "b": "2"}]
    assert read(format, exported(format, items)) == items


@pytest.mark.parametrize("format", ["jsonl", "json", "xml"])
def test_nesting_is_limited(read, format):
    def nested(depth):
        if format == "xml":
            return "<items><item>" + "<a>" * depth + "1" + "</a>" * depth + "</item></items>"
        record = '{"a":' * depth + '"1"' + "}" * depth
        return record if format == "jsonl" else f"[{record}]"

    assert json.dumps(read(format, nested(MAX_DEPTH))).count("{") == MAX_DEPTH
    for depth in (MAX_DEPTH + 1, 100_000):
        with pytest.raises(InputError, match=r"line 1: .*100 levels"):
            read(format, nested(depth))


def test_a_time_column(save):
    cells = ["2024-05-15T10:30:00+02:00", "15.05.2024 08:30", "1715761800", "1715761800000"]
    export = save("csv", "sku,Seen At\n" + "".join(f"1,{cell}\n" for cell in cells), time_field="seen_at")
    at = parse_time("2024-05-15T08:30:00Z", "")
    assert list(export.timed_records()) == [(line, at, {"sku": "1"}) for line in range(2, 6)]
    for data, message in [("sku,at\n1,\n", "line 2: .*not a time"), ("sku,b\n1,2\n", "line 2: .*no field")]:
        with pytest.raises(InputError, match=message):
            list(save("csv", data, time_field="at").timed_records())


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("books-2024-05-15T08-30-05.json", "2024-05-15T08:30:05"),
        ("2024-05-15T08-30-05+00-00.jl.gz", "2024-05-15T08:30:05"),
        ("3-2024-05-15T08-30-05.123456+00-00.jl", "2024-05-15T08:30:05.123456"),
        ("2024-05-15T08-30-05.123456-7.jl", "2024-05-15T08:30:05.123456"),
        ("2024-05-15T08-30-05-0001.jl", "2024-05-15T08:30:05"),
        ("2024-05-15T08-30-05-1000.jl", "2024-05-15T08:30:05"),
        ("2024-05-15T08:30:05-05:00.csv", "2024-05-15T13:30:05"),
        ("items_20240515_083005.csv", "2024-05-15T08:30:05"),
        ("20240515T0830Z.csv", "2024-05-15T08:30"),
        ("v2_20240515.csv", "2024-05-15"),
        ("2024_5_3 (1).csv", "2024-05-03"),
        ("2024-05-15-2.csv", "2024-05-15"),
        ("prices 15.05.2024.csv", "2024-05-15"),
        ("prices_May_15_2024.csv", "2024-05-15"),
        ("shop2_15May2024.csv", "2024-05-15"),
        ("items-1715761800.jl", "2024-05-15T08:30"),
        ("2024-05-15/items.csv", None),
        ("items-20241399.csv", None),
    ],
)
def test_the_time_in_a_name(name, time):
    assert time_from_name(name) == (time and parse_time(time, ""))


@pytest.mark.parametrize("name", ["01-02-2024.csv", "2024-05-01_2024-05-15.csv", "2024-05-15-0001.csv"])
def test_an_ambiguous_name(name):
    with pytest.raises(InputError, match="--at"):
        time_from_name(name)


def test_day_first_settles_a_name():
    assert time_from_name("01-02-2024.csv", day_first=True) == parse_time(
        datetime(2024, 2, 1, tzinfo=UTC), ""
    )


@pytest.mark.parametrize(
    "options", [{"encoding": "hex"}, {"encoding": "?"}, {"delimiter": ";;"}, {"decimal_mark": "x"}, {}]
)
def test_wrong_use(tmp_path, options):
    with pytest.raises(UsageError, match="|".join(options).replace("_", "-") or "doesn't exist"):
        open_export(tmp_path / "missing.csv", ExportOptions(**options))


TEXT = st.text(st.sampled_from('ab ,;\t|"\n<&>[]{}\\é書😀\u2028\x0b'), max_size=12)
RECORDS = st.lists(st.fixed_dictionaries({"sku": TEXT.map("k{}".format), "title": TEXT}), max_size=30)


@fuzz
@given(st.sampled_from(list(EXPORTERS)), RECORDS, st.sampled_from([None, 0, 2]), st.integers(1, 40))
def test_any_export_reads_back_wherever_chunks_end(read, format, items, indent, chunk_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "CHUNK_SIZE", chunk_size)
        assert read(format, exported(format, items, indent=indent) * 2) == items * 2


@fuzz
@given(st.sampled_from(["json", "xml"]), st.booleans(), st.data())
def test_a_cut_is_always_noticed(read, format, zipped, data):
    whole = gzip.compress(exported(format, ITEMS), mtime=0) if zipped else exported(format, ITEMS)
    with pytest.raises(InputError, match=r"line \d+"):
        read(format, whole[: data.draw(st.integers(2, len(whole) - 1))])


@settings(fuzz, max_examples=400)
@given(st.sampled_from(list(EXPORTERS)), st.lists(st.tuples(st.integers(0, 300), st.binary(max_size=4))))
def test_damage_gives_records_or_an_input_error(read, format, edits):
    data = bytearray(exported(format, ITEMS))
    for at, junk in edits:
        data[at : at + 2] = junk
    try:
        assert all(type(record) is dict for record in read(format, bytes(data), **DECLARED))
    except InputError as error:
        assert re.search(r"line \d+: |Save it as", str(error))
