"""Variants in a store: keys, reports, new declarations and views."""

from contextlib import closing
from hashlib import sha256

import pytest

from scrapy_history import History
from scrapy_history.rules.times import SECOND, to_datetime
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store.field_types import tracked_names
from tests.support.recording import Past, Run, Visit, day, schema

ROLES = {"variants.size": "key", "variants.price": "tracked:price"}
SHIRTS = schema(sku="key", title="tracked", **ROLES)


@pytest.fixture
def past(tmp_path):
    with closing(Past(str(tmp_path), keep_bodies=True)) as past:
        yield past


@pytest.fixture
def history(past, tmp_path):
    with History.open(tmp_path) as history:
        yield history


def shirt(sku, **prices):
    variants = [{"size": size, "price": price, "photo": f"{size}.jpg"} for size, price in prices.items()]
    return {"sku": sku, "title": "Shirt", "variants": variants}


def run(number, *items, schema=SHIRTS):
    return Run(number, [Visit("/", list(items))], schema=schema)


def faults(history):
    return [check for check in history.verify() if check.result == "failed"]


def news(history):
    return [(c.key, c.kind, list(c.fields)) for c in history.changes() if not (c.quiet or c.retracted)]


@pytest.mark.parametrize("key", [{"sku": "key"}, {}])
def test_a_members_key_is_no_part_of_the_items(past, history, key):
    declared, plain = schema(**key, title="tracked", **ROLES), {"sku": "B", "title": "Cap"}
    past.add(run(1, shirt("A", M="$20", XL="$25"), plain, schema=declared))
    past.add(run(2, shirt("A", XL="$15", S="$20"), plain, schema=declared))
    assert past.current() == {"A", "B"}
    assert news(history) == [("A", "changed", ["variants[M]", "variants[S]", "variants[XL].price"])]
    assert list(history.changes())[-1].fields["variants[XL].price"].percent == -40
    assert (faults(history), [a.kind for a in history.status().attention if a.kind != "stale"]) == ([], [])
    assert {s.field for s in history.suggest() if s.role == "key"} == {"sku", "variants.size"}
    with past.store.db.read() as tx:
        assert tracked_names(tx, past.dataset) == {"title", "variants", "variants.price"}


def test_a_shop_with_no_variants_can_share_the_declarations(past):
    past.add(run(1, {"sku": "B", "title": "Cap"}))
    assert past.current() == {"B"}


def test_a_flat_dotted_key_stays_the_items_while_its_selector_is_broken(past):
    declared = schema(shop="key", price="tracked", **{"offer.id": "key"})
    past.add(run(1, *({"shop": "x", "offer.id": n, "price": 5} for n in range(10)), schema=declared))
    past.add(*(run(n, *({"shop": "x", "price": p} for p in range(10)), schema=declared) for n in (2, 3)))
    assert past.verdicts() == ["complete", "held", "held"]
    assert past.current() == {f'["{n}","x"]' for n in range(10)}
    assert past.rows("SELECT declarations FROM schemas") == [(declared.to_json(),)]


@pytest.mark.parametrize("before", [{}, {"variants": "tracked"}, {"title": "tracked"}])
def test_declaring_variants_opens_no_version(past, history, before):
    past.add(run(1, shirt("A", M="$20", XL="$25"), shirt("B", M="$5"), schema=schema(sku="key", **before)))
    past.add(run(2, shirt("A", XL="$25", M="$20"), shirt("B", M="$4")))
    assert [(c.key, list(c.fields)) for c in history.changes() if c.run == 2] == [
        ("B", ["variants[M].price"])
    ]


def test_a_rebuild_gives_the_past_its_variants(past, history):
    declared = schema(sku="key", title="tracked")
    past.add(*(run(n, shirt("A", M=price), schema=declared) for n, price in ((1, "$5"), (2, "$4"))))
    [result] = history.rebuild(fields=ROLES)
    assert (result.versions, result.new_key) == (2, None)
    assert [v.values["variants"] for v in history.log()] == [
        [{"size": "M", "price": p}] for p in ("$5", "$4")
    ]


