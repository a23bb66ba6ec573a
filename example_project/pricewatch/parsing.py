from pricewatch.items import Product


def product_from(response):
    return Product(
        sku=response.css(".sku::text").get(),
        price=response.css(".price .now::text").get(),
        stock=response.css(".stock::text").get(),
        title=response.css("h1::text").get(),
        url=response.url,
        viewers=response.css(".viewers b::text").get(),
    )
