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


def locate(page, value, key="A1", label=None, previous=None, old=None, variant=(), field="price"):
    return Locator(page, [key], label).locate(
        sought(value, old), field, variant, previous, old and sought(old)
    )


def texts(page, value):
    return [page[start:end] for start, end in locate(page, value).places]


def chosen(page, value, **options):
    """The reason, if the one place chosen is that which a ^ marks."""
    found = locate(page.replace("^", ""), value, **options)
    assert found.reason and [place.start for place in found.places] == [page.index("^")], found
    return found.reason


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
    assert chosen(page("^€24.99"), "€24.99", previous=page("€29.99"), old="€29.99") == "replaced"
    restyled = f"<body>{ALSO}<div><s>€29.99</s> <b>^€24.99</b></div></body>"
    assert chosen(restyled, "€24.99", previous=page("€29.99"), old="€29.99") == "alone"


def test_the_place_by_the_key_or_label_is_chosen():
    page = f"<body>{ALSO}<main><h1>Kettle</h1><b>^€24.99</b><p>SKU: A1</main></body>"
    assert chosen(page, 24.99) == "alone"
    assert chosen(page, 24.99, key="unprinted", label="Kettle") == "alone"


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
    assert found.reason and found.total == 3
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
    assert found.doubt == "others" and not found.reason


def test_the_only_place_is_no_proof_in_a_sidebar_or_if_it_did_not_change():
    assert locate(f"<body>{ALSO}<p>A1", "€24.99").reason is None
    box = '<h1>Kettle</h1><aside class="buy"><b>{}</b> and free delivery</aside>'.format
    assert chosen(box("^€5"), "€5", previous=box("€6"), old="€6") == "replaced"
    page = "<div>Others bought a pan for <b>€5</b> today</div><p data-cents={}>".format
    assert locate(page(500), "€5", previous=page(600), old="€6").doubt == "unchanged"


def test_a_link_to_itself_does_not_give_the_page_to_another_item():
    crumbs = '<div class="row"><ol><li><a href="/">Home</a><li><a href="/kettle">Kettle</a></ol></div>'
    page = f'<body>{crumbs}<div class="row"><b>^€5</b><a href="/cart">Buy</a></div></body>'
    assert chosen(page, "€5", key="https://shop.example/kettle") == "alone"


def test_places_that_cannot_be_told_apart_are_no_proof():
    found = locate("<body><p>€24.99</p><p>A1</p><b>€24.99</b></body>", "€24.99")
    assert (len(found.places), found.reason) == (2, None)


def test_evidence_that_is_at_odds_is_no_proof():
    page = (
        "<body><div><p>A1</p><b>€5</b></div><aside>Today's offer, for a short time <b>{}</b></aside>".format
    )
    assert not locate(page("€5"), "€5", previous=page("€6"), old="€6").reason


def product(head="", buy="", rest=""):
    top = f'<div class="head"><h1>Kettle</h1><p>SKU: A1</p>{head}</div>'
    main = f'<main>{top}<div class="buy">{buy}</div>{rest}</main>'
    return f'<html><body><header><a href="/">Shop</a></header>{main}</body></html>'


def cards(*values, card='<div class="card"><a href="/p/{0}">Pan {0}</a><span class="price">{1}</span></div>'):
    listed = "".join(card.format(*each) for each in enumerate(values))
    return f"<section><h2>Customers also bought</h2>{listed}</section>"


UNLINKED = '<div class="card"><h3>Pan {0}</h3><span class="price">{1}</span></div>'
LINKED_BACK = '<div class="card"><a href="/p/{0}?from=A1">Pan</a><span class="price">{1}</span></div>'
SPLIT = '<div class="price"><div>24</div><div>99</div></div>'
CENTS = '<script>var product = {"sku":"A1","price":2499}</script>'
OWN = '<span class="price">^€20.00</span>'
LINKED_DATA = '<script type="application/ld+json">{"sku":"A1","offers":{"price":"^20.00"}}</script>'

