"""Where a page has a value: by its meaning, and never in another item's place."""

import json
from datetime import date
from html import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_history.rules.locating.choosing import Locator
from scrapy_history.rules.locating.sought import sought_of
from scrapy_history.rules.values.differences import Leaf


def sought(value, old=None):
    return sought_of(Leaf("price", value, value), old and Leaf("price", old, old))[0]


def locate(page, value, key="A1", label=None, previous=None, old=None, variant=()):
    locator = Locator(page, previous, [key], label)
    return locator.locate(sought(value, old), variant, previous is not None, old and sought(old))


def texts(page, value):
    return [page[start:end] for start, end in locate(page, value).places]


def chosen(page, value, **options):
    """The reasons, if the one place chosen is that which a ^ marks."""
    found = locate(page.replace("^", ""), value, **options)
    assert found.is_proof and found.places[0].start == page.index("^"), found
    return found.reasons


@pytest.mark.parametrize(
    ("value", "page", "marked"),
    [
        (1299.0, "<b>$1,299.00</b>", "$1,299.00"),
        (1299, "<b>1.299,00 €</b>", "1.299,00 €"),
        (1299, "<b>1\u202f299 kr</b>", "1\u202f299 kr"),
        (129900, "<b>₹1,29,900</b>", "₹1,29,900"),
        ("£22.00", "<b>&pound;22.00</b>", "&pound;22.00"),
        ("£22.00", "<b>&amp;#163;22</b>", "&amp;#163;22"),
        ("22,00\xa0€", "<b>22,00&nbsp;€</b>", "22,00&nbsp;€"),
        ("¥1,200", r'{"price": "\u00a51,200"}', r"\u00a51,200"),
        ("¥1,200", r'<script>push("{\"price\":\"\\u00a51,200\"}")</script>', r"\\u00a51,200"),
        (1200, "<p>価格1,200円です</p>", "1,200円"),
        ("€24.90", '<i data-p="{&quot;price&quot;:24.9}">', "24.9"),
        (24.99, "<b>$24<sup>99</sup></b>", "$24<sup>99"),
        (24.99, "<b>$</b><b>24<span>.</span></b><b>99</b>", "24<span>.</span></b><b>99"),
        (12.5, "<b>12€50</b>", "12€50"),
        (-5, "<b>5</b> <b>-5</b>", "-5"),
        (["$4.00"], "<b>$4.00</b>", "$4.00"),
        (18, "in 2018\nonly 18 left", "18"),
        (
            "Salt & pepper 🧂",
            r'"Salt \u0026amp; pepper \ud83e\uddc2"',
            r"Salt \u0026amp; pepper \ud83e\uddc2",
        ),
        ("In stock now", "<p>IN\n  <b>stock</b> now</p>", "IN\n  <b>stock</b> now"),
        ("<p>a &amp; b</p>", "<div><p>a &amp; b</p></div>", "<p>a &amp; b</p>"),
        ("https://shop.example/a.png", r'{"image": "\/a.png"}', r"\/a.png"),
        (date(2024, 3, 15), "<p>Posted on 15 March 2024 by us, 14 March 2024</p>", "15 March 2024"),
        ("2024-03-15", "<p>Stand: 15. März 2024.</p>", "15. März 2024"),
        ("2024-03-15T14:30:00", "<p>March 15, 2024 2:30 pm</p>", "March 15, 2024 2:30 pm"),
    ],
)
def test_a_value_is_found_however_it_is_spelled(value, page, marked):
    assert texts(page, value) == [marked]


@pytest.mark.parametrize(
    ("value", "page"),
    [
        *((24, page) for page in ("€24.99", "124", "3.24", "1,024", "24,000", "2024-10-24", "12:24", "24px")),
        *((24, page) for page in ('<img width="24">', '<a href="/p/24">', "<style>a{top:24}</style>", "-24")),
        ("24", "<b>€24.99</b>"),
        ("24", "<b>$24<sup>99</sup></b>"),
        ("$24", "<b>$24<sup>99</sup></b>"),
        (99, "<b>$24<sup>99</sup></b>"),
        (299, "<b>1 299 €</b>"),
        (24.99, "<td>24</td><td>99</td>"),
        ("€24.00", "<p>24 reviews, $24.00</p>"),
        ("€24.99", "<p>Now at <b>$24.99</b></p>"),
        (24, "<script>wait = 24; rows[24].hide(24)</script>"),
        (40, '"01HZKQ4TK40NFW"'),
        ("00123", "<b>123</b>"),
        ("pan", '<span class="pan">company</span>'),
        (date(2024, 3, 4), "<p>03/04/2024, 14 March 2024</p>"),
    ],
)
def test_what_only_looks_like_it_is_not_found(value, page):
    assert texts(page, value) == []


ALSO = (
    '<aside><h2>Customers also bought</h2><a href="/p/B2">Pan</a> <span class="price">€24.99</span></aside>'
)


def test_the_place_that_changed_is_chosen():
    page = f'<body>{ALSO}<p>Our copper kettle costs <span class="price">{{}}</span></p></body>'.format
    assert chosen(page("^€24.99"), "€24.99", previous=page("€29.99"), old="€29.99") == ["replaced"]
    restyled = f"<body>{ALSO}<div><s>€29.99</s> <b>^€24.99</b></div></body>"
    assert chosen(restyled, "€24.99", previous=page("€29.99"), old="€29.99") == ["new"]


