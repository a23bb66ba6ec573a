"""Dotted declarations: members, their names, and what differs between two records."""

from dataclasses import dataclass

import pytest

from scrapy_history.rules.values import codec
from scrapy_history.rules.values.declaration import Declaration
from scrapy_history.rules.values.differences import Leaf, differences, leaves, side_of
from scrapy_history.rules.values.fields import Schema, load_normal
from tests.support.recording import schema

ROLES = {"sku": "key", "variants.size": "key", "variants.price": "tracked:price"}
SHIRTS = schema(**ROLES)
M, XL = {"size": "M", "price": "$20"}, {"size": "XL", "price": "$25"}


def read(values, declared=SHIRTS):
    return declared.read(codec.decode(declared.encode({"sku": "A", **values})), None)


def side(values, declared=SHIRTS, origin=None):
    return side_of(
        codec.decode(declared.encode({"sku": "A", **values})), read(values, declared).normal, origin
    )


def changed(old, new, declared=SHIRTS):
    found = differences(declared, side(old, declared), side(new, declared))
    assert bool(found) == (read(old, declared).fingerprint != read(new, declared).fingerprint)
    return {name: (was.scraped, now.scraped) for name, (was, now) in found.items()}


@pytest.mark.parametrize(
    "variants",
    [
        [XL, M],
        (M, None, {}, XL),
        [M, XL, XL],
        [M | {"price": "20.00 USD", "photo": "m.jpg"}, XL | {"size": [" XL "]}],
        {"XL": {"price": "$25"}, "M": {"price": "$20"}},
        {17: XL, 18: M},
        repr([M, XL]),
        [[M], [XL]],
        [{"XL": {"price": "$25"}}, M],
        {"XL": [{"price": "$25"}], "M": [M]},
    ],
)
def test_the_same_members_in_another_order_or_form_are_no_change(variants):
    assert changed({"variants": [M, XL]}, {"variants": variants}) == {}
    assert (read({"variants": variants}).key, read({"variants": variants}).unmatched) == ("A", ())


@pytest.mark.parametrize("key", [{"variants.size": "key"}, {}])
@pytest.mark.parametrize(
    ("shape", "name"),
    [
        (lambda price: [{"XL": {"price": price}}], "variants[XL].price"),
        (lambda price: {"XL": {"price": price}, "S": False}, "variants[XL].price"),
        (lambda price: {"XL": [{"price": price}]}, "variants[XL].price"),
        (lambda price: {"blue": {"XL": {"price": price}}}, "variants[blue, XL].price"),
        (lambda price: {"XL": {"price": "$1"}, "S": price}, "variants[S].value"),
        (lambda price: [price], "variants"),
        (lambda price: price, "variants"),
    ],
)
def test_a_value_of_another_shape_is_read_or_compared_whole(key, shape, name):
    declared = schema(sku="key", **key, **{"variants.price": "tracked:price"})
    assert list(changed({"variants": shape("$20")}, {"variants": shape("$15")}, declared)) == [name]


def test_a_member_or_an_inner_list_that_is_only_text_is_compared_whole():
    declared = schema(sku="key", **{"colours.sizes.price": "tracked"})
    old, new = ({"colours": [{"sizes": text}, text]} for text in ("few", "none"))
    assert list(changed(old, new, declared)) == ["colours[#1].sizes", "colours[#2].value"]


def test_what_has_none_of_the_declared_fields_is_noted():
    old, new = {"variants": {"XL": "$20"}}, {"variants": {"XL": "$15"}}
    assert (changed(old, new), read(new).unmatched) == (
        {"variants[XL].value": ("$20", "$15")},
        ("variants.*",),
    )
    assert read({"variants": {"blue": {"XL": "$20"}}}).unmatched == ("variants.*",)
    keyless = schema(sku="key", **{"variants.price": "tracked"})
    for variants in ({"XL": "$20"}, [M, {"XL": "$20"}]):
        assert read({"variants": variants}, keyless).unmatched == ("variants.*",)
    for variants in ({"price": None, "photo": "x"}, {"XL": XL, "S": False, "M": None}):
        assert read({"variants": variants}, keyless).unmatched == ()