def test_dotted_names_that_a_release_stored_and_never_used_open_no_version(past, history):
    roles = {"sku": "key", "title": "tracked", "offer.price": "tracked"}
    released = Schema(schema(**roles).fields)
    released.nesting = None
    item = {"sku": "A", "title": "Cap", "offer": {"price": 5}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Schema, "with_guess", lambda self, guess: self)
        past.add(run(1, item, schema=released))
    assert past.rows("SELECT normal FROM records") == [('{"title":"Cap"}',)]
    past.add(run(2, item | {"viewers": 3}, schema=schema(**roles)))
    assert (news(history), faults(history)) == ([], [])


@pytest.mark.parametrize("lost", ["price", "size"])
def test_a_broken_selector_inside_variants_holds_the_run(past, lost):
    items = [shirt(f"A{n}", M="$20", XL="$25") for n in range(10)]
    past.add(run(1, *items))
    past.add(run(2, *(i | {"variants": [v | {lost: None} for v in i["variants"]]} for i in items)))
    assert past.verdicts() == ["complete", "held"]
    assert f"'variants.{lost}' is filled in 0%" in past.reasons()


def test_the_report_counts_unreadable_values_and_members_without_a_key_of_their_own(past, history):
    twice = shirt("B", M="$5")
    twice["variants"].append({"size": "M", "price": "$6"})
    number = past.add(run(1, shirt("A", M="ask", XL="$25"), twice))
    [report] = history.report(number)
    assert (report.unreadable, report.fill_rates["variants.price"]) == ({"variants.price": 1}, 1)
    assert any("In 1 item, members of 'variants' lack their key or share one" in w for w in report.warnings)
    assert [page.key for page in history.pages_behind(number, "unmatched:variants")] == ["B"]


def test_the_report_names_what_has_none_of_the_declared_fields(past, history):
    number = past.add(run(1, shirt("A", M="$5"), shirt("B") | {"variants": {"XL": "$20"}}))
    [warning] = history.report(number)[0].warnings
    assert "In 1 item, 'variants' holds something with none of its declared fields" in warning
    assert [page.key for page in history.pages_behind(number, "unmatched:variants.*")] == ["B"]


def test_a_dotted_key_alone_is_said_to_be_no_key_of_the_item(past, history):
    items = [{"name": name, "product": {"id": name}} for name in ("cap", "coat")]
    [advice] = history.report(past.add(run(1, *items, schema=schema(**{"product.id": "key"}))))[0].advice
    assert advice.startswith("No key of the item's own is declared")
    assert "'product.id' tells the members of a nested value apart" in advice
    assert "give them a field that holds it" in advice


def test_a_mapping_that_is_declared_to_be_a_member_has_not_changed_its_type(past, history):
    item = {"sku": "A", "title": "Cap", "variants": {"size": "M", "price": "$5"}}
    for number, declared in enumerate((schema(sku="key"), SHIRTS, schema(sku="key")), 1):
        assert history.report(past.add(run(number, item, schema=declared)))[0].warnings == []


def test_a_declared_field_is_no_noise_under_a_members_label():
    assert [SHIRTS.speaks_of(("variants", "XL", name)) for name in ("price", "photo")] == [True, False]


@pytest.mark.parametrize("same_page", [False, True])
@pytest.mark.parametrize("noise", ["token", "clock"])
def test_noise_is_found_in_members_that_change_places(past, history, noise, same_page):
    def item(night, n):
        variants = []
        for size, price in (("M", 20 + n), ("XL", 50 + 7 * n - (night == 4 and n == 0))):
            token = sha256(f"{night} {n} {size}".encode()).hexdigest()[:32]
            clock = to_datetime(day(night) + (n + 2) * SECOND).isoformat()
            stamp = f"https://shop.example/{size}.jpg?sig={token}" if noise == "token" else clock
            variants.append({"size": size, "price": price, "stamp": stamp})
        return {"sku": f"A{n}", "variants": variants[:: (-1) ** night]}

    for night in (1, 2, 3, 4):
        bodies = [f"page {n} {night == 4 and n == 0}" if same_page else None for n in range(12)]
        pages = [Visit(f"/p/{n}", [item(night, n)], body=body) for n, body in enumerate(bodies)]
        past.add(Run(night, pages, schema=schema(sku="key", **{"variants.size": "key"})))
    assert news(history) == [("A0", "changed", ["variants[XL].price"])]
