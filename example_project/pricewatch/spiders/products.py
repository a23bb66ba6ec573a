import scrapy

from pricewatch.address import shop_url
from pricewatch.parsing import product_from


class ProductsSpider(scrapy.Spider):
    """Follows listings to products. `-a category=garden` crawls one category."""

    name = "products"
    category = None

    async def start(self):
        yield scrapy.Request(shop_url(self, f"/category/{self.category}/1" if self.category else "/"))

    def parse(self, response):
        yield from response.follow_all(css="a.category, a.next")
        yield from response.follow_all(css="a.product", callback=self.parse_product)

    def parse_product(self, response):
        yield product_from(response)