def test_a_label_over_a_list_is_part_of_its_members_names():
    def shirt(**prices):
        return {
            "variants": {colour: [M | {"price": price}] * bool(price) for colour, price in prices.items()}
        }

    assert list(changed(shirt(blue="$20", red="$20"), shirt(blue="$20", red=None))) == ["variants[red, M]"]
    assert list(changed(shirt(blue="$20"), shirt(green="$20"))) == ["variants[blue, M]", "variants[green, M]"]
    assert changed(shirt(blue="$20", red="$10"), shirt(blue="$10", red="$20")) == {
        "variants[blue, M].price": ("$20", "$10"),
        "variants[red, M].price": ("$10", "$20"),
    }


def test_labels_tell_apart_members_that_share_a_key():
    cheap = M | {"price": "$10"}
    old, new = {"variants": {"blue": M, "red": cheap, 7: XL}}, {"variants": {"blue": cheap, "red": M, 8: XL}}
    assert list(changed(old, new)) == ["variants[blue, M].price", "variants[red, M].price"]
    assert list(changed({"variants": {"blue": {"XL": XL}}}, {"variants": {}})) == ["variants[blue, XL]"]


def test_a_single_mapping_is_one_member():
    assert changed({"variants": M}, {"variants": [M]}) == {}


def test_a_leaf_has_its_field_both_forms_and_its_declaration():
    normal, declared = {"amount": 25, "currency": "USD"}, SHIRTS.fields["variants.price"]
    assert leaves(SHIRTS, side({"variants": [XL, {"size": "S"}]})) == {
        "variants[S]": Leaf("variants", {"size": "S"}, {"size": "S"}),
        "variants[XL].price": Leaf("variants.price", "$25", normal, declared),
    }


def test_a_member_that_comes_or_goes_is_one_difference():
    assert differences(SHIRTS, side({"variants": [M]}), side({"variants": [XL | {"photo": "x"}]})) == {
        "variants[M]": (Leaf("variants", M, M), Leaf("variants")),
        "variants[XL]": (Leaf("variants"), Leaf("variants", XL, XL)),
    }


def test_members_of_members_and_plain_mappings_are_named_by_their_way():
    roles = {
        "colours.name": "key:casefold",
        "colours.sizes.size": "key",
        "colours.sizes.offer.price": "tracked",
    }
    declared = schema(sku="key", **roles, **{"offer.price": "tracked"})

    def coat(name, price, *more):
        sizes = [{"size": "L", "offer": {"price": price}}, *more]
        return {"colours": [{"name": name, "sizes": sizes}], "offer": {"price": price, "seller": name}}

    assert changed(coat("Blue", 5), coat("BLUE", 4, {"size": "S"}), declared) == {
        "colours[blue].sizes[L].offer.price": (5, 4),
        "colours[blue].sizes[S]": (None, {"size": "S"}),
        "offer.price": (5, 4),
    }


def test_a_key_of_several_parts_never_gives_two_members_one_name():
    declared = schema(**ROLES, **{"variants.colour": "key"})
    keys = [("red", "M"), ("a, b", "c"), ("a", "b, c"), ("?", "x]"), (None, "M")]
    record = {"variants": [{"colour": colour, "size": size} for colour, size in keys]}
    names = ["red, M", '"a, b", c', 'a, "b, c"', '"?", "x]"', "?, M"]
    assert set(leaves(declared, side(record, declared))) == {f"variants[{name}]" for name in names}


def test_members_that_share_or_lack_a_key_are_all_kept_in_any_order():
    members = [XL, XL | {"price": "$30"}, {"price": "$1"}, {"price": "$2"}]
    assert changed({"variants": members}, {"variants": members[::-1]}) == {}
    found = {name: leaf.scraped for name, leaf in leaves(SHIRTS, side({"variants": members})).items()}
    names = [f"variants[{name}].price" for name in ("XL", "XL#2", "?", "?#2")]
    assert found == dict(zip(names, ["$25", "$30", "$1", "$2"], strict=True))
    assert read({"variants": members}).unmatched == ("variants",)


