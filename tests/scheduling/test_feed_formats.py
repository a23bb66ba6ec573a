import gzip
import json
import tracemalloc
from datetime import date, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_history.rules.times import SECOND, to_micros
from scrapy_history.scheduling.feeds import Entry, Feed, FeedWalk, looks_like_feed, read_feed, read_lastmod
from scrapy_history.scheduling.feeds import feed as limits

SITE = "https://shop.example"
URL = f"{SITE}/sitemap.xml"
POSTS = f"{SITE}/wp-json/wp/v2/posts?per_page=2"
PRODUCTS = f"{SITE}/fr/collections/all/products.json?limit=250"
REAL = Path(__file__).parents[3] / "shared" / "data" / "feeds"
EXPECTED = json.loads((REAL / "expected.json").read_text()) if REAL.exists() else {}
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def at(text):
    return text and to_micros(datetime.fromisoformat(text))


def urlset(*entries):
    inside = "".join(f"<url><loc>{loc}</loc><lastmod>{lastmod}</lastmod></url>" for loc, lastmod in entries)
    return f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{inside}</urlset>'.encode()


MAY, JUNE = "2024-05-01T08:30:00Z", "2024-06-01T08:30:00Z"
A, B = f"{SITE}/fr/products/a", f"{SITE}/fr/products/b"
BOTH = (Entry(A, at(MAY)), Entry(B, at(JUNE)))
SITEMAP = urlset((A, MAY), (B, JUNE))
SAMPLES = {
    "urlset": (URL, SITEMAP),
    "rss": (
        URL,
        f"""<rss xmlns:atom="http://www.w3.org/2005/Atom"><channel><link>{SITE}</link>
        <item><link>{A}</link><pubDate>Wed, 01 May 2024 10:30:00 +0200</pubDate></item>
        <item><guid>{B}</guid><pubDate>Wed, 01 May 2024 08:30:00 GMT</pubDate>
        <atom:updated>{JUNE}</atom:updated></item></channel></rss>""".encode(),
    ),
    "atom": (
        URL,
        f"""<feed xmlns="http://www.w3.org/2005/Atom" xml:base="/fr/products/">
        <entry><link rel="edit" href="x"/><link href="a"/><published>{MAY}</published></entry>
        <entry><link href="b"/><published>{MAY}</published><updated>{JUNE}</updated></entry>
        </feed>""".encode(),
    ),
    "jsonfeed": (
        URL,
        json.dumps(
            {
                "version": "https://jsonfeed.org/version/1.1",
                "next_url": "/older.json",
                "items": [{"url": A, "date_published": MAY}, {"id": B, "date_modified": JUNE}, {"id": "3"}],
            }
        ).encode(),
    ),
    "wordpress": (
        POSTS,
        json.dumps([{"link": A, "modified_gmt": MAY[:-1]}, {"link": B, "modified_gmt": JUNE[:-1]}]).encode(),
    ),
    "shopify": (
        PRODUCTS,
        json.dumps(
            {"products": [{"handle": "a", "updated_at": MAY}, {"handle": "b", "updated_at": JUNE}]}
        ).encode(),
    ),
}
WRAPPINGS = {
    "plain": lambda body: body,
    "gzip": gzip.compress,
    "gzip twice": lambda body: gzip.compress(gzip.compress(body)),
    "padded": lambda body: b"\xef\xbb\xbf\r\n " + body,
    "utf-16": lambda body: body.decode().encode("utf-16"),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("kind", SAMPLES)
def test_each_format_gives_its_pages_and_dates(kind, wrapping):
    url, body = SAMPLES[kind]
    body = WRAPPINGS[wrapping](body)
    feed = read_feed(body, url)
    assert (feed.kind, feed.entries, feed.warnings, feed.complete) == (kind, BOTH, (), True)
    assert looks_like_feed(body, url)


@pytest.mark.skipif(not EXPECTED, reason="the real feeds are not beside this checkout")
@pytest.mark.parametrize("name", EXPECTED)
def test_real_files_give_the_expected_answers(name):
    expected, body = EXPECTED[name], (REAL / name).read_bytes()
    feed = read_feed(body, expected.get("base_url", "http://www.example.com/feed"))
    found = feed.entries + feed.sitemaps
    assert feed.kind == expected["kind"]
    assert feed.complete == ("truncated" not in name)
    assert looks_like_feed(body, f"{SITE}/robots.txt" if feed.kind == "robots" else URL)
    if name.endswith("/sitemap-robots.txt"):
        # Its second address has no "Sitemap:", and may be refused with a warning.
        first, bare, last = (url for url, _ in expected["entries"])
        assert [entry.url for entry in found] == [first, last]
        assert bare in feed.warnings[0]
        return
    if expected["oracle"].startswith("feedparser"):
        # It drops the fractions of a second that the files have.
        found = [(url, lastmod and lastmod - lastmod % SECOND) for url, lastmod in found]
    assert len(found) == expected["count"]
    if "entries" in expected:
        assert list(found) == [(url, at(when)) for url, when in expected["entries"]]
    else:
        assert [found[0], found[-1]] == [
            (url, at(when)) for url, when in (expected["first"], expected["last"])
        ]


def test_robots_and_indexes_give_sitemaps_not_pages():
    robots = read_feed(b"User-agent: *\nDisallow: /x\nSitemap: /sitemap.xml # all\n", f"{SITE}/robots.txt")
    index = read_feed(f"<sitemapindex><sitemap><loc>{URL}</loc></sitemap></sitemapindex>".encode(), SITE)
    assert robots == Feed("robots", sitemaps=(Entry(URL, None),))
    assert index == Feed("sitemapindex", sitemaps=(Entry(URL, None),))


def test_paged_json_names_its_next_page_until_the_last():
    posts = SAMPLES["wordpress"][1]
    assert read_feed(posts, POSTS).next_page == f"{POSTS}&page=2"
    assert read_feed(posts, f"{POSTS}&page=2", total_pages=3).next_page == f"{POSTS}&page=3"
    assert read_feed(posts, f"{POSTS}&page=3", total_pages=3).next_page is None
    assert read_feed(posts, f"{SITE}/wp-json/wp/v2/posts").next_page is None
    assert read_feed(SAMPLES["shopify"][1], PRODUCTS).next_page == f"{PRODUCTS}&page=2"
    assert read_feed(b'{"products":[]}', PRODUCTS) == Feed("shopify")
    assert read_feed(SAMPLES["jsonfeed"][1], URL).next_page == f"{SITE}/older.json"


@pytest.mark.parametrize(
    "body",
    [
        b"<!DOCTYPE html><html><body><urlset>",
        b'<?xml version="1.0"?><svg/>',
        b'{"products": [{"sku": 1}]}',
        b'[{"link": "https://shop.example/"}]',
        b"\x89PNG\r\n",
        gzip.compress(b"name,price\n", mtime=0),
        b"\x1f\x8bnot gzip",
        b"",
    ],
)
def test_other_responses_are_not_feeds(body):
    assert not looks_like_feed(body, f"{SITE}/products.json")
    feed = read_feed(body, f"{SITE}/products.json")
    assert (feed.kind, feed.entries, feed.complete) == ("unknown", (), False)
    assert feed.warnings


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_file_cut_anywhere_warns_and_invents_nothing(kind):
    url, body = SAMPLES[kind]
    for length in range(len(body)):
        feed = read_feed(body[:length], url)
        assert feed.warnings and not feed.complete
        assert set(feed.entries) <= {*BOTH, (A, None), (B, None)}
    assert feed.entries == BOTH


def test_a_cut_gzipped_text_sitemap_gives_no_half_address():
    urls = [f"{SITE}/{number**7}/end" for number in range(300)]
    feed = read_feed(gzip.compress("\n".join(urls).encode())[:-200], URL)
    assert 200 < len(feed.entries) < 300 and not feed.complete
    assert [entry.url for entry in feed.entries] == urls[: len(feed.entries)]


def test_stray_characters_damage_no_address():
    body = urlset(
        (f"{A}?x=1&copy=2&amp;z=3", MAY), (f"<![CDATA[{B}?x=1&y=2]]>", MAY), (f"{SITE}/caf&eacute;\x0b", MAY)
    )
    feed = read_feed(body, URL)
    assert [entry.url for entry in feed.entries] == [f"{A}?x=1&copy=2&z=3", f"{B}?x=1&y=2", f"{SITE}/café"]
    assert feed.complete and len(feed.warnings) == 1


def test_a_declared_encoding_is_honoured():
    body = ('<?xml version="1.0" encoding="ISO-8859-1"?>' + urlset((f"{SITE}/é", MAY)).decode()).encode(
        "latin-1"
    )
    assert read_feed(body, URL).entries == ((f"{SITE}/é", at(MAY)),)


def test_a_wrong_byte_in_a_title_loses_no_entry():
    feed = read_feed(SAMPLES["rss"][1].replace(b"<item>", b"<item><title>caf\xe9</title>"), URL)
    assert feed.entries == BOTH and feed.warnings


def test_bad_dates_and_addresses_make_one_warning_each():
    bad = [("mailto:a@shop.example", MAY), ("http://[", MAY), (f"{SITE}/{'x' * 9000}", MAY), ("", MAY)]
    feed = read_feed(urlset((A, "01/02/2024"), (B, "0000-00-00"), *bad), URL)
    assert feed.entries == ((A, None), (B, None))
    assert feed.warnings == (
        "Entries kept without their unreadable date: 2 (the first: '01/02/2024').",
        "Entries left out for want of a web address: 4 (the first: 'mailto:a@shop.example').",
    )


def test_a_page_listed_twice_has_its_later_date():
    assert read_feed(urlset((A, JUNE), (A, MAY), (A, "")), URL).entries == ((A, at(JUNE)),)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (date(2024, 5, 1), "2024-05-01"),
        (datetime.fromisoformat(MAY), MAY),
        ("2024-05-01 08:30:00 UTC", MAY),
        ("2024-05-01T10:30:00+0200", MAY),
        ("Wed, 01 May 2024 08:30:00 -0000", MAY),
        ("yesterday", None),
        (12, None),
    ],
)
def test_dates_from_listings(value, expected):
    assert read_lastmod(value) == at(expected)


