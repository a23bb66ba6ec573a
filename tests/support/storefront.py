"""Pages with a real shop's frame around them, what stands in front of such pages, and a spider for them."""

from tests.support.site import Page

MENU = "".join(
    f'<li class="nav-entry"><a href="/thema/{name.lower()}">{name}</a></li>'
    for name in ("Tee", "Kaffee", "Kannen", "Tassen", "Angebote", "Konto")
)
WALLS = {
    "waiting room": "<html><head><title>Salle d’attente</title>"
    '<meta http-equiv="refresh" content="30"></head><body><section class="file">'
    "<h2>Vous êtes dans la file</h2><p>Encore 4 minutes.</p></section></body></html>",
    "script wall": '<html><head><script src="/schutz.js"></script></head><body><div id="app"></div>'
    "<noscript>JavaScript を有効にしてください</noscript></body></html>",
    "captcha": '<html><head><title>Teeladen</title></head><body><form class="pruefung" action="/weiter">'
    '<label>Bitte die Zeichen abtippen</label><img src="/z.png"><input name="z"></form></body></html>',
    "error object": {"code": 17, "message": "Zu viele Anfragen"},
    "blank": "",
}
BUY, SOLD_OUT = '<button class="buy">In den Korb</button>', '<p class="leer">Ausverkauft</p>'

SPIDER = """
import uuid

import scrapy


class Tea(scrapy.Spider):
    name = "tea"

    async def start(self):
        self.headers = {"Authorization": f"Bearer {uuid.uuid4()}"} if self.settings["TOKEN"] else {}
        yield scrapy.Request(self.settings["URL"], headers=self.headers)

    def parse(self, response):
        if response.text.startswith("<"):
            yield from response.follow_all(css="a.list", headers=self.headers)
            yield from response.follow_all(css="a.tea", callback=self.tea, headers=self.headers)

    def tea(self, response):
        page = scrapy.Selector(text=response.text, type="html")
        price = page.css(".price::text").get()
        if price or self.settings["CREDULOUS"]:
            yield {"sku": response.url.rpartition("/")[2], "price": price, "stock": bool(page.css(".buy"))}
"""


def install(project, site, **settings):
    """A CREDULOUS spider takes any answer for a product. With TOKEN it has a new one in each run."""
    project.spider(SPIDER)
    fields = {"sku": "key", "price": "tracked:price", "stock": "tracked"}
    project.settings |= {"URL": site.url(), "HISTORY_FIELDS": fields, "RETRY_ENABLED": False, **settings}


def framed(title, content):
    return (
        f'<!DOCTYPE html><html lang="de"><head><title>{title} – Teeladen</title></head><body>'
        f'<header class="kopf"><a class="logo" href="/">Teeladen</a><ul class="nav">{MENU}</ul></header>'
        f'<main class="inhalt"><h1>{title}</h1>{content}</main><footer class="fuss"><a href="/agb">AGB</a>'
        '<a href="/impressum">Impressum</a><small>Alle Preise mit Steuer</small></footer></body></html>'
    )


def product(sku, price="149,00 €", offer=BUY):
    about = f'<p class="text">{sku} wächst im Hochland und wird von Hand gepflückt.</p>'
    return framed(f"Tee {sku}", f'<div class="ware">{about}<b class="price">{price}</b>{offer}</div>')


def listing(skus, *lists):
    tiles = "".join(f'<li class="kachel"><a class="tea" href="/tee/{sku}">Tee {sku}</a></li>' for sku in skus)
    more = "".join(f'<a class="list" href="{path}">Weiter</a>' for path in lists)
    return framed("Sorten", f'<ul class="kacheln">{tiles}</ul><nav class="seiten">{more}</nav>')


def no_longer_available():
    return framed("Schade", '<p class="hinweis">Diesen Artikel führen wir nicht mehr.</p>')


def cut(body, after):
    """As a proxy would pass it on, with a length that fits what is left."""
    return Page(body[: body.index(after) + len(after)], etag=False)


def teas(numbers):
    return [f"T{number}" for number in numbers]


def stock(site, count):
    """Serves a listing of so many products."""
    site.update({"/": listing(teas(range(count))), **{f"/tee/{s}": product(s) for s in teas(range(count))}})
