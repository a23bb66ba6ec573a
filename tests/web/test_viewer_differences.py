"""Differences and charts: true to their input, whatever it is."""

from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_history.rules.values.text_diff import Differ, side_by_side
from scrapy_history.web.charts import Bar, Step, bar_chart, lines_chart
from scrapy_history.web.field_diff import field
from scrapy_history.web.sources import decode
from scrapy_history.web.words import text_of

START = datetime(2025, 3, 1, 3, 0, 5, tzinfo=UTC)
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
    chart = lines_chart("", {"": [Step(*times[n : n + 2], v, None, "", "") for n, v in enumerate(values)]})
    assert all(0 <= dot.x <= 100 and 0 <= dot.y <= 100 for dot in chart.dots)
    assert 2 <= len(chart.y_ticks) <= 7


def test_encodings():
    assert decode("café".encode("cp1252"), None) == ("café", "cp1252")
    assert decode('<meta charset="shift_jis">釜'.encode("shift_jis"), "text/html")[0].endswith("釜")
    assert decode("café".encode("utf-16"), "text/html; charset=ascii")[0] == "café"
    assert decode("café".encode(), "text/html; charset=base64")[0] == "café"


def labels(chart):
    return [f"{tick.label} {tick.day}".strip() for tick in chart.x_ticks]


@QUICK
@given(st.lists(st.sampled_from([1, 60, 3600, 43200, 86395, 86400, 86400 * 365]), min_size=1, max_size=12))
def test_no_two_times_on_an_axis_read_alike(gaps):
    times = [START + timedelta(seconds=seconds) for seconds in accumulate(gaps, initial=0)]
    bars = bar_chart("", [Bar(at, 1, "complete", "", "") for at in times])
    steps = lines_chart("", {"": [Step(*span, 1, None, "", "") for span in pairwise(times)]})
    for chart in (bars, steps):
        assert len(set(labels(chart))) == len(chart.x_ticks)


def test_nightly_runs_are_labelled_by_day():
    def axis(*hours):
        return labels(bar_chart("", [Bar(START + timedelta(hours=h), 1, "complete", "", "") for h in hours]))

    assert axis(0, 23.999) == ["01 Mar", "02 Mar"]
    assert axis(0, 12, 24) == ["03:00 01 Mar", "15:00 01 Mar", "03:00 02 Mar"]


def test_lines_share_their_axes_and_each_looks_different():
    days = [START + timedelta(days=n) for n in range(14)]
    chart = lines_chart("", {f"shop {n}": [Step(days[n], days[13], n, None, "", "")] for n in range(13)})
    assert len({line.style for line in chart.lines}) == 13
    assert [line.path[-6:] for line in chart.lines] == ["H100.0"] * 13 and chart.dots[0].x == 0
    assert lines_chart("", {"shop": []}).lines == []


@pytest.mark.parametrize(
    ("old", "new", "percent", "difference", "words"),
    [
        ("€20.00", "€18.00", -10, -2, "down 2.00 (10%)"),
        (0.01, 100_000, 999_999_900, 99_999.99, "up 99,999.99 (999,999,900%)"),
        (0, 5, None, 5, "up 5"),
        (0.3, 0.1, -66.667, 0.1 - 0.3, "down 0.2 (66.7%)"),
        (20, 18, -10, None, "down 10%"),
    ],
)
def test_a_movement_has_its_amount(old, new, percent, difference, words):
    assert field(Differ(), "price", old, new, 300, percent, difference).movement == words


def test_values_are_not_shown_as_json():
    assert text_of(["$4.00"]) == "$4.00"
    nested = [{"size": ["M"], "tags": ["a", "b"]}, {"size": "XL", "stock": 0}]
    assert text_of(nested) == "• size: M\n  tags:\n    • a\n    • b\n• size: XL\n  stock: 0"
