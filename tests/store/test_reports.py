"""Reports, the pages behind them, and what `status` draws attention to."""

from contextlib import closing

import pytest
from sqlalchemy import text

from scrapy_history import History
from scrapy_history.errors import UsageError
from scrapy_history.rules.terms import State
from tests.support.recording import Past, Run, Visit, details, imported, listing, products, schema

TWENTY = {f"k{n:02}": 10 for n in range(20)}


def first(count):
    return dict(list(TWENTY.items())[:count])


@pytest.fixture
def past(request, tmp_path):
    both = "store_address" in request.fixturenames
    address = request.getfixturevalue("store_address") if both else tmp_path / "store"
    with closing(Past(address)) as past, History.open(address, clock=past.now) as past.api:
        yield past


def said(past, run):
    (report,) = past.api.report(run)
    return "\n".join(report.warnings + report.advice)


def attention(past):
    status = past.api.status()
    return status.ok, [(matter.kind, matter.run) for matter in status.attention]


def test_each_figure_has_its_pages(past, store_address):
    priced = schema(sku="key", price="tracked:price")
    known = {"back": 1, "gone": 1, "late": 1, "up": 1, "blank": 1, "down": 1, "odd": 1, "twice": 1} | TWENTY

    def run(day, *without):
        return Run(day, details({k: v for k, v in known.items() if k not in without}), schema=priced)

    past.add(run(1), run(2, "back"), run(3, "back", "gone"))
    now = {k: v for k, v in known.items() if k not in ("gone", "late", "down")}
    visits = details(now | {"up": 2, "blank": None, "odd": "call us", "fresh": 1})
    visits += [
        Visit("/p/down", parent="/", status=500),
        Visit("/z/twice", products({"twice": 9}), "/"),
        Visit("/z/nameless", [{"price": 3}], "/"),
    ]
    last = past.add(Run(4, visits, schema=priced))
    (report,) = past.api.report(last)
    expected = {
        "new": ["/p/fresh"],
        "changed": ["/p/odd", "/p/up"],
        "removed": ["/p/gone"],
        "reappeared": ["/p/back"],
        "missing": ["/p/gone", "/p/late"],
        "unknown": ["/p/down"],
        "failed_pages": ["/p/down"],
        "empty": ["/p/blank"],
        "keyless": ["/z/nameless"],
        "uncertain": [],
        "corrected": [],
    }

    def pages(figure):
        return sorted(p.url.removeprefix("https://shop.example") for p in past.api.pages_behind(last, figure))

    assert {figure: pages(figure) for figure in expected} == expected
    assert {figure: getattr(report, figure) for figure in expected} == {
        f: len(p) for f, p in expected.items()
    }
    assert (report.conflicts, pages("conflicts")) == (1, ["/p/twice", "/z/twice"])
    assert (pages("unfilled:price"), pages("unreadable:price")) == (["/p/blank"], ["/p/odd"])
    assert report.unchanged == len({p.key for p in past.api.pages_behind(last, "unchanged")}) == 21
    assert report.pages == len(pages("pages")) == len(visits)
    assert (report.share_changed, report.fill_rates["price"]) == (2 / 23, 25 / 26)
    assert "1 extraction error" in said(past, last) and "1 unreadable value" in said(past, last)
    with pytest.raises(UsageError, match="unfilled:FIELD"):
        past.api.pages_behind(last, "nonsense")


def test_a_quiet_run_has_no_warnings(past):
    run = past.add(Run(1, details(TWENTY)), Run(2, details(TWENTY | {"k00": 10.5})))
    (report,) = past.api.report(run)
    assert (report.warnings, report.deploy, attention(past)) == ([], False, (True, []))
    assert report.advice == []


@pytest.mark.parametrize(("kind", "prices"), [("low", first(5)), ("held", dict.fromkeys(TWENTY))])
def test_held_and_low_runs_name_both_ways_out(past, store_address, kind, prices):
    run = past.add(Run(1, listing(TWENTY)), Run(2, listing(prices)))
    for advice in (said(past, run), past.api.status().attention[0].fix):
        assert f"history accept {run}" in advice and "history backfill shop" in advice
    assert attention(past) == (False, [(kind, run)])
    assert [row.verdict for row in past.api.accept(run)] == ["complete"]
    assert attention(past) == (True, [])
    assert "slide" not in said(past, run)


