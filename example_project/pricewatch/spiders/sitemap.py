from scrapy.spiders import SitemapSpider

from pricewatch.address import shop_url
from pricewatch.parsing import product_from


class ProductSitemapSpider(SitemapSpider):
    name = "sitemap"
    sitemap_rules = [("/product/", "parse_product")]

    async def start(self):
        self.sitemap_urls = [shop_url(self, "/sitemap.xml")]
        async for request in super().start():
            yield request

    def parse_product(self, response):
        yield product_from(response)
