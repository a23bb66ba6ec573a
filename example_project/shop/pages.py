"""The shop's pages on one day."""

import hashlib
from datetime import datetime
from typing import NamedTuple

from .catalogue import CATEGORIES, OPENING, time_of
from .outfitters import OUTFITTERS, listing

PAGE_SIZE = 8
SITEMAP_SIZE = 10_000
SITEMAP_NAMESPACE = "http://www.sitemaps.org/schemas/sitemap/0.9"

STYLE = """
body { margin: 0; font: 17px/1.5 system-ui, sans-serif; color: #26302b; background: #faf7f1 }
header { padding: 1rem 2rem; background: #24483a; color: #fff; display: flex; gap: 1.2rem; flex-wrap: wrap }
header a { color: inherit; text-transform: capitalize } header b { margin-right: auto }
main, footer { max-width: 58rem; margin: 2rem auto; padding: 0 2rem }
a { color: #24483a; text-decoration: none } h1 { font: 2.2rem Georgia, serif }
.cards { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(12rem, 1fr)) }
.cards a, article { padding: 1.4rem; background: #fff; border-radius: .6rem; box-shadow: 0 1px 4px #0002 }
.cards span { display: block } .cards span, .now { color: #a4431c; font-weight: 600 }
.now { font-size: 1.8rem } footer, del, .sku, .viewers { color: #68716c }
"""


class Page(NamedTuple):
    text: str
    status: int = 200
    content_type: str = "text/html; charset=utf-8"
    modified: datetime | None = None


def _html(title, content):
    menu = "".join(f'<a href="/category/{name}/1">{name}</a>' for name in CATEGORIES)
    return f"""<!doctype html>
<html lang="en">
<head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title} | The Example Shop</title><link rel="stylesheet" href="/style.css"></head>
<body>
<header><b><a href="/">The Example Shop</a></b>{menu}</header>
<main>
{content}
</main>
<footer>A made-up shop for trying scrapy_history. Nothing here is for sale.</footer>
</body>
</html>
"""


NOT_FOUND = Page(_html("Not found", "<h1>We don't sell that</h1>"), 404)
UNAVAILABLE = Page(_html("Unavailable", "<h1>Back soon</h1>"), 503)


class Pages:
    def __init__(self, catalogue, day, base_url, failing=(), opening=OPENING):
        self.day, self.base_url, self.failing, self.opening = day, base_url, failing, opening
        self.products = {sku: p for sku, p in catalogue.products(day).items() if p.offer(day)}
        everything = list(self.products.values())
        self.shelves = {name: [p for p in everything if p.category == name] for name in CATEGORIES}
        self.sitemaps = [everything[at : at + SITEMAP_SIZE] for at in range(0, len(everything), SITEMAP_SIZE)]

    def get(self, path):
        match path.split("/")[1:]:
            case ["product", sku] if sku in self.products:
                return self._product(self.products[sku])
            case ["category", name, number] if name in self.shelves and number.isdecimal():
                return UNAVAILABLE if name in self.failing else self._listing(name, int(number))
            case [shop, "products.json"] if shop in OUTFITTERS:
                return Page(listing(shop, self.day), content_type="application/json")
            case [""]:
                return self._home()
            case ["sitemap.xml"]:
                return self._sitemap_index()
            case ["sitemap", name] if (number := name.removesuffix(".xml")).isdecimal():
                return self._sitemap(int(number))
            case ["robots.txt"]:
                return Page(
                    f"User-agent: *\nAllow: /\nSitemap: {self.base_url}/sitemap.xml\n", 200, "text/plain"
                )
            case ["style.css"]:
                return Page(STYLE, content_type="text/css")
        return NOT_FOUND

    def _changed_at(self, product):
        return time_of(product.change_days(self.day)[-1], self.opening)

    def _home(self):
        cards = "\n".join(f'<a class="category" href="/category/{c}/1">{c.title()}</a>' for c in CATEGORIES)
        return Page(_html("Home", f'<h1>Useful things, made to last</h1>\n<div class="cards">{cards}</div>'))

    def _listing(self, name, number):
        shelf, end = self.shelves[name], number * PAGE_SIZE
        shown = shelf[end - PAGE_SIZE : end]
        if not shown and number != 1:
            return NOT_FOUND
        cards = "\n".join(
            f'<a class="product" href="{p.path}">{p.title} <span>{p.offer(self.day).price}</span></a>'
            for p in shown
        )
        content = f'<h1>{name.title()}</h1>\n<div class="cards">{cards}</div>'
        if end < len(shelf):
            content += f'\n<p><a class="next" href="/category/{name}/{number + 1}">Next page →</a></p>'
        return Page(_html(name.title(), content))

    def _product(self, product):
        offer = product.offer(self.day)
        list_price = f"<del>€{product.usual_cents // 80 + 1}.00</del> " if product.shows_list_price else ""
        content = f"""<article>
<h1>{product.title}</h1>
<p class="sku">{product.sku}</p>
<p class="price">{list_price}<span class="now">{offer.price}</span></p>
<p class="stock">{offer.stock}</p>
<p>A well-made {product.title.lower()} from our {product.category} range, guaranteed for five years.</p>
{self._noise(product) if product.noisy else ""}</article>"""
        modified = time_of(self.day, self.opening) if product.noisy else self._changed_at(product)
        return Page(_html(product.title, content), modified=modified)

    def _noise(self, product):
        token = hashlib.sha256(f"{product.sku} {self.day}".encode()).hexdigest()[:24]
        return (
            f'<p class="viewers"><b>{int(token, 16) % 40 + 2}</b> people are looking at this</p>\n'
            f'<input type="hidden" name="token" value="{token}">\n'
        )

    def _sitemap_index(self):
        paths = [f"/sitemap/{number + 1}.xml" for number in range(len(self.sitemaps))]
        return _xml(
            "sitemapindex", (f"<sitemap><loc>{self.base_url}{path}</loc></sitemap>" for path in paths)
        )

    def _sitemap(self, number):
        if not 1 <= number <= len(self.sitemaps):
            return NOT_FOUND
        entry = "<url><loc>{}{}</loc><lastmod>{:%Y-%m-%dT%H:%M:%SZ}</lastmod></url>"
        products = self.sitemaps[number - 1]
        return _xml("urlset", (entry.format(self.base_url, p.path, self._changed_at(p)) for p in products))


def _xml(root, entries):
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', f'<{root} xmlns="{SITEMAP_NAMESPACE}">', *entries]
    return Page("\n".join([*lines, f"</{root}>"]), content_type="application/xml")
