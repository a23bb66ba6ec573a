import scrapy

from pricewatch.address import shop_url


class NorthSpider(scrapy.Spider):
    """A shop whose products come in sizes. The items are dicts, so a setting declares their fields."""

    name = "north"
    custom_settings = {
        "HISTORY_FIELDS": {
            "sku": "key",
            "variants.size": "key",
            "variants.price": "tracked:price",
            "variants.stock": "tracked",
        }
    }

    async def start(self):
        yield scrapy.Request(shop_url(self, f"/{self.name}/products.json"))

    def parse(self, response):
        yield from response.json()


class SouthSpider(NorthSpider):
    name = "south"
