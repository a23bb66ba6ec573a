"""What the shop sells on each day, from day 1 on. The same arguments always give the same days."""

import random
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

GOODS = {
    "kitchen": ["kettle", "skillet", "teapot", "colander", "bread bin"],
    "garden": ["trowel", "planter", "watering can", "bird feeder", "sieve"],
    "office": ["desk tray", "pen pot", "bookend", "clipboard", "ruler"],
    "lighting": ["lantern", "desk lamp", "pendant", "candlestick", "torch"],
    "workshop": ["mallet", "toolbox", "clamp", "chisel", "oil can"],
    "outdoors": ["flask", "compass", "camp stool", "mess tin", "whistle"],
}
CATEGORIES = list(GOODS)
FINISHES = ["Copper", "Enamel", "Steel", "Brass", "Vintage", "Compact", "Classic"]

# As in real catalogues, a few products make most of the changes.
LIVELINESS = [40, 6, 6, 6, 1, 1, 1, 1, 1, 1]


class Offer(NamedTuple):
    cents: int
    in_stock: bool = True

    @property
    def price(self):
        return f"€{self.cents / 100:.2f}"

    @property
    def stock(self):
        return "In stock" if self.in_stock else "Sold out"


# Chance spares these products, so that a shop of any size has a sale, a reappearance and a removal.
STORIES = {
    1: {1: Offer(2000), 2: Offer(1800), 4: None, 6: Offer(1800), 7: Offer(2150)},
    2: {1: Offer(3490), 4: None},
}
OPENING = datetime(2025, 3, 1, 3, tzinfo=UTC)


def time_of(day, opening=OPENING):
    """The shop changes once a day, at this time."""
    return opening + timedelta(days=day - 1)


@dataclass(slots=True)
class Product:
    number: int
    usual_cents: int
    offers: dict[int, Offer | None]  # by the day each began, in order; None takes the product off the site

    @property
    def sku(self):
        return f"P{self.number:06}"

    @property
    def path(self):
        return f"/product/{self.sku}"

    @property
    def category(self):
        return CATEGORIES[(self.number - 1) % len(CATEGORIES)]

    @property
    def title(self):
        goods = GOODS[self.category]
        return f"{FINISHES[(self.number - 1) % len(FINISHES)]} {goods[(self.number - 1) % len(goods)]}"

    @property
    def shows_list_price(self):
        return self.number % 7 == 4

    @property
    def noisy(self):
        """Its page has a viewers counter and a form token, so its bytes differ every day."""
        return self.number % 10 == 9

    def change_days(self, until):
        """The days on which it appeared, changed, left or came back."""
        return [day for day in self.offers if day <= until]

    def offer(self, day):
        days = self.change_days(day)
        return self.offers[days[-1]] if days else None


class Catalogue:
    """Each day about `change_rate` of the products change, `turnover` of them leave, and as many are new."""

    def __init__(self, size=60, *, change_rate=0.05, turnover=0.005, seed=0):
        self._size, self._change_rate, self._turnover = size, change_rate, turnover
        self._random = random.Random(seed)
        self._products = {}
        self._returns = defaultdict(list)
        self._day = 1
        for _ in range(size):
            self._add()

    def products(self, day):
        """Every product that has been on the site by that day, gone or not, by SKU."""
        while self._day < day:
            self._next_day()
        return {sku: product for sku, product in self._products.items() if min(product.offers) <= day}

    def offers(self, day):
        """What a right crawl of that day finds, by SKU."""
        return {sku: offer for sku, product in self.products(day).items() if (offer := product.offer(day))}

    def change_days(self, until):
        return {sku: product.change_days(until) for sku, product in self.products(until).items()}

    def _add(self):
        number = len(self._products) + 1
        cents = self._random.randrange(8, 120) * 100 - 10
        product = Product(number, cents, STORIES.get(number) or {self._day: Offer(cents)})
        self._products[product.sku] = product

    def _next_day(self):
        self._day += 1
        day, chance = self._day, self._random
        selling = [p for p in self._products.values() if p.number not in STORIES and p.offer(day)]
        leaving = chance.sample(selling, min(len(selling), self._share(self._turnover)))
        for product in self._to_change(selling):
            product.offers[day] = self._changed(product, product.offer(day))
        for product in leaving:
            product.offers[day] = None
            if chance.random() < 0.2:
                self._returns[day + chance.randint(3, 10)].append(product)
        for product in self._returns.pop(day, []):
            product.offers[day] = Offer(product.usual_cents)
        # Even the smallest shop has something new in its first week.
        for _ in range(self._share(self._turnover) or day == 2):
            self._add()

    def _share(self, rate):
        return int(self._size * rate + self._random.random())

    def _to_change(self, selling):
        def turn(product):
            return self._random.expovariate(LIVELINESS[product.number % len(LIVELINESS)])

        return sorted(selling, key=turn)[: self._share(self._change_rate)]

    def _changed(self, product, offer):
        if not offer.in_stock or self._random.random() < 0.2:
            return offer._replace(in_stock=not offer.in_stock)
        prices = [product.usual_cents * percent // 1000 * 10 for percent in (75, 85, 90, 100, 110)]
        return Offer(self._random.choice([cents for cents in prices if cents != offer.cents]))
