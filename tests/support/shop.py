"""A small catalogue on a Site, for tests to change between crawls, and a spider that reads it.

/                    links to the categories
/tools, /tools/2     a category's listings, which link to its products and to the next listing
/product/A1          a product
/sitemap.xml         every product, with its lastmod if it has one
"""

from dataclasses import dataclass
from html import escape

from tests.support.site import Page

CAPTCHA = "<html><body><h1>Are you a robot?</h1></body></html>"

ITEMS = """
import scrapy

import scrapy_history as history


class Product(scrapy.Item):
    sku = history.key()
    price = history.tracked("price", question="How often does this go on sale?")
    stock = history.tracked(question="How long does it stay sold out?")
    title = scrapy.Field()
    viewers = history.ignored()
"""

SPIDER = """
import scrapy

from bot.items import Product


class ShopSpider(scrapy.Spider):
    name = "shop"
    category = ""

    async def start(self):
        for category in self.category.split(","):
            yield scrapy.Request(self.settings["SHOP_URL"] + category)

    def parse(self, response):
        yield from response.follow_all(css="a.category, a.next")
        yield from response.follow_all(css="a.product", callback=self.parse_product)

    def parse_product(self, response):
        if sku := response.css(".sku::text").get():
            yield Product(
                sku=sku,
                price=response.css(".price::text").get(),
                stock=response.css(".stock::text").get(),
                title=response.css("h1::text").get(),
                viewers=response.css(".viewers::text").get(),
            )
"""


@dataclass
class Product:
    sku: str
    category: str
    title: str
    price: str = "20.00"
    stock: str = "in stock"
    list_price: str = "99.00"  # on the page for a wrong parser to pick up
    viewers: int = 0
    lastmod: str | None = None
    listed: bool = True  # False: its page stays up, but nothing links to it


class Shop(dict):
    """Maps a SKU to its Product: A1 to A6 are tools and B1 to B6 toys, three to a listing.

    `shop["A1"].price = "18.00"` and `del shop["A1"]` show on the site at once.
    """

    def __init__(self, site):
        super().__init__()
        self.site = site
        self.page_size = 3
        self.categories = []
        self._faults = {}
        self._serve("/", self._home)
        self._serve("/sitemap.xml", self._sitemap)
        for letter, category in (("A", "tools"), ("B", "toys")):
            for number in range(1, 7):
                self.add(f"{letter}{number}", category)

    def install(self, project):
        """Write bot/items.py and bot/spiders/shop.py. The spider `shop` takes `category=tools,toys`."""
        project.module("items", ITEMS)
        project.spider(SPIDER, "shop")
        project.settings["SHOP_URL"] = self.site.url("/")

    def add(self, sku, category="tools", **values):
        self[sku] = Product(sku, category, **{"title": f"Product {sku}", **values})
        if category not in self.categories:
            self.categories.append(category)
        self._serve(f"/product/{sku}", self._product, sku)
        self._serve(f"/{category}", self._listing, category, 1)
        for number in range(2, len(self) + 1):
            self._serve(f"/{category}/{number}", self._listing, category, number)
        return self[sku]

    def fail(self, path, status=500):
        self._faults[path] = Page("Something went wrong", status)

    def captcha(self, path):
        self._faults[path] = Page(CAPTCHA)

    def mend(self, *paths):
        """End the faults of these paths, or of all."""
        for path in paths or list(self._faults):
            del self._faults[path]

    def _serve(self, path, render, *args):
        self.site[path] = lambda request: self._faults.get(path) or render(*args) or Page("Not found", 404)

    def _home(self):
        return _html("Shop", *(f'<a class="category" href="/{name}">{name}</a>' for name in self.categories))

    def _listing(self, category, number):
        skus = [sku for sku, product in self.items() if product.category == category and product.listed]
        end = number * self.page_size
        links = [f'<a class="product" href="/product/{s}">{s}</a>' for s in skus[end - self.page_size : end]]
        if end < len(skus):
            links.append(f'<a class="next" href="/{category}/{number + 1}">Next</a>')
        return _html(category, *links) if links or number == 1 else None

    def _product(self, sku):
        if sku not in self:
            return None
        names = ("sku", "price", "list_price", "stock", "viewers")
        parts = [f'<p class="{name}">{escape(str(getattr(self[sku], name)))}</p>' for name in names]
        return _html(self[sku].title, *parts)

    def _sitemap(self):
        entries = "".join(
            f"<url><loc>{self.site.url(f'/product/{sku}')}</loc>"
            + (f"<lastmod>{product.lastmod}</lastmod>" if product.lastmod else "")
            + "</url>"
            for sku, product in self.items()
            if product.listed
        )
        body = f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</urlset>'
        return Page(body, headers={"Content-Type": "application/xml"})


def _html(title, *parts):
    return "\n".join([f"<html><body><h1>{escape(title)}</h1>", *parts, "</body></html>"])
