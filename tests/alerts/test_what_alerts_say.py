"""Labels and links, amounts across a gap, records, long texts and flapping."""

from contextlib import closing

import pytest

from tests.support.alerts import Receiver, Watched
from tests.support.recording import Run, Visit, schema

SHOP = schema(sku="key", price="tracked:price", stock="tracked", title="overwritten")
OTHERS = [{"sku": f"other {n}", "price": "$1", "stock": "yes"} for n in range(9)]


class Nights(Watched):
    """One item that changes, among others that don't."""

    def __init__(self, address, receiver):
        super().__init__(address, receiver)
        self.receiver, self.today = receiver, 0

    def night(self, price="$10", after=1, **values):
        """The lines of its digest."""
        self.today += after
        item = {"sku": "A", "price": price, "stock": "yes", **values}
        self.add(Run(self.today, [Visit("/", [item, *OTHERS])], schema=SHOP))
        self.receiver.digests = []
        self.deliver()
        return [line for digest in self.receiver.digests for line in digest["text"].splitlines()[1:]]

    def told(self, *prices, **options):
        """A letter for each night: nothing, an alert, or flapping."""
        nights = ("".join(self.night(price, **options)) for price in prices)
        return "".join("F" if "flapping" in text else "a" if text else "." for text in nights)


@pytest.fixture
def watch(request, tmp_path, site, cleanup):
    both = "store_address" in request.fixturenames
    address = request.getfixturevalue("store_address") if both else str(tmp_path / "store")

    def begin(*rules):
        nights = cleanup.enter_context(closing(Nights(address, Receiver(site))))
        nights.turn_on(HISTORY_ALERTS=list(rules))
        return nights

    return begin


def test_a_line_has_the_label_the_percentage_and_a_link_that_is_no_markup(watch):
    nights = watch("changed")
    nights.night("€40.99")
    assert nights.night("€28.69", title=["<Kettle>"], url="/p/[1] @all") == [
        "changed ‹Kettle› (A): price €40.99 → €28.69 (-30%) https://shop.example/p/%5B1%5D%20%40all"
    ]
    assert nights.night("€28.70", url="javascript:alert(1)") == [
        "changed A: price €28.69 → €28.70 (+0.03%) https://shop.example/"
    ]


def test_a_fall_is_measured_across_values_that_are_no_amounts(watch, store_address):
    nights = watch("price fell by 10%", "price fell below 300")
    assert nights.told("$400", *["Sold out", "Ask us", None] * 3) == "." * 10
    assert nights.night("$200") == ["changed A: price (empty) → $200 (-50% from $400) https://shop.example/"]
    assert nights.receiver.digests[0]["matched"] == {"price fell by 10%": 1, "price fell below 300": 1}
    assert nights.told("Sold out", "$200", "Sold out", "€100", after=4) == "...."


@pytest.mark.parametrize(
    ("rule", "prices", "told"),
    [
        ("price lowest", "$50 $70 $60 $50 gone $49 €10 $48", ".....a.a"),
        ("price lowest", "$50 $0 $50 $40", "...a"),
        ("price highest", "gone $50 $51 $20 $51 $52", "..a..a"),
    ],
)
def test_a_record_beats_every_earlier_amount_in_its_currency(watch, rule, prices, told):
    assert watch(rule).told(*prices.split()) == told


@pytest.mark.parametrize(
    ("before", "after", "fell"),
    [
        ((15000, "JPY"), (100, "usd"), False),
        (("$140", "CAD"), ("$100", "USD"), False),
        (("¥1000", "JPY"), ("¥60", "CNY"), False),
        (("1 100 kr", None), ("€99", None), False),
        (("1 100 kr", None), ("990 SEK", None), True),
        (("$140", None), ("$100", "CAD"), True),
        (("$140", "CAD"), ("CAD 100", "CAD"), True),
    ],
)
def test_a_currency_may_be_in_another_field_or_half_known(watch, before, after, fell):
    nights = watch("price fell", "price lowest")
    nights.night(before[0], currency=before[1])
    assert bool(nights.night(after[0], currency=after[1])) == fell


def test_a_variant_that_comes_back_cheaper_has_fallen(watch):
    nights = watch("variants.price fell by 10%")
    sized = schema(**{"sku": "key", "variants.size": "key", "variants.price": "tracked:price"})
    for number, price in enumerate(["$400", None, "$400", None, "$200"], 1):
        sizes = [{"size": "M", "price": "$9"}, *([{"size": "XL", "price": price}] if price else [])]
        nights.add(Run(number, [Visit("/", [{"sku": "A", "variants": sizes}])], schema=sized))
        nights.deliver()
    [digest] = nights.receiver.digests
    assert "variants[XL].price (empty) → $200 (-50% from $400)" in digest["text"]


def test_an_item_loaders_list_of_one_reads_as_its_value(watch):
    nights = watch("price fell by 10%")
    nights.night(["$10"])
    assert nights.night(["$8"]) == ["changed A: price $10 → $8 (-20%) https://shop.example/"]


def test_a_label_keeps_its_soft_hyphens_and_joiners(watch):
    nights = watch("changed")
    nights.night()
    assert (
        "Wasser\xadkocher 👩\u200d🍳 \ufffd"
        in nights.night("$9", title="Wasser\xadkocher 👩\u200d🍳 \u202e")[0]
    )


def test_a_long_text_shows_the_words_that_differ(watch):
    def terms(days):
        return " ".join(f"Clause {n}: within {days if n in (40, 70) else 'ten'} days." for n in range(99))

    nights = watch("changed")
    nights.night(stock=terms("thirty"))
    [line] = nights.night(stock=terms("two"))
    field = nights.receiver.digests[0]["events"][0]["fields"]["stock"]
    assert (field["old"].count("thirty"), field["new"].count("two"), len(field["new"]) <= 300) == (2, 2, True)
    assert ["thirty" in line.split("→")[0], "two" in line.split("→")[1]] == [True, True]


@pytest.mark.parametrize(
    ("rules", "told"),
    [
        (["changed"], ".aaaF....."),
        (["price fell"], ".a.a.F...."),
        (["price rose"], "..a.F....."),
        (["price fell", "price highest"], ".a.a.F...."),
    ],
)
def test_flapping_is_told_once_whichever_way_the_rule_looks(watch, rules, told):
    nights = watch(*rules)
    assert nights.told(*["$10", "$9"] * 5) == told
    assert len(nights.versions("A")) == 10


def test_flapping_hides_no_other_news_and_ends_with_a_pause(watch, store_address):
    nights = watch("changed")
    assert nights.told("$10", "$9", "$10", "$9", "$9", "$10", "$9") == ".aaa.F."
    [line] = nights.night("$10", stock="no")
    assert line.startswith("changed A: stock yes → no, price $9 → $10")
    assert nights.told("$9", "$10", stock="no") == ".."
    assert nights.told("$9", after=4, stock="no") == "a"
    assert nights.told("$10", "$9", "$10", "$9", "$5", "$9", stock="no") == "aaF.aa"


def test_a_price_for_each_weekend_is_not_flapping(watch):
    nights = watch("changed")
    nights.night()
    assert "".join(nights.told("$9", after=4) + nights.told("$10", after=3) for _ in range(3)) == "a" * 6


def test_what_was_flapping_before_a_rule_began_is_told_once(watch, store_address):
    nights = watch("removed")
    assert nights.told(*["$10", "$9"] * 4) == "." * 8
    nights.turn_on(HISTORY_ALERTS=["changed"])
    assert nights.told("$10") == "F"
    nights.turn_on()
    assert nights.told("$9", "$10") == ".."
