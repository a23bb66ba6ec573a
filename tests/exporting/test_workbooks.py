import sys
import zipfile
from contextlib import closing
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from scrapy_history import History
from scrapy_history.errors import UsageError
from scrapy_history.exporting.writers import Column, workbook, write_table
from scrapy_history.rules.values.cell_text import from_cell_text, to_cell_text
from tests.support.recording import Past, Run, Visit, schema

pytestmark = pytest.mark.core
NOON = datetime.fromisoformat("2024-05-15T12:00:00.250")


def written(tmp_path, values, type="text"):
    write_table(tmp_path / "t.xlsx", [Column("value", type)], ([value] for value in values))
    return [cell for [cell] in openpyxl.load_workbook(tmp_path / "t.xlsx").active.iter_rows(min_row=2)]


def test_cells_have_their_values_types(tmp_path):
    same = [-3, 0, 10**15 - 1, 0.1 + 0.2, 1e300, True, False, NOON, "on request"]
    others = [Decimal("19.90"), date(2024, 5, 15), NOON.replace(tzinfo=timezone(timedelta(hours=2)))]
    cells = written(tmp_path, [*same, *others], "number")
    assert [(type(cell.value), cell.value) for cell in cells[: len(same)]] == [(type(v), v) for v in same]
    assert [str(cell.value) for cell in cells[len(same) :]] == [
        "19.9",
        "2024-05-15 00:00:00",
        "2024-05-15 10:00:00.250000",
    ]
    assert [cell.value for cell in written(tmp_path, [{"a": [1, None]}], "json")] == ['{"a":[1,null]}']


def test_what_a_typed_cell_would_change_is_text(tmp_path):
    numbers = [10**15 + 1, -(10**400), Decimal("0.12345678901234567"), Decimal("1E+400"), 5e-324]
    values = [*numbers, date(1899, 12, 31), float("nan")]
    assert [cell.value for cell in written(tmp_path, values)] == [*map(str, values[:-1]), "NaN"]


def test_text_stays_text(tmp_path):
    plain = ["007", "=1+1", "+1", "@A1", "#N/A", "TRUE", "2024-05-15", " a\r\n\tb ", "'x", "<b>&amp;", "😀"]
    spelled = ["\0\x1b[0m", "_x000D_", "_x0041\x01", "\ud800\uffff"]
    cells = written(tmp_path, [*plain, *spelled])
    assert [cell.value for cell in cells[: len(plain)]] == plain
    assert [unescape(cell.value) for cell in cells[len(plain) :]] == spelled
    assert {(cell.data_type, cell.quotePrefix) for cell in cells} == {("s", True)}
    assert b"<f>" not in zipfile.ZipFile(tmp_path / "t.xlsx").read("xl/worksheets/sheet1.xml")


@settings(max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["_", "_x", "x", "005F", "000d", "0041", "\x01", "\udc00"])).map("".join))
def test_any_text_is_spelled_so_that_it_reads_back(text):
    assert unescape(to_cell_text(text)) == from_cell_text(to_cell_text(text)) == text


@pytest.mark.parametrize("text", ["a" * 32_768, "😀" * 40_000, "\x01_x0041_" * 9000], ids=len)
def test_a_long_text_goes_on_in_further_columns(tmp_path, caplog, text):
    columns = [Column("=text"), Column("=text (2)")]
    write_table(tmp_path / "t.xlsx", columns, [["a" * 32_767, 1], [text, 2]])
    headings, fitting, (first, own, *rest) = openpyxl.load_workbook(tmp_path / "t.xlsx").active.values
    assert headings[:3] == ("=text", "=text (2)", "_=text (2)")
    assert fitting[:3] == ("a" * 32_767, 1, None)
    assert ("".join(map(unescape, [first, *rest])), own) == (text, 2)
    assert max(len(part.encode("utf-16-le")) for part in (first, *rest)) <= 2 * 32_767
    assert "too long for a cell" in caplog.text


@pytest.mark.parametrize("count, sheets", [(0, [[]]), (2, [[0, 1]]), (5, [[0, 1], [2, 3], [4]])])
def test_rows_go_on_in_further_sheets(tmp_path, monkeypatch, caplog, count, sheets):
    monkeypatch.setattr(workbook, "SHEET_ROWS", 3)
    assert write_table(tmp_path / "t.xlsx", [Column("n")], ([n] for n in range(count))) == count
    found = [[n for [n] in sheet.values] for sheet in openpyxl.load_workbook(tmp_path / "t.xlsx")]
    assert found == [["n", *rows] for rows in sheets]
    assert ("3 sheets" in caplog.text) == (count == 5)


def test_what_cannot_be_written_leaves_no_file(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="16,384 columns"):
        write_table(tmp_path / "t.xlsx", [Column(str(n)) for n in range(16_385)], [])
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(UsageError, match="pip install"):
        write_table(tmp_path / "t.xlsx", [Column("n")], [])
    assert list(tmp_path.iterdir()) == []


def test_import_reads_an_export_and_a_curated_one_back(tmp_path):
    items = [
        {"sku": "007", "note": "=1+1", "n": 10**18 + 1, "weight": 0.1 + 0.2, "since": date(2024, 5, 15)},
        {"sku": "1e3", "note": "#N/A\r\n", "n": 2, "weight": 1.5, "since": date(2024, 5, 16)},
    ]
    for name in ("north", "south"):
        with closing(Past(tmp_path / "store", name)) as past:
            past.add(Run(1, [Visit("/", items)], schema=schema(sku="key")))
    items[0]["n"] = str(items[0]["n"])
    with History.open(tmp_path / "store") as history:
        history.export(tmp_path / "export.xlsx", dataset="north")
        history.curate(tmp_path / "curated.xlsx", ["north", "south"], on="sku")
        for name in ("export", "curated"):
            history.import_files(
                tmp_path / f"{name}.xlsx", dataset=name, at="2025-01-01", fields={"sku": "key"}
            )
            found = [item.values for item in history.current(dataset=name)]
            assert [{field: values[field] for field in items[0]} for values in found] == items
