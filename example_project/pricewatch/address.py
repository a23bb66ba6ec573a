from urllib.parse import urljoin


def shop_url(spider, path):
    base = getattr(spider, "url", None) or spider.settings.get("SHOP_URL")
    if not base:
        raise ValueError("Say where the shop is, with -a url=ADDRESS or the SHOP_URL setting.")
    return urljoin(base, path)