# A ^ stands before the place that must be marked. Without one, none may be.
PAGES = {
    "split price": ("price", "€24.99", product(buy=SPLIT, rest=cards("€24.99", "€5.00"))),
    "cents": ("price", 24.99, product(buy=CENTS, rest=cards("€24.99"))),
    "cards without links": ("price", 24.99, product(buy=CENTS, rest=cards("€24.99", "€5", card=UNLINKED))),
    "cards that link back": ("price", 24.99, product(buy=CENTS, rest=cards("€24.99", card=LINKED_BACK))),
    "a card's stock": ("stock", "In stock", product(rest=cards("In stock"))),
    "cart": ("stock", 0, product(buy='<p>Sold out</p><a href="/cart">Cart (0)</a>')),
    "cart's badge": ("stock", 0, product(buy='<p>Sold out</p><div class="cart"><b>0</b></div>')),
    "only shipping": ("price", "$50.00", product("<p>Free shipping over $50</p>")),
    "bold shipping": ("price", "$50.00", product('<p>Free shipping over <b class="price">$50</b></p>')),
    "shipping row": ("price", "€4.99", product(buy="<dl><dt>Shipping</dt><dd>€4.99</dd></dl>")),
    "shipping cell": ("price", "€4.99", product(buy="<table><tr><td>Shipping</td><td>€4.99</td></table>")),
    "shipping beside cents": ("price", 24.99, product(buy=f'{CENTS}<p class="ship">€24.99</p>')),
    "shipping in data": ("price", 5, '{"sku": "A1", "price": 500, "shipping": {"price": 5}}'),
    "a setting": ("price", "$50.00", product(rest='<script>shop = {"freeFrom": "50.00"}</script>')),
    "only struck": ("price", "€20.00", product(buy="<del><b>€20.00</b></del>")),
    "only hidden": ("price", "€20.00", product(buy='<p style="display: none">€20.00</p>')),
    "only a comment": ("price", "€20.00", product(buy='<!-- <p class="price">€20.00</p> -->')),
    "stars": ("stock", 4, product('<span class="rating">4</span> stars', "<p>Only 4 left</p>")),
    "weight": ("price", 15, '{"sku": "A1", "weight": 15, "pricing": {"now": {"amount": 15}}}'),
    "flat listing": (
        "price",
        "€10",
        "<div><h3>B</h3><p class=price>€10</p><h3>A1</h3><p class=price>€10</p></div>",
    ),
    "two rows each": (
        "price",
        "€10",
        "<table><tr><td>B<tr><td>€10<tr><td>A1<tr><td>ask<tr><td>C<tr><td>€7</table>",
    ),
    "a widget's data": ("price", 20, product(rest='<script>show({"id": "Z9", "price": 20})</script>')),
    "gift wrap": ("price", 20, product('<input type="checkbox" data-price="20">', OWN)),
    "link last": (
        "price",
        24.99,
        product(buy=SPLIT, rest='<p><b class="price">€24.99</b><a href="/t">Pan</a>'),
    ),
    "badge": ("price", "€20.00", product('<p>Save</p><p class="off">€20.00</p>', "<b>€80.00</b>")),
    "beside cents in data": ("price", 24.99, '{"sku": "A1", "price": 2499, "shipping": "24.99"}'),
    "among cards without links": ("price", 20, product(buy=OWN, rest=cards("€20.00", "€5", card=UNLINKED))),
    "the key": ("sku", "A1", '<h1>Kettle</h1><p class="sku">^A1</p>'),
    "plain": ("price", "€20.00", product(buy='<b>^€20.00</b><a href="/cart">Buy</a>')),
    "struck": ("price", "€20.00", product("<s>RRP €20.00</s>", OWN)),
    "shipping": ("price", "€20.00", product("<p>Free shipping over €20.00</p>", OWN)),
    "saving": ("price", "€20.00", product("<p>Save €20.00</p>", f"<del>€40.00</del> {OWN}")),
    "comment": ("price", "€20.00", product('<!-- <p class="price">€20.00</p> -->', OWN)),
    "unit price": ("price", "€20.00", product("<small>A1 · €20.00/kg</small>", OWN)),
    "named unit price": ("price", "€20.00", product('<p class="unit-price">€20.00</p>', OWN)),
    "accessory": (
        "price",
        "€20.00",
        product(OWN, rest='<p>For A1: <a href="/d">Descaler</a> <b>€20.00</b></p>'),
    ),
    "negation": (
        "stock",
        "Available",
        product("<p>Blue: not available</p>", '<p class="stock">^Available</p>'),
    ),
    "linked data": ("price", 20, product(LINKED_DATA, "<b>€20.00</b>", cards("€20.00"))),
    "microdata": ("price", 20, product(buy='<meta itemprop="price" content="^20.00"><b>€20</b>')),
    "with tax": ("price", 20, product(buy=f"{OWN} incl. VAT")),
    "caption": ("price", 20, product(buy="<p>Price: <b>^€20</b></p><p>Shipping: <b>€20</b></p>")),
    "facts": (
        "price",
        20,
        "<table><tr><td>SKU</td><td>A1</td></tr><tr><td>Price</td><td>^€20</td></tr></table>",
    ),
    "sale": (
        "price",
        20,
        product(buy='<p class="price"><del><bdi>€40</bdi></del><ins><bdi>^€20</bdi></ins></p>'),
    ),
    "among cards": ("price", 20, product(buy=OWN, rest=cards("€20.00", "€20.00"))),
    "feed": (
        "price",
        20,
        "<rss><item><id>B</id><g:price>20</g:price></item><item><id>A1</id><g:price>^20</g:price></item></rss>",
    ),
}


@pytest.mark.parametrize(("field", "value", "page"), PAGES.values(), ids=PAGES)
def test_only_the_items_own_value_is_proof(field, value, page):
    if "^" in page:
        assert chosen(page, value, field=field, label="Kettle")
    else:
        found = locate(page, value, field=field, label="Kettle")
        assert found.places and not found.reason


def test_what_came_with_a_change_is_not_the_change():
    before = product(buy="<span>€40.00</span>")
    after = product("<p>Save €20.00</p>", "<del>€40.00</del><ins>€20.00</ins>")
    found = locate(after, "€20.00", previous=before, old="€40.00")
    assert not found.reason or found.places[0].start == after.index("€20.00</ins>")
    assert not locate(product(buy="<span>Save €20.00</span>"), "€20.00", previous=before, old="€40.00").reason


@pytest.mark.parametrize("style", [{}, {"card": UNLINKED}])
def test_a_card_that_changed_in_step_is_no_proof(style):
    before, after = (product(buy=CENTS, rest=cards(price, "€5", **style)) for price in ("€29.99", "€24.99"))
    assert not locate(after, 24.99, previous=before, old=29.99).reason


def test_a_value_too_common_to_list_is_found_by_its_key():
    rows = [f'{{"sku": "K{n}", "stock": "{"^" * (n == 9000)}in stock"}}' for n in range(10_000)]
    page = f"[{', '.join(rows)}]"
    assert chosen(page, "in stock", key="K9000", field="stock")
    lost = locate(page, "in stock", key="unprinted")
    assert not lost.complete and not lost.reason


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
