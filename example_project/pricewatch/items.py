import scrapy

import scrapy_history as history


class Product(scrapy.Item):
    sku = history.key()
    price = history.tracked("price", question="How often does this go on sale?")
    stock = history.tracked(question="How long does it stay sold out?")
    title = scrapy.Field()  # overwritten: the latest value is kept, and opens no version
    url = scrapy.Field()
    viewers = history.ignored()  # reaches the feed, and is neither stored nor compared
