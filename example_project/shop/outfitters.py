"""Two small rivals that sell the same clothes in several sizes. Each lists them in one JSON file."""

import json
from typing import NamedTuple

OUTFITTERS = ("north", "south")


class Garment(NamedTuple):
    title: str
    sizes: tuple[str, ...]
    cents: dict[str, int]  # by the shops that sell it


GARMENTS = [
    Garment("Linen shirt", ("M", "XL"), {"north": 3990, "south": 3750}),
    Garment("Rain jacket", ("M", "L"), {"north": 8900, "south": 9400}),
    Garment("Wool socks", ("S", "L"), {"north": 1200, "south": 1200}),
    Garment("Field cap", ("M",), {"south": 1850}),
]
# From which day on a shop's variant differs from the above. None takes it off the site.
CHANGES = {
    ("north", "Linen shirt", "XL"): (3, {"cents": 2790}),
    ("north", "Rain jacket", "L"): (5, {"in_stock": False}),
    ("north", "Wool socks", "S"): (6, None),
    ("south", "Rain jacket", "M"): (4, {"cents": 7990}),
    ("south", "Field cap", "M"): (6, {"cents": 2100}),
}


def ean(number):
    """From the range that is kept for use within a shop, so that it names no real product."""
    digits = f"2{number:011}"
    return digits + str(-sum(int(digit) * (3 if place % 2 else 1) for place, digit in enumerate(digits)) % 10)


def listing(shop, day):
    products = []
    for number, garment in enumerate(GARMENTS, 1):
        if shop in garment.cents:
            variants = (_variant(shop, day, number, garment, size) for size in garment.sizes)
            sku = f"{shop[0].upper()}{number}"
            products.append({"sku": sku, "title": garment.title, "variants": [v for v in variants if v]})
    return json.dumps(products, indent=1)


def _variant(shop, day, number, garment, size):
    since, change = CHANGES.get((shop, garment.title, size), (1, {}))
    if day >= since and change is None:
        return None
    offer = {"cents": garment.cents[shop], "in_stock": True} | (change if day >= since else {})
    gtin, price = ean(10 * number + garment.sizes.index(size)), f"{offer['cents'] / 100:.2f}"
    # As real shops do, they spell the same codes and prices in their own ways.
    if shop == "north":
        price = f"€{price}"
    else:
        gtin, price = gtin.zfill(14), f"{price.replace('.', ',')} €"
    return {
        "size": size,
        "gtin": gtin,
        "price": price,
        "stock": "In stock" if offer["in_stock"] else "Sold out",
    }