def test_the_place_by_the_key_or_label_is_chosen():
    page = f"<body>{ALSO}<main><h1>Kettle</h1><b>^€24.99</b><p>SKU: A1</main></body>"
    assert chosen(page, 24.99) == ["key"]
    assert chosen(page, 24.99, key="unprinted", label="Kettle") == ["label"]


@pytest.mark.parametrize(
    "wrap",
    [
        str,
        "<script>var a = {};</script>".format,
        lambda text: f'<div data-list="{escape(text)}">',
        json.dumps,
    ],
    ids=["bare", "script", "attribute", "string"],
)
def test_of_equal_prices_in_json_the_items_own_is_chosen(wrap):
    page = wrap(json.dumps([{"price": 9.5, "sku": sku} for sku in ("A10", "A1", "A1-XL")]))
    found = locate(page, 9.5)
    assert found.is_proof and found.total == 3
    assert page.index("A10") < found.places[0].start < page.index("A1", page.index("A10") + 1)


@pytest.mark.parametrize(
    "page",
    [
        "<table><tr><td>B<td>5.00<tr><td>A1<td>^5.00<tr><td>C<td>5.00</table>",
        '<ul><li data-sku="B"><img src=b>5.00<li data-sku="A1"><img src=a>^5.00<li data-sku="C">5.00</ul>',
        '<feed><offer id="B" price="5"/><offer id="A1" price="^5"/></feed>',
        '{"related": [{"sku": "B", "price": 5}], "sku": "A1", "price": ^5}',
        '{"B": {"price": 5}, "A1": {"price": ^5}, "C": {"price": 5}}',
        "sku,price\nB,5.00\nA1,^5.00\nC,5.00\n",
    ],
)
def test_rows_of_other_items_are_passed_over(page):
    assert chosen(page, 5)


def test_a_variant_is_told_from_its_siblings_and_from_other_products():
    variants = '"variants": [{{"size": "M", "price": 5}}, {{"size": "XL", "price": {}5}}]'.format
    page = f'[{{"sku": "B", {variants("")}}}, {{"sku": "A1", {variants("^")}}}]'
    assert chosen(page, 5, variant=["XL"])


def test_another_items_price_is_no_proof_even_if_it_is_the_only_one():
    found = locate('[{"sku": "A1", "cents": 500}, {"sku": "B", "price": 5}]', 5)
    assert found.doubt == "others" and not found.is_proof


def test_the_only_place_is_no_proof_in_a_sidebar_or_if_it_did_not_change():
    assert locate(f"<body>{ALSO}<p>A1", "€24.99").doubt == "aside"
    box = '<h1>Kettle</h1><aside class="buy"><b>{}</b> and free delivery</aside>'.format
    assert chosen(box("^€5"), "€5", previous=box("€6"), old="€6") == ["only"]
    page = "<div>Others bought a pan for <b>€5</b> today</div><p data-cents={}>".format
    assert locate(page(500), "€5", previous=page(600), old="€6").doubt == "unchanged"


def test_a_link_to_itself_does_not_give_the_page_to_another_item():
    crumbs = '<div class="row"><ol><li><a href="/">Home</a><li><a href="/kettle">Kettle</a></ol></div>'
    page = f'<body>{crumbs}<div class="row"><b>^€5</b><a href="/cart">Buy</a></div></body>'
    assert chosen(page, "€5", key="https://shop.example/kettle") == ["only"]


def test_places_that_cannot_be_told_apart_are_no_proof():
    found = locate(f"<body>{ALSO}<p>A1</p><b>€24.99</b></body>", "€24.99")
    assert (len(found.places), found.is_proof) == (2, False)


def test_evidence_that_is_at_odds_is_no_proof():
    page = (
        "<body><div><p>A1</p><b>€5</b></div><aside>Today's offer, for a short time <b>{}</b></aside>".format
    )
    assert not locate(page("€5"), "€5", previous=page("€6"), old="€6").is_proof


def test_a_value_too_common_to_list_is_found_by_its_key():
    rows = [f'{{"sku": "K{n}", "stock": "{"^" * (n == 9000)}in stock"}}' for n in range(10_000)]
    page = f"[{', '.join(rows)}]"
    assert chosen(page, "in stock", key="K9000")
    lost = locate(page, "in stock", key="unprinted")
    assert not lost.complete and not lost.is_proof


def test_of_a_long_text_the_passage_that_changed_is_sought():
    old = " ".join(f"Clause {n} binds you." for n in range(200))
    new = old.replace("150 binds", "150 frees")
    page = "".join(f"<p>{each}.</p>" for each in new.split("."))
    [(start, end)] = locate(page, new, old=old).places
    assert "150 frees" in page[start:end] and end - start < 300


PIECES = ["<b>", "</b>", "<sup>", "{", "}", "]", '"', "\\", "&#0;", "&amp;", "24", ".", "€", " ", "A1", "İ"]
JUMBLE = st.lists(st.sampled_from([*PIECES, r"\ud83e", r"\n", "2024", "/>", "&nope;"]), max_size=30).map(
    "".join
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(JUMBLE, JUMBLE, st.one_of(JUMBLE.filter(str.strip), st.sampled_from([24, 24.24, date(2024, 1, 24)])))
def test_any_page_gives_places_inside_it(page, previous, value):
    found = locate(page, value, previous=previous, old=2024)
    assert all(0 <= start < end <= len(page) for start, end in found.places)
