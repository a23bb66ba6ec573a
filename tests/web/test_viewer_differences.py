"""Differences and charts: true to their input, whatever it is."""

from datetime import UTC, datetime, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_history.rules.values.text_diff import Differ, side_by_side
from scrapy_history.web.charts import Step, step_chart
from scrapy_history.web.sources import decode, find_value

QUICK = settings(derandomize=True, max_examples=60, deadline=None, database=None)
TEXTS = st.lists(st.sampled_from(["a", "b ", "18.00", ". ", "\n", "word " * 150, "é"]), max_size=40).map(
    "".join
)


def changes(old, new):
    return [tuple(piece) for piece in Differ().words(old, new) if piece.kind != "same"]


@QUICK
@given(TEXTS, TEXTS)
def test_pieces_add_up_to_both_texts(old, new):
    pieces = Differ().words(old, new)
    assert "".join(text for kind, text in pieces if kind != "new") == old
    assert "".join(text for kind, text in pieces if kind != "old") == new


def test_numbers_and_phrases_change_whole():
    assert changes("now 20.00 each", "now 20.50 each") == [("old", "20.00"), ("new", "20.50")]
    assert changes("a big red pan", "a small blue pan") == [("old", "big red"), ("new", "small blue")]


def test_words_far_apart_in_a_long_document_are_found():
    terms = "".join(f"Clause {n} binds you to the terms. " for n in range(5000))
    new = terms.replace("Clause 3 binds", "Clause 3 invites").replace("4990 binds you", "4990 binds us")
    assert changes(terms, new) == [("old", "binds"), ("new", "invites"), ("old", "you"), ("new", "us")]


@QUICK
@given(*[st.lists(st.sampled_from("abcdefgh"), max_size=70)] * 2)
def test_paging_shows_every_changed_line_once(old, new):
    whole, count = side_by_side(old, new, 0, 1000)
    parts = [row for start in range(0, count, 7) for row in side_by_side(old, new, start, 7)[0]]
    assert [row for row in parts if row.changed] == [row for row in whole if row.changed]
    assert sum(row.changed for row in whole) == count and bool(count) == (old != new)


@QUICK
@given(st.lists(st.floats(-1e99, 1e99), min_size=1, max_size=5), st.sampled_from([0, 1e-6, 1, 4000, 1e8]))
def test_a_chart_stays_inside_its_plot(values, seconds):
    times = [datetime(2025, 3, 1, 6, tzinfo=UTC) + timedelta(seconds=n * seconds) for n in range(6)]
    chart = step_chart("", [Step(*times[n : n + 2], v, None, "", "") for n, v in enumerate(values)], [])
    assert all(0 <= dot.x <= 100 and 0 <= dot.y <= 100 for dot in chart.dots)
    assert 2 <= len(chart.y_ticks) <= 7


def test_encodings():
    assert decode("café".encode("cp1252"), None) == ("café", "cp1252")
    assert decode('<meta charset="shift_jis">釜'.encode("shift_jis"), "text/html")[0].endswith("釜")
    assert decode("café".encode("utf-16"), "text/html; charset=ascii")[0] == "café"
    assert decode("café".encode(), "text/html; charset=base64")[0] == "café"


def test_a_value_is_not_found_inside_another():
    assert find_value("in 2018\nonly 18 left", "18")[0] == 2
    assert find_value("in 2018", "18") is None
