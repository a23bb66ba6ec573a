import codecs
import gzip
import hashlib
import io
import json
import re
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import chain
from zipfile import ZipFile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_history.errors import InputError, UsageError
from scrapy_history.importing.readers import ExportOptions, open_export, source, time_from_name
from scrapy_history.rules.times import parse_time
from scrapy_history.rules.values.codec import MAX_DEPTH, MAX_RECORD_SIZE
from scrapy_history.rules.values.prices import read_price
from tests.support.exports import EXPORTERS, exported, workbook

ITEMS = [
    {"sku": "042", "title": "Café „Fuß“; <b>", "unit_price": "1234.5", "listed": "2024-05-03"},
    {"sku": "7", "title": 'Pan, 12"\nwide', "unit_price": "19.99", "listed": "2024-05-15"},
]
DECLARED = {"fields": ["sku", "title"], "kinds": {"unit_price": "price", "listed": "date"}}
fuzz = settings(max_examples=150, derandomize=True, deadline=None, database=None)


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


@pytest.mark.core
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-8-sig"])
def test_scrapys_json_feed_in_a_wide_encoding(read, monkeypatch, encoding):
    monkeypatch.setattr(source, "CHUNK_SIZE", 333)
    items = [*ITEMS, {"title": "}\u0a2c ],[\u5d0a"}] * 20
    for indent in (0, 2) if encoding == "utf-16-be" else (None, 0, 2):
        feeds = [exported("json", each, encoding=encoding, indent=indent) for each in ([], items, [], items)]
        assert read("json", b"".join(feeds)) == items * 2


@pytest.mark.core
@pytest.mark.parametrize(
    ("encoding", "title"),
    [
        *(("cp1252", title) for title in ("£5", "España", "à 5", "10 × 20", "Cuillère à café", "m²", "it’s")),
        ("cp1251", "Чайник большой, ложка столовая, нож кухонный из стали, кастрюля с крышкой"),
        ("cp1250", "Łyżka"),
        ("gbk", "不锈钢水壶"),
    ],
)
def test_an_encoding_that_is_not_unicode_is_named_and_shown(save, read, encoding, title):
    items = [{"title": "plain"}] * 30_000 + [{"title": title}]
    data = b"title\n" + b"plain\n" * 30_000 + f'"{title}"\n'.encode(encoding)
    export = save("csv", data)
    as_read = list(export.records())[-1][1]["title"]
    [remark] = export.remarks
    assert f'read as {export.encoding}. One line reads: "{as_read}"' in remark
    assert "--encoding" in remark
    assert (as_read == title) is (encoding == "cp1252")
    export = save("csv", data, encoding=encoding)
    assert ([record for _, record in export.records()], export.remarks) == (items, [])
    assert read("xml", exported("xml", items[-1:], encoding=encoding)) == items[-1:]


@pytest.mark.parametrize("text", ["é", "\x1b[0m é", "<meta charset=koi8-r> é", "+AGEAYgBj- ~{ab~}", "\0\1é"])
def test_utf8_is_read_without_a_word_however_late_and_odd(save, monkeypatch, text):
    monkeypatch.setattr(source, "CHUNK_SIZE", 1)
    for gap in (0, 125, 500):
        export = save("csv", "abcd\n" + "x\n" * gap + text)
        assert (list(export.records())[-1][1], export.remarks) == ({"abcd": text}, [])


def test_the_warning_suggests_the_likeliest_other_encoding(save):
    export = save("csv", "sku,title\n1,Чайник большой из стали\n2,Ложка столовая\n".encode("cp1251"))
    list(export.records())
    assert export.remarks[0].endswith("like cp1251.")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf16_is_read_whatever_its_script(read, encoding):
    title = "ステンレス製の大きなやかんと台所用の包丁です" * 3
    assert read("csv", ("title\n" + f"{title}\n" * 50).encode(encoding)) == [{"title": title}] * 50


def test_a_refusal_suggests_the_likeliest_encoding(read):
    data = ("sku,title\n" + "1,ステンレス製の大きなやかんと台所用の包丁です\n" * 9).encode("cp932")
    with pytest.raises(InputError, match="like cp932"):
        read("csv", data)


@pytest.mark.parametrize("gap", [0, 100_000])
def test_the_option_leaves_a_utf8_file_of_the_same_batch_alone(read, gap):
    for encoding in ("utf-8", "cp1251"):
        data = ("title\n" + "x\n" * gap + "Ложка\n").encode(encoding)
        assert read("csv", data, encoding="cp1251")[-1] == {"title": "Ложка"}


def test_a_control_character_makes_no_western_file_binary(read):
    assert read("csv", "a\nCafé\x1f noir\n".encode("cp1252")) == [{"a": "Café\x1f noir"}]


def test_a_mark_outranks_the_option_and_a_declaration_is_obeyed(read):
    for encoding in ("utf-8-sig", "utf-16", "utf-32-be"):
        assert read("csv", "a\né\n".encode(encoding), encoding="cp1251") == [{"a": "é"}]
    for encoding, title in [("iso-8859-2", "Świeża"), ("iso2022_jp", "やかん")]:
        assert read("xml", exported("xml", [{"a": title}], encoding=encoding)) == [{"a": title}]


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