def test_members_with_no_declared_key_go_by_their_place_or_label():
    declared = schema(sku="key", **{"variants.price": "tracked"})
    assert list(changed({"variants": [M, XL]}, {"variants": [M, M]}, declared)) == ["variants[#2].price"]
    assert list(changed({"variants": {"a": M}}, {"variants": {"a": XL}}, declared)) == ["variants[a].price"]


@pytest.mark.parametrize(
    ("roles", "tracked"),
    [
        ({}, ["title", "variants[M].price", "variants[M].stock"]),
        ({"variants.stock": "overwritten"}, ["title", "variants[M].price"]),
        ({"title": "tracked"}, ["title", "variants[M].price", "variants[M].stock"]),
        ({"variants.price": "tracked"}, ["variants[M].price"]),
        ({"variants": "tracked", "variants.stock": "ignored"}, ["variants[M].price"]),
        ({"variants": "overwritten"}, ["title"]),
    ],
)
def test_undeclared_fields_are_tracked_until_one_beside_or_below_them_is_declared_so(roles, tracked):
    declared = schema(sku="key", **{"variants.size": "key"}, **roles)
    old, new = ({"title": n, "variants": [{"size": "M", "price": n, "stock": n}]} for n in (1, 2))
    assert list(changed(old, new, declared)) == tracked


def test_an_ignored_part_is_not_stored_and_the_item_keeps_it():
    @dataclass
    class Variant:
        size: str
        token: str

    declared, own = schema(**ROLES, **{"variants.token": "ignored"}), {"size": "M", "token": "secret"}
    for variants in (
        [own],
        [Variant(**own)],
        own,
        {"M": own},
        repr([own]),
        [[own]],
        [{"M": own}],
        {"M": [own], "S": False},
    ):
        stored = declared.encode({"sku": "A", "variants": variants})
        assert "secret" not in stored
        assert '"size":"M"' in stored
    assert own["token"] == "secret"


def test_no_tracked_value_anywhere_is_an_extraction_error_unless_optional():
    assert [read({"variants": each}).empty for each in ([], [{"size": "M"}], [M])] == [True, True, False]
    assert read({"variants": "Please wait"}).empty
    optional = Schema({**SHIRTS.fields, "variants.price": Declaration("tracked", optional=True)})
    assert not read({"variants": []}, optional).empty


def test_flat_fields_with_dots_are_read_as_ever():
    declared = schema(sku="key", **{"offer.id": "key", "offer.price": "tracked:price"})
    reading = read({"offer.id": 7, "offer.price": "$5", "offer": {"price": 1}, "offer.note": "x"}, declared)
    assert (reading.key, reading.normal) == ('["7","A"]', '{"offer.price":{"amount":5,"currency":"USD"}}')
    assert read({"offer.price": "$5"}, declared).key is None
    assert (declared.key_fields, declared.is_tracked("offer.note")) == (("offer.id", "sku"), False)


def test_a_stored_schema_takes_a_callables_results_from_the_normal_form():
    declared = Schema({**SHIRTS.fields, "variants.price": Declaration("tracked", len)})
    values, reading = {"sku": "A", "variants": [M, XL]}, read({"variants": [M, XL]}, declared)
    assert Schema.from_json(declared.to_json()).read(values, None, load_normal(reading.normal)) == reading
    assert changed({"variants": [M]}, {"variants": [M | {"price": "$21"}]}, declared) == {}


def test_a_table_spells_members_and_may_lack_them():
    crawled = side({"variants": [M, XL]})
    assert differences(SHIRTS, crawled, side({"title": "x"}, origin="csv")) == {}
    cell = '[{"size": "M", "price": "$20", "new": true}, {"size": "XL", "price": "$9"}]'
    assert list(differences(SHIRTS, crawled, side({"variants": cell}, origin="csv"))) == [
        "variants[XL].price"
    ]
