from contextlib import closing
from datetime import UTC, date, datetime
from itertools import count

import pytest
from sqlalchemy import Engine, event

from scrapy_history import History
from scrapy_history.rules.times import to_datetime
from tests.support.recording import Past, Run, Visit, day, listing
from tests.support.retention import faults, history_on, killed_at
from tests.support.scheduling import RESTFUL

SHELF = dict.fromkeys("abcde", 1)


@pytest.fixture
def past(store_address, cleanup):
    return cleanup.enter_context(closing(Past(store_address, keep_bodies=True)))


def keys(items):
    return "".join(item.key for item in items)


def test_an_archived_item_is_updated_and_shows_for_the_time_when_it_was_active(past):
    past.add(Run(1, listing({"a": 1, "b": 1})), Run(5, listing(SHELF)))
    assert history_on(past, 6).archive(older_than="3d", dry_run=True).archived == 2
    assert history_on(past, 6).archive(older_than="3d").archived == 2
    past.add(Run(7, listing(SHELF | {"a": 2})))
    history = history_on(past, 8)
    assert (keys(history.current()), keys(history.archived())) == ("cde", "ab")
    assert past.events("a") == ["new", "changed"]
    assert (history.restore("a"), history.restore("a"), history.restore("c")) == (True, False, False)
    assert history_on(past, 9).archive(older_than="5d").archived == 0
    then = [keys(history.current(as_of=to_datetime(day(number)))) for number in (2, 5.5, 6, 7.5, 8, 10)]
    assert then == ["ab", "abcde", "cde", "cde", "acde", "acde"]
    assert past.item("a", "first_seen") == 1
    assert faults(history) == []


def test_by_last_seen(past):
    past.add(Run(1, listing(SHELF)), Run(5, listing({"a": 1}), reason="shutdown"))
    history_on(past, 6).archive(unseen_for="2d")
    assert keys(history_on(past, 6).current()) == "a"


def test_an_item_whose_page_is_not_due_is_not_unseen(project, shop, store_address):
    project.settings |= RESTFUL | {"HISTORY_ARCHIVE_UNSEEN_FOR": "2d", "HISTORY_REMOVE_AFTER": "never"}
    project.crawl("shop", 1)
    del shop["B6"]
    assert project.crawl("shop", 4).stats["history/not_due"] == 11
    with History.open(project.store) as history:
        assert keys(history.archived()) == "B6"


def test_by_a_date_that_has_passed(past):
    passed = [
        "15 May 2024",
        "2024-05-15",
        "15-05-2024",
        "May 15, 2024",
        date(2024, 5, 15),
        ["2024-05-16T08:00Z"],
    ]
    staying = [
        "16 May 2024",
        datetime(2024, 5, 16, 13, tzinfo=UTC),
        None,
        "9999-12-31",
        "soon",
        7,
        "01/06/2024",
    ]
    items = [{"sku": n, "price": 1, "closes": value} for n, value in enumerate(passed + staying)]
    past.add(Run(1, [Visit("/", items)]))
    history = History(past.store, lambda: datetime(2024, 5, 16, 12, tzinfo=UTC))
    done = history.archive(date_field="closes")
    assert (keys(history.archived()), done.unreadable) == ("012345", 3)
    assert "HISTORY_ARCHIVE_DAY_FIRST" in done.warning
    assert history.archive(date_field="closes", day_first=True).archived == 0
    assert history.archive(date_field="closes", day_first=False).archived == 1
    assert "Check the name" in history.archive(date_field="close").warning


def test_a_killed_archive_is_finished_by_the_next(past, store_address):
    past.add(Run(1, listing(SHELF)))
    history, left = history_on(past, 9), []
    for _ in count():
        if not killed_at(0, store_address, 9, "archive", older_than="1d"):
            break
        assert faults(history) == []
        left.append(keys(history.current()))
    assert left == ["cde", "e", "", ""], "the last write is the search index's"


def test_current_reads_no_archived_row(past):
    past.add(Run(1, listing(dict.fromkeys(range(2000), 1))), Run(5, listing(SHELF), reason="shutdown"))
    history_on(past, 6).archive(older_than="3d")
    past.store.db.analyse("items", "records", "versions")
    plans, explain = [], "EXPLAIN" if past.store.db.postgres else "EXPLAIN QUERY PLAN"

    def note_plan(tx, cursor, sql, params, *_):
        if "FROM items" in sql:
            plans.append(str(cursor.execute(f"{explain} {sql}", params).fetchall()))

    event.listen(Engine, "before_cursor_execute", note_plan)
    try:
        assert keys(history_on(past, 6).current()) == "abcde"
    finally:
        event.remove(Engine, "before_cursor_execute", note_plan)
    assert plans
    assert all("items_active" in plan for plan in plans)


def test_rules_in_settings_run_after_a_crawl_and_by_hand(project, shop):
    project.settings["HISTORY_ARCHIVE_DATE_FIELD"] = "stock"
    for product in shop.values():
        product.stock = "1 April 2025"
    shop["A1"].stock, shop["A2"].stock = "28 February 2025", "ask us"
    result = project.crawl("shop", 1)
    assert (result.stats["history/archived"], result.stats["history/unreadable_dates"]) == (1, 1)
    assert any("'ask us' of 'A2'" in warning for warning in result.warnings)
    assert [row["key"] for row in project.history("archived")] == ["A1"]
    assert project.history("restore", "A1") == [{"key": "A1", "restored": True}]
    with History.open(project.store) as history:
        (dataset,) = history.datasets()
    project.settings["HISTORY_ARCHIVE_OLDER_THAN"] = {dataset: "2d", "*": "never"}
    assert project.history("archive", day=4)[0]["archived"] == 11
    assert project.history("archive", "--older-than", "0", day=4)[0]["archived"] == 0


@pytest.mark.parametrize(
    "setting",
    [
        {"HISTORY_ARCHIVE_UNSEEN_FOR": {"shop": 30}},
        {"HISTORY_COLD_AFTER": "9d"},
        {"HISTORY_ARCHIVE_DAY_FIRST": "None"},
    ],
)
def test_a_bad_setting_stops_the_crawl_before_its_first_request(project, shop, setting):
    result = project.crawl("shop", settings=setting, errors=True)
    assert (result.items, next(iter(setting)) in result.log) == ([], True)