def test_only_a_run_that_covers_a_bad_one_makes_up_for_it(past):
    other = listing({"x": 1}, "/other")
    low = past.add(Run(1, listing(TWENTY)), Run(2, listing(first(5))))
    past.add(Run(3, other))
    assert attention(past) == (False, [("low", low)])
    past.add(Run(4, listing(TWENTY) + other))
    assert attention(past) == (True, [])


def test_a_slow_slide(past):
    runs = [past.add(Run(day, listing(first(count)))) for day, count in enumerate((20, 18, 16, 15))]
    assert ["slow slide" in said(past, run) for run in runs] == [False, False, False, True]


@pytest.mark.parametrize(("extractor", "words"), [("v1", "No deploy came"), ("v2", "A deploy came")])
def test_a_spike_says_whether_a_deploy_came_with_it(past, extractor, words):
    past.add(Run(1, details(TWENTY)), Run(2, details(TWENTY)))
    run = past.add(Run(3, details(dict.fromkeys(TWENTY, 11)), extractor))
    assert words in said(past, run)
    assert past.api.report(run)[0].deploy == (extractor == "v2")


def test_a_changed_type(past):
    run = past.add(Run(1, listing({"a": 1})), Run(2, listing({"a": "1 EUR"})))
    assert "'price' changed its type from number to text" in said(past, run)


def test_a_found_key_is_named_once(past):
    runs = [past.add(Run(day, listing(TWENTY), schema=schema())) for day in (1, 2)]
    assert ["the key is 'sku'" in said(past, run) for run in runs] == [True, False]


def test_a_field_that_changes_on_every_visit(past):
    def run(day):
        return Run(
            day, [Visit("/", [p | {"token": day} for p in products(TWENTY)])], schema=schema(sku="key")
        )

    texts = [said(past, past.add(run(day))) for day in range(4)]
    assert ["'token' changes on nearly every visit" in text for text in texts] == [False, False, False, True]
    assert "'price'" not in texts[-1] and "spike" not in texts[-1]


def test_many_reappearances(past):
    run = past.add(*(Run(day, listing(first(count))) for day, count in enumerate((20, 17, 17, 20))))
    assert "3 removed items reappeared" in said(past, run)


def test_an_unstable_normaliser(past):
    run = past.add(Run(1, listing({"a": 1})))
    with past.store.db.write() as tx:
        tx.execute(text("UPDATE legs SET stats = :stats"), {"stats": '{"unstable/price": 1}'})
    assert "normaliser of 'price' is unstable" in said(past, run)


def test_dead_and_unsettled_runs_are_mended_by_finish(past, store_address):
    ended = past.record(Run(1, listing({"a": 1})))
    assert attention(past) == (False, [("unsettled", ended)])
    assert past.api.report(ended)[0].verdict is None
    assert past.api.finish(ended)[0].verdict == "complete"
    dying = past.begin(Run(2, listing({"a": 2})))
    dying.write()
    assert attention(past) == (True, [])
    with pytest.raises(UsageError, match="still running"):
        past.api.finish(dying.process.run)
    dying.process.alive.close()
    assert attention(past) == (False, [("dead", dying.process.run)])
    assert past.api.finish(dying.process.run)[0].verdict == "partial"


def test_a_run_with_no_items_has_no_dataset(past, store_address):
    run = past.add(Run(1, [Visit("/", status=500)], reason="shutdown"))
    assert [(r.dataset, r.items, r.pages) for r in past.api.report(run)] == [(None, 0, 1)]
    assert [page.status for page in past.api.pages_behind(run, "failed")] == [500]
    assert attention(past) == (False, [("partial", run)])
    assert list(past.api.current()) == []


def test_items_that_nobody_confirms(past, store_address):
    def run(day, state):
        return Run(day, [*listing({"a": 1}), Visit("/d", products({"dropped": 1}), "/", state=state)])

    past.add(
        imported(0, products({"a": 1, "old": 1})), run(1, State.SEEN), Run(2, listing({"toy": 1}, "/toys"))
    )
    past.add(run(3, State.DROPPED))
    assert {item.key: item.why for item in past.api.neglected_items()} == {"old": "imported"}
    past.add(run(12, State.DROPPED))
    neglected = {item.key: item.why for item in past.api.neglected_items()}
    assert neglected == {"old": "imported", "toy": "uncovered", "dropped": "unknown"}
    status = past.api.status()
    assert status.ok and 'HISTORY_SCOPE="*"' in next(a.fix for a in status.attention if a.kind == "imported")