# The row in question is marked.
FURTHER_HEADERS = [
    "sku,name,colour A,Cup,red B,Jug,blue *sku,name,size C,Pan,big",
    "sku,name,colour A1,Cup,red *size,name,sku big,Pan,C1",
    "sku,name,price a,Cup,5 b,Jug,6 *sku,name,stock a,Cup,7 b,Jug,8",
    "sku,name,price a,Cup,5 *sku,name,brand b,Jug,Acme",
    "sku,name,brand,price a,Cup,x,5 *sku,name,brand,stock b,Jug,y,7",
    "sku,name,price a,Cup,5 *sku,name, b,Jug,",
    "word,kind,link fig,fruit,date *link,kind,word oak,tree,elm",
    "word,kind,link fig,fruit,date *word,kind,link,count oak,tree,elm,1",
    "word,kind,link fig,fruit,date *kind,word tree,oak",
    "url https://a.example/ *url https://b.example/",
    "word apple pear *word pear apple fig",
]
LOOKALIKES = [
    "word,kind,link fig,fruit,date *kind,noun,word oak,tree,elm",
    "word,kind,link fig,fruit,date *kind,,word",
    "word,kind,link fig,fruit,date *word,kind,noun",
    "name,type,description price,12,cost *name,text,description size,3,width note,text,remark",
    "name,type,description note,text,remark *name,text,description size,int,width",
    "code,word A1,fig *word,code B2,oak",
    "word apple *word",
]
UNDECIDED = [
    "name,type,description price,12,cost *name,text,description size,3,width",
    "name,type,description price,int,cost *name,text,description size,int,width",
    "sku,name,price a,Cup,5 *sku,name,stock b,Jug,7",
    "word apple *word pear",
]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("table", FURTHER_HEADERS + LOOKALIKES + UNDECIDED)
def test_a_row_with_names_of_columns_goes_by_the_rows_around_it_or_by_an_option(save, read, table, suffix):
    at = [row[0] for row in table.split()].index("*")
    rows = [row.split(",") for row in table.replace("*", "").split()]
    data = workbook(A=rows) if suffix == "xlsx" else "\n".join(map(",".join, rows))

    def items(header, *rest):
        return [{name: cell for name, cell in zip(header, row, strict=True) if name} for row in rest]

    as_header = items(*rows[:at]) + items(*rows[at:])
    assert read(suffix, data, header_lines=[at + 1]) == as_header
    if len(rows[at]) == len(rows[0]):
        assert read(suffix, data, item_lines=[at + 1]) == items(*rows)
    if table in UNDECIDED:
        with pytest.raises(InputError, match=f"line {at + 1}: .*--item-line {at + 1} or --header-line"):
            read(suffix, data)
        return
    export = save(suffix, data)
    is_header = table in FURTHER_HEADERS
    assert [record for _, record in export.records()] == (as_header if is_header else items(*rows))
    [remark] = export.remarks
    assert remark.endswith(f"--{'item' if is_header else 'header'}-line {at + 1}.")


def test_a_row_that_would_leave_values_unnamed_is_an_item_and_an_earlier_header_never(read):
    assert len(read("csv", "word,kind,link\nfig,fruit,date\nword,,link\noak,tree,elm\n")) == 3
    rows = read("csv", "sku,name,price\na,Cup,5\nsku,name,stock\na,Cup,1\nsku,name,price\nb,Jug,7\n")
    assert rows[2:] == [{"sku": "b", "name": "Jug", "price": "7"}]


def test_long_appended_feeds_lose_no_row_to_the_look_ahead(read):
    sizes = [("price", 450), ("stock", 3), ("weight", 300)]
    feeds = [[{"sku": f"k{n}", "name": "Cup", last: "1"} for n in range(size)] for last, size in sizes]
    assert read("csv", b"".join(exported("csv", feed) for feed in feeds)) == list(chain(*feeds))


def test_an_appended_feed_with_more_columns_does_not_make_a_title_of_the_first(read):
    rows = read("csv", "sku,title\na,Cup\nsku,title,listed\nb,Jug,\n", **DECLARED)
    assert [row["sku"] for row in rows] == ["a", "b"]


TWO = [{"sku": "a", "offers": [{"price": 1}]}, {"sku": "b", "offers": []}]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ({"total": 12345678, "url": "x", "tags": ["x"], "Rows": TWO, "next": None}, {}, TWO),
        ({"data": {"page": 1.5e10, "rows": TWO}}, {"fields": ["sku", "url"]}, TWO),
        ({"old": TWO[:1], "a.b": {"rows": TWO}}, {"records": "a.b.rows"}, TWO),
        ([{"rows": TWO[:1]}, {"rows": TWO[1:]}], {"records": "rows"}, TWO),
        ({"rows": [], "total": 0}, {"fields": ["sku"]}, []),
        (TWO[0], {"fields": ["sku", "price"]}, TWO[:1]),
        (TWO[0], {}, TWO[:1]),
        ({"id": 7, "rows": TWO}, {}, TWO),
        ({"id": 7, "rows": TWO}, {"records": "."}, [{"id": 7, "rows": TWO}]),
        ([{"rows": []}, {"rows": TWO}], {"records": "rows"}, TWO),
    ],
)
def test_json_in_a_wrapper(read, monkeypatch, content, options, expected, indent):
    monkeypatch.setattr(source, "CHUNK_SIZE", 3)
    assert read("json", " " * 250 + json.dumps(content, indent=indent), **options) == expected


