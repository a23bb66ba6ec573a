import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import psycopg
import pytest
from sqlalchemy import text

from scrapy_history import History
from scrapy_history.store.overrules import overrule
from scrapy_history.store.settling.settle import settle_so_far
from tests.support.recording import Past, Run, Visit, day, listing, schema
from tests.support.sql import ask, connect

TYPED = schema(sku="key", price="tracked:price", until="tracked:date", stock="tracked")


@pytest.fixture
def past(store_address):
    with closing(Past(store_address)) as past:
        yield past


def run(number, *items, schema=TYPED):
    return Run(number, [Visit("/", list(items))], schema=schema)


def test_each_field_has_a_typed_column(past, store_address):
    seen = datetime(2024, 5, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    item = {
        "sku": "a",
        "price": "€1,299.50",
        "until": "15 May 2024",
        "stock": True,
        "weight": Decimal("1.50"),
    }
    past.add(run(1, item | {"seen": seen, "tags": ["x", "y"], "title": " A  b "}))
    where = "price > 999 AND weight = 1.5 AND until < '2024-05-16' AND stock AND last_seen > '2024-10-05'"
    sql = f"SELECT key, price, price_currency, until, seen, title FROM shop__current WHERE {where}"
    assert ask(store_address, sql) == [("a", 1299.5, "EUR", "2024-05-15", "2024-05-01 10:00:00", " A  b ")]
    assert ask(store_address, "SELECT tags FROM shop__current") == [('["x","y"]',)]


def test_removed_and_archived_items_leave_the_current_view(past, store_address):
    prices = dict.fromkeys("abcdefgh", 1)
    past.add(Run(1, listing(prices | {"gone": 1})), Run(2, listing(prices)), Run(3, listing(prices)))
    with past.store.db.write() as tx:
        tx.execute(text("UPDATE items SET archived_at = :at WHERE key = 'a'"), {"at": day(4)})
    assert [key for (key,) in ask(store_address, "SELECT key FROM shop__current ORDER BY 1")] == [*"bcdefgh"]
    assert ask(store_address, "SELECT key, price, archived_at FROM shop__archived") == [
        ("a", 1, "2024-10-08 00:00:00")
    ]
    assert ask(store_address, "SELECT key, valid_to FROM shop__versions WHERE removed") == [
        ("gone", "2024-10-06 00:00:00")
    ]


def test_changes_have_a_row_for_each_field_that_differs(past, store_address):
    past.add(run(1, {"sku": "a", "price": "$20", "stock": "in", "note": "x"}))
    wider = schema(sku="key", price="tracked:price", stock="tracked", note="tracked")
    past.add(run(2, {"sku": "a", "price": "$18.50", "note": "x"}, schema=wider))
    sql = "SELECT field, old_value, new_value, new_number, new_currency, run FROM shop__changes ORDER BY 1"
    assert ask(store_address, sql) == [
        ("price", "20 USD", "18.5 USD", 18.5, "USD", 2),
        ("stock", "in", None, None, None, 2),
    ]


def test_runs_and_pages(past, store_address):
    number = past.add(Run(1, [Visit("/"), Visit("/p", [{"sku": "a", "price": 1}], "/")]))
    assert ask(store_address, "SELECT dataset, verdict, items, extractor FROM history_runs") == [
        ("shop", "complete", 1, "v1")
    ]
    sql = "SELECT url, parent_url, outcome, length(body_sha256) FROM history_pages WHERE items > 0"
    assert ask(store_address, sql) == [("https://shop.example/p", "https://shop.example/", "answered", 64)]
    overrule(past.store, number, "reject")
    assert ask(store_address, "SELECT verdict FROM history_runs") == [("rejected",)]
    assert ask(store_address, "SELECT * FROM shop__current") == []


ODD = [
    *("N/A", "nul\0 \ud800", 10**4250, float("nan"), Decimal("1e999999999"), Decimal("NaN7"), b"\xff", [[]]),
    *({"$date": "junk"}, {"$date": "junk", "$datetime": "junk", "$decimal": "x"}, {"amount": "x"}, {1: 2}),
    *(datetime(1, 1, 1, tzinfo=timezone(timedelta(hours=23, seconds=1))), date.max, ["$date"], ("a", 1)),
]


def test_odd_values_break_no_view_and_change_no_type(past, store_address):
    usual = {"n": 5, "d": date(2024, 1, 2), "t": datetime(2024, 1, 2, tzinfo=UTC), "b": True, "price": "$5"}
    roles = schema(sku="key", price="tracked:price", n="tracked", d="tracked")
    items = [{"sku": f"usual{n}", **usual} for n in range(40)]
    odd = [{"sku": f"odd{n}", **dict.fromkeys(usual, value)} for n, value in enumerate(ODD)]
    past.add(run(1, *items, *({**item, **usual} for item in odd), schema=roles))
    past.add(run(2, *items, *odd, {"sku": "name", "n": 1, "a\0": 1}, schema=roles))
    for view in ("current", "versions", "changes"):
        assert ask(store_address, f"SELECT count(*) FROM shop__{view}")[0][0] > len(ODD) - 2
        with closing(connect(store_address)) as connection:
            cast = "v::text" if "://" in store_address else "*"
            assert connection.execute(f"SELECT {cast} FROM shop__{view} v").fetchall()
    sql = "SELECT count(*) FROM shop__current WHERE n + 1 = 6 AND price = 5 AND d = '2024-01-02' AND b"
    sql += " AND key LIKE 'usual%'"
    assert ask(store_address, sql) == [(40,)]
    assert ask(store_address, "SELECT n, price FROM shop__current WHERE key = 'odd0'") == [(None, None)]


def test_no_name_collides_or_becomes_sql(store_address):
    fields = ["key", "Key", "price_currency", "order", "größe", "1st", "", "a.b[0]", "100%s ?", "line\nbreak"]
    fields += ['"; DROP TABLE items; --', "'); DROP TABLE items; --", "back\\slash\\", "é" * 70, "é" * 71]
    names = ["shop", "Shop", "sqlite", 'x"; DROP TABLE items; --', "é" * 70, "é" * 71]
    for name in names:
        with closing(Past(store_address, name)) as past:
            values = {field: f"{name} {n}" for n, field in enumerate(fields)}
            past.add(run(1, {"sku": "a", "price": "$1", **values}))
    with History.open(store_address) as history:
        made = {views.dataset: views for views in history.refresh_views()}
    assert (made["shop"].current, made["Shop"].current) == ("shop__current", "shop_2__current")
    assert len({views.current for views in made.values()}) == len(names)
    for name, views in made.items():
        columns = {column.field: column.name for column in views.columns if column.type == "text"}
        assert (columns["key"], columns["Key"], columns["1st"]) == ("key_2", "key_3", "field_1st")
        select = ", ".join(f'"{columns[field]}"' for field in fields)
        assert ask(store_address, f'SELECT key, {select} FROM "{views.current}"') == [
            ("a", *(f"{name} {n}" for n in range(len(fields))))
        ]


def test_a_very_wide_dataset_and_one_with_no_tracked_field(past, store_address):
    wide = {f"f{n:03}": n for n in range(520)}
    roles = schema(sku="key")
    past.add(
        run(1, {"sku": "a", **wide}, schema=roles), run(2, {"sku": "a", **wide, "f001": 9}, schema=roles)
    )
    assert ask(store_address, "SELECT f498 FROM shop__current") == [(498,)]
    assert ask(store_address, "SELECT field, old_value, new_number FROM shop__changes") == [("f001", "1", 9)]
    with closing(Past(store_address, "keys")) as keys:
        keys.add(Run(1, [Visit("/keys", [{"sku": "a"}])], schema=roles))
    assert ask(store_address, "SELECT * FROM keys__changes") == []


def test_the_current_view_passes_archived_items_by(tmp_path):
    with closing(Past(tmp_path)) as past:
        past.add(run(1, {"sku": "a", "price": "1"}))
    assert "items_active" in str(ask(str(tmp_path), "EXPLAIN QUERY PLAN SELECT * FROM shop__current"))


def test_views_are_made_again_only_when_fields_change(tmp_path):
    def stamp():
        return ask(str(tmp_path), "PRAGMA schema_version")

    with closing(Past(tmp_path)) as past:
        past.add(run(1, {"sku": "a", "price": "1"}))
        before = stamp()
        past.add(run(2, {"sku": "a", "price": "2"}))
        assert stamp() == before
        past.add(run(3, {"sku": "a", "price": "2", "colour": "red"}))
        assert ask(str(tmp_path), "SELECT colour FROM shop__current") == [("red",)]
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as connection:
        connection.execute("DROP VIEW shop__current")
    with History.open(tmp_path) as history:
        history.refresh_views()
    assert ask(str(tmp_path), "SELECT colour FROM shop__current") == [("red",)]


def test_a_long_first_crawl_has_its_columns_before_it_ends(past, store_address):
    recording = past.begin(run(1, {"sku": "a", "price": "1", "size": 3}))
    recording.write()
    assert settle_so_far(past.store, recording.process.run, 0)
    assert ask(store_address, "SELECT size + 1 FROM shop__current") == [(4,)]
    recording.end()


def test_a_users_view_survives_new_fields_and_types(past, store_address, caplog):
    past.add(run(1, {"sku": "a", "price": "$1"}, schema=schema(sku="key", price="tracked")))
    ask(store_address, "CREATE VIEW mine AS SELECT key, price FROM shop__current")
    past.add(run(2, {"sku": "a", "price": "$2", "colour": "red"}))
    assert past.verdicts() == ["complete", "complete"]
    assert ask(store_address, "SELECT key, colour FROM mine JOIN shop__current USING (key)") == [("a", "red")]
    assert ("Drop your views" in caplog.text) == ("://" in store_address)
    ask(store_address, "DROP VIEW mine")
    past.add(run(3, {"sku": "a", "price": "$2"}))
    assert ask(store_address, "SELECT price, price_currency FROM shop__current") == [(2, "USD")]


def test_an_open_reader_never_holds_up_a_run(past, store_address, caplog):
    past.add(run(1, {"sku": "a", "price": "1"}))
    with closing(connect(store_address)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM shop__current").fetchall()
        past.add(run(2, {"sku": "a", "price": "2", "colour": "red"}))
        assert ask(store_address, "SELECT price FROM shop__current") == [(2,)]
        assert ("A reader's open transaction" in caplog.text) == isinstance(reader, psycopg.Connection)
    past.add(run(3, {"sku": "a", "price": "2", "colour": "red"}))
    assert ask(store_address, "SELECT colour FROM shop__current") == [("red",)]