def test_declared_entities_are_refused():
    feed = read_feed(b'<!DOCTYPE urlset [<!ENTITY a "b">]>' + urlset((f"{A}&a;", MAY)), URL)
    assert not feed.entries and "entities" in feed.warnings[0]


def test_a_gzip_bomb_is_refused_in_bounded_memory():
    bomb = gzip.compress(b"<urlset>") + gzip.compress(b" " * 2**20) * 2000
    tracemalloc.start()
    try:
        feed = read_feed(bomb, URL)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert feed.warnings == ("It is over 64 MiB when unpacked, and was not read.",)
    assert peak < 1.5 * limits.MAX_SIZE


def test_entries_past_the_limit_are_left():
    feed = read_feed("".join(f"{SITE}/{n}\n" for n in range(limits.MAX_ENTRIES + 1)).encode(), URL)
    assert len(feed.entries) == limits.MAX_ENTRIES and "over 100,000 entries" in feed.warnings[0]


@pytest.mark.parametrize(
    "body",
    [b"<urlset>" + b"<a>" * 5000, b"[" * 100_000, b"[" + b"[]," * limits.MAX_NODES],
    ids=["deep XML", "deep JSON", "wide JSON"],
)
def test_absurd_shapes_are_refused(body):
    feed = read_feed(body, POSTS)
    assert feed.warnings and not feed.complete and not feed.entries