def test_a_list_that_was_chosen_is_named_with_what_was_left_out(save):
    export = save("json", json.dumps({"name": "Cup", "data": {"price": 1, "sizes": [{"size": "S"}]}}))
    assert [record for _, record in export.records()] == [{"size": "S"}]
    [remark] = export.remarks
    assert "the list 'data.sizes' was read, and 'name', 'data.price' left out" in remark
    assert "`--records .`" in remark


def test_a_wrapper_may_outgrow_a_record_and_an_item_is_no_wrapper(read):
    rows = [{"sku": "x" * 2**20}] * 17
    assert read("json", json.dumps({"rows": rows})) == rows
    assert read("jsonl", json.dumps(TWO[0])) == TWO[:1]
    assert read("json", "\n".join(map(json.dumps, TWO))) == TWO


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (json.dumps({"a": TWO, "b": {"c": TWO}}), {}, "several lists: 'a', 'b.c'. Name one with --records"),
        (json.dumps({"a": TWO}), {"records": "b"}, "no list at 'b'. Give --records one of 'a'"),
        (json.dumps({"a": TWO})[:-2], {}, "line 1: .*cut short"),
        ('{"a": [{}, 5]}', {"records": "a"}, "not a JSON object"),
        (workbook(A=[["a"]], B=[["b"]]), {}, "several sheets: 'A', 'B'. Name one with --records"),
        (workbook(A=[["a"]]), {"records": "B"}, "no sheet 'B'"),
        (workbook(A=[["a", "b"], [1, "=A2"]]), {}, "line 2: the cell B2 has a formula but no result"),
        (workbook(A=[["a"]])[:-50], {}, "damaged"),
        ('{"a": [{}]}\n{"error": "busy"}\n{"a": []}', {"records": "a"}, "line 2: this page has no list"),
        ('{"a": null}\n{"a": [{}]}', {"records": "a"}, "line 1: this page has no list"),
        ('{"p": [{"a": [{}]},\n{"a": {}}]}', {"records": "p.a"}, "line 2: this page has no list"),
        ('[{"a": [{}]},\nnull]', {"records": "a"}, "line 2: this page has no list"),
        ("a,b\n1,2\n", {"format": "csv", "header_lines": [9]}, "line 9: no row"),
    ],
    ids=range(13),
)
def test_records_that_cannot_be_found(read, data, options, message):
    with pytest.raises(InputError, match=message):
        read("json", data, **options)


def test_a_formula_is_read_as_its_result_and_a_stated_size_is_not_believed(read):
    saved = io.BytesIO()
    data = workbook(A=[["a", "b"], [1, 2], [3, "=A3*2"], [4, 5]])
    with ZipFile(io.BytesIO(data)) as old, ZipFile(saved, "w") as new:
        for name in old.namelist():
            new.writestr(
                name, re.sub(rb"<v ?/>|<v></v>", b"<v>6</v>", old.read(name)).replace(b"A1:B4", b"A1:A2")
            )
    assert [row["b"] for row in read("xlsx", saved.getvalue())] == [2, 6, 5]


@pytest.mark.core
def test_a_workbook(save, read, monkeypatch):
    def pad(book):
        book["Items"]["B4"].number_format = "000"

    rows = [
        ["Prices in May"],
        [],
        [None, "SKU", "Unit Price", "listed", "note"],
        [None, 42, 1234.5, date(2024, 5, 3), True],
        [],
        [None, "7", "19,99", datetime.fromisoformat("2024-05-15T08:30")],
    ]
    data = workbook(pad, Notes=[["Made by us"]], Items=rows, Blank=[])
    export = save("bin", data, **DECLARED)
    assert list(export.records()) == [
        (4, {"sku": "042", "unit_price": 1234.5, "listed": rows[3][3], "note": True}),
        (6, {"sku": "7", "unit_price": "19.99", "listed": rows[5][3], "note": ""}),
    ]
    assert "only the sheet 'Items' was read, and not 'Notes'" in export.remarks[0]
    assert read("xlsx", data, records="Blank") == []
    with pytest.raises(InputError, match=r"line 2: listed is '45415'.*four-digit year"):
        read("xlsx", workbook(A=[["listed"], [45415]]), **DECLARED)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(UsageError, match=r"scrapy-item-history\[xlsx\]"):
        read("xlsx", data)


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
        ("price", ["1.2345E+03", "1,5E+03", "1e-05"], {}, ["1234.5", "1500", "0.00001"]),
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