def walk(answer):
    walker, queue, warnings = FeedWalk(), [URL], []
    for url in queue:
        onward, said = walker.follow(url, answer(url))
        queue += onward
        warnings += said
    return len(queue), len(warnings)


def test_every_walk_ends():
    assert walk(lambda url: Feed("sitemapindex", sitemaps=(Entry(URL, None), Entry(A, None)))) == (2, 0)
    assert walk(lambda url: Feed("sitemapindex", sitemaps=(Entry(f"{url}x", None),))) == (6, 1)
    assert walk(lambda url: Feed("shopify", BOTH, next_page=f"{url}x")) == (2, 1)
    assert walk(lambda url: Feed("shopify", (Entry(url, None),), next_page=f"{url}x")) == (
        limits.MAX_PAGES,
        1,
    )


def assert_sound(body, url):
    assert looks_like_feed(body, url) in (True, False)
    feed = read_feed(body, url)
    assert feed.complete or feed.warnings
    for entry in feed.entries + feed.sitemaps:
        assert entry.url.encode().startswith((b"http://", b"https://"))
        assert entry.lastmod is None or abs(entry.lastmod) < 2**62


TEXTS = [(URL, f"{A}\n{B}\n".encode()), (f"{SITE}/robots.txt", b"User-agent: *\nSitemap: /a.xml\n")]
SPLINTERS = st.binary(max_size=6) | st.sampled_from(
    [
        b"&",
        b"<",
        b"<url>",
        b"</item>",
        b"<![CDATA[",
        b"\\ud800",
        b"[",
        b'"',
        b"null",
        b"//[",
        b"\xff\xfe",
        b":",
    ]
)


@settings(seeded, max_examples=500)
@given(st.sampled_from([*SAMPLES.values(), *TEXTS]), st.sampled_from(list(WRAPPINGS)), st.data())
def test_damaged_files_never_raise(sample, wrapping, data):
    url, body = sample[0], WRAPPINGS[wrapping](sample[1])
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(body)))
        body = body[:start] + data.draw(SPLINTERS) + body[start + data.draw(st.integers(0, 8)) :]
    assert_sound(body, url)


VALUES = st.none() | st.floats() | st.integers() | st.text() | st.lists(st.integers()) | st.just(A)
NAMES = st.sampled_from(["url", "id", "link", "handle", "modified_gmt", "updated_at", "date_modified"])


@seeded
@given(st.lists(st.dictionaries(NAMES, VALUES) | VALUES, max_size=3) | VALUES)
def test_json_of_any_shape_never_raises(items):
    assert_sound(json.dumps(items).encode(), POSTS)
    assert_sound(json.dumps({"products": items}).encode(), PRODUCTS)
    feed = {"version": "https://jsonfeed.org/version/1", "items": items, "next_url": items}
    assert_sound(json.dumps(feed).encode(), URL)


@seeded
@given(st.lists(st.text("az09&<'\"=?é日", min_size=1), unique=True, max_size=5), st.datetimes())
def test_what_a_sitemap_says_is_what_is_read(paths, when):
    escaped = [path.replace("&", "&amp;").replace("<", "&lt;") for path in paths]
    feed = read_feed(urlset(*((f"{SITE}/{path}z", when.isoformat()) for path in escaped)), URL)
    assert feed == Feed("urlset", tuple(Entry(f"{SITE}/{path}z", to_micros(when)) for path in paths))
