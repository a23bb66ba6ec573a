"""Secrets stay out of the store and the log, and what only looks like one keeps working."""

import json
import random
from base64 import b64encode, urlsafe_b64encode
from pathlib import Path
from urllib.parse import quote
from uuid import UUID

import pytest

from scrapy_history import History
from scrapy_history.errors import UsageError
from scrapy_history.rules.http.secrets import is_secret
from scrapy_history.rules.http.urls import normalise_url, redact_text, redact_url, with_secrets_of
from scrapy_history.rules.http.validators import hands_on_state, has_secret_address, keep_headers
from tests.support.site import Page, redirect

JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.hush"
OPAQUE = "hush0f3a9c7e51b2d846"
H = "https://h.example"


@pytest.mark.parametrize(
    "url",
    [
        "https://hush:@h.example/",
        f"https://{OPAQUE}@h.example/",
        f"https://{OPAQUE}:x-oauth-basic@h.example/",
        "https://me:hu@hush@h.example/",
        f"{H}/a;jsessionid=hush/b",
        f"{H}/a;JSESSIONID=hush?b=1",
        *(f"{H}/?{name}=hush" for name in ("PHPSESSID", "ASPSESSIONIDQA", "session_id", "pass", "apiKey")),
        *(
            f"{H}/?{name}=hush"
            for name in ("SHOPAPIKEY", "user%5Bpassword%5D", "password2", "X-Jwt", "_csrf")
        ),
        *(f"{H}/?{name}={OPAQUE}" for name in ("key", "token", "sid", "auth", "session", "hf_token", "hmac")),
        f"{H}/?key=0f3a9c7e-hush-4d84-a6b2-51b2d8460f3a",
        f"{H}/?password=a;hush&b=1",
        *(
            f"{H}/?{query}"
            for query in ("auth=bob:hush", "token=a1hush", "license_key=hush", "cookie=a%3Dhush")
        ),
        f"{H}/#/route?accessToken=hush",
        f"{H}/?t={JWT}",
        f"{H}/files/{JWT}/a.pdf",
        f"{H}/?h=Bearer%20{OPAQUE}",
        f"{H}/?next=https%3A%2F%2Fi.example%2F%3Fapi_key%3Dhush%26page%3D2",
        f"{H}/?a=%2F%3Fb%3D%252F%253Fc%253D%25252F%25253Fsecret%25253Dhush",
        f"{H}/?url=https://me:hush@i.example/",
        f"{H}/?url=https%3A%2F%2Fme%3Ahush%40i.example%2F",
        f"{H}/proxy/https%3A%2F%2Fi.example%2F%3Fapi_key%3Dhush",
        f"{H}/?variables=%7B%22apiKey%22%3A%22hush%22%7D",
        f"{H}/?{'a=' * 5000}api_key=hush",
    ],
    ids=lambda url: url[8:70],
)
def test_an_address_loses_its_secret(url):
    redacted = redact_url(url)
    assert "hush" not in redacted
    assert redact_url(redacted) == redacted
    assert with_secrets_of(redacted, url) == url


def test_an_address_keeps_what_names_its_page():
    names = "author keyword monkey passenger token_type secret_santa time_signature sortKey key session sid"
    queries = [f"{name}={value}" for name in names.split() for value in ("blue", "2024", "B07XJ8C8F5")]
    queries += [f"{name}={OPAQUE}" for name in ("id", "pageToken", "next_token", "cursor", "productKey")]
    queries += ["session_id=118", "top_secret=true", "key=blue-widget-2024", "q=caf%E9+%2f", "a=%2Fb%3Fc%3D1"]
    urls = [f"{H}/?{query}" for query in queries] + [f"{H}/@me/{OPAQUE};v=2", "ftp://anonymous@h.example/"]
    assert [redact_url(url) for url in urls] == urls


@pytest.mark.parametrize(
    "form", ["/?key=0f3a9c7e51b2d84{}", "/eyJhIjox.eyJiIjoy.c{}", "/a;jsessionid=s/{}", "/?u=%2F{}%3Fsig%3Ds"]
)
def test_two_pages_stay_two(form):
    assert redact_url(H + form.format(1)) != redact_url(H + form.format(2))


def test_a_name_alone_merges_no_pages():
    values = ["mit", "GPL-3.0+", "keynote-ai-2024-b2b", "Schokoladenpl%C3%A4tzchen", "B07XJ8C8F5", "12345678"]
    names = ["license_key", "cookie", "sessionId", "session-id", "top_secret", "masterKey", "token"]
    urls = [f"{H}/?{name}={value}" for name in names for value in values]
    redacted = [redact_url(url) for url in urls]
    assert len(set(redacted)) == len(urls)
    assert [url for url in redacted if url.endswith("=REDACTED") or redact_url(url) != url] == []


RANDOM = {
    "urlsafe": lambda data: urlsafe_b64encode(data).decode().rstrip("="),
    "base64": lambda data: quote(b64encode(data), safe=""),
    "hex": lambda data: data[:8].hex(),
    "uuid": lambda data: str(UUID(bytes=data)),
    "capitals": lambda data: "".join(chr(65 + byte % 26) for byte in data),
    "digits": lambda data: str(int.from_bytes(data))[:18],
}


@pytest.mark.parametrize("form", RANDOM)
def test_no_random_token_is_kept_and_no_session_id_makes_a_new_address(form):
    generator = random.Random(0)
    values = [RANDOM[form](generator.randbytes(16)) for _ in range(1000)]
    for name in ("token", "serviceKey"):
        assert [value for value in values if value in redact_url(f"{H}/?{name}={value}")] == []
    for name in ("sessionId", "PHPSESSID", "ASP.NET_SessionId"):
        assert len({normalise_url(redact_url(f"{H}/?{name}={value}")) for value in values}) == 1


@pytest.mark.parametrize(
    "value",
    [
        '{"access_token": "hush"}',
        '{"a" : {"password" :  "a \\" hush"}}',
        "{'api_key': 'hush'}",
        f"as Bearer {OPAQUE}",
    ],
)
def test_a_header_loses_a_secret_that_spans_a_space(value):
    headers = {b"x-meta": [value.encode()]}
    assert "hush" not in keep_headers(headers) and has_secret_address(headers)


def test_a_mistyped_cold_store_is_refused_by_the_api_too(tmp_path):
    with pytest.raises(UsageError, match="mistyped") as refused:
        History.open(tmp_path, create=True, cold_store="s3:/key:hush@bucket")
    assert "hush" not in str(refused.value)


def test_an_address_is_asked_for_again_without_its_session_but_not_without_its_key():
    for asked, again in {
        "/a;jsessionid=s?b=1": "/a?b=1",
        "/?PHPSESSID=s&b=1": "/?b=1",
        f"/?sessid={OPAQUE}": "/",
    }.items():
        assert with_secrets_of(redact_url(H + asked), "") == H + again
    assert with_secrets_of(redact_url(f"{H}/?key={OPAQUE}"), f"{H}/?key={OPAQUE}1") is None
    assert with_secrets_of(redact_url(f"{H}/?sessionId=lunch"), "") is None


def test_a_sentence_loses_the_secret_of_an_address_that_it_quotes():
    sentence = "Left out (the first: 'ftp://h.example/?api_key={}'). The rest was read."
    assert redact_text(sentence.format("hush")) == sentence.format("REDACTED")


def test_arguments_and_settings_go_by_the_same_rule():
    secret = {"password": "a", "token": "1", "ZYTE_API_KEY": "k", "http_pass": "p", "key": OPAQUE, "who": JWT}
    plain = {"author": "Le Guin", "key": "A-1", "session": "2024", "passengers": "2", "page_token": OPAQUE}
    assert [name for name, value in secret.items() if not is_secret(name, value)] == []
    assert [name for name, value in plain.items() if is_secret(name, value)] == []


def test_a_header_costs_a_page_its_304_only_if_a_spider_may_need_it():
    usual = {
        b"access-control-allow-credentials": [b"true"],
        b"x-oauth-scopes": [b"repo, user"],
        b"reporting-endpoints": [f"nel={H}/?sid={OPAQUE}".encode()],
    }
    assert not hands_on_state(usual) and not has_secret_address(usual)
    assert hands_on_state({b"x-jwt": [b"a"]}) and hands_on_state({b"x-who": [JWT.encode()]})
    refresh = {b"refresh": [b"0; url='/a?api_key=hush'"]}
    assert has_secret_address(refresh)
    assert json.loads(keep_headers(refresh)) == {"refresh": ["0; url='/a?api_key=REDACTED'"]}


SPIDER = """
import scrapy

class S(scrapy.Spider):
    name = "s"

    async def start(self):
        for path in self.settings["PATHS"]:
            yield scrapy.Request(self.settings["URL"] + path)

    def parse(self, response):
        item = {name: response.headers[name].decode() for name in self.settings.getlist("READ")}
        item["text"] = response.text
        yield item | ({"at": response.url} if self.settings["AT"] else {})
"""
OWN = {
    "X-Total-Count": "7",
    "X-WP-TotalPages": "2",
    "X-Next-Page-Token": "CgwI0f3a9c7e51b2d846",
    "X-Author": "Le Guin",
    "X-Category-Id": "12",
    "X-Sort-Key": "price:asc",
    "X-Shop-Label-Key": "de-DE",
    "X-Ticket": "T-1234",
    "X-Key": "blue-shoes",
    "X-Varnish-Pass": "1",
    "Link": '</a?page=2&key=blue>; rel="next"',
}


def install(project, site, paths, **settings):
    project.spider(SPIDER)
    project.settings |= {"URL": site.url(""), "PATHS": paths, **settings}


def test_every_replay_has_the_sites_own_headers(project, site):
    site["/"] = lambda request: Page(status=304) if request.conditional else Page("a", headers=OWN)
    install(project, site, ["/"], READ=list(OWN), HISTORY_FIELDS={"text": "key"})
    due_in_a_month = {"HISTORY_SCHEDULE": "freshness", "HISTORY_MIN_INTERVAL": "30d"}
    due_in_a_month["HISTORY_MAX_INTERVAL"] = "60d"
    crawls = [project.crawl("s", settings=settings) for settings in ({}, {}, due_in_a_month)]
    assert site.statuses() == [200, 304]
    assert [crawl.items for crawl in crawls] == [[{"text": "a", **OWN}]] * 3

    project.edit("bot/spiders/spider.py", "response.text", 'response.text; item["fixed"] = True')
    project.history("backfill", "s")
    assert [version["values"] for version in project.history("log")] == [{"fixed": True, **OWN}]


def test_a_page_whose_callback_reads_a_secret_header_is_fetched_in_full(project, site):
    secret = {"X-Auth-Token": "a", "X-Session-Label": "a b"}
    for name, value in secret.items():
        page = Page(name, headers={name: value})
        site[f"/{name}"] = lambda request, page=page: Page(status=304) if request.conditional else page
    install(project, site, [f"/{name}" for name in secret], HISTORY_FIELDS={"text": "key"})
    project.edit("bot/spiders/spider.py", 'self.settings.getlist("READ")', "[response.text]")
    crawls = [project.crawl("s").sorted_items for _ in range(2)]
    assert (site.statuses(), crawls[1], len(crawls[0])) == ([200] * 4, crawls[0], 2)

    project.edit("bot/spiders/spider.py", "headers[name]", 'headers.get(name, "")')
    said = project.command("backfill", "s", "--force").stderr
    assert [name for name in secret if f"header {name}" not in said] == []


def test_a_crawl_warns_where_a_replay_lacks_a_header_that_is_asked_for(project, site):
    page = Page("a", headers={"X-Cache-Group": "toys"})
    site["/"] = lambda request: Page(status=304) if request.conditional else page
    install(project, site, ["/"], READ=["X-Cache-Group", "X-Absent"], HISTORY_FIELDS={"text": "key"})
    project.edit("bot/spiders/spider.py", "headers[name]", 'headers.get(name, "")')
    warnings = [[text for text in project.crawl("s").warnings if "header" in text] for _ in range(2)]
    assert [["X-Cache-Group" in text for text in night] for night in warnings] == [[], [True]]


def test_pages_that_only_seem_to_have_a_credential_keep_their_own_bodies(project, site):
    paths = ["/?license_key=mit", "/?license_key=gpl", "/?sessionId=keynote-ai", "/?sessionId=lunch"]
    site["/"] = lambda request: "".join(request.query.values())
    install(project, site, paths, HISTORY_FIELDS={"text": "key"})
    project.crawl("s")
    with History.open(project.store) as history:
        assert [history.raw(site.url(path)) for path in paths] == [b"mit", b"gpl", b"keynote-ai", b"lunch"]


def test_no_secret_reaches_the_store_or_the_log(project, site):
    hidden = {
        "X-Jwt": "hush",
        "X-Who": JWT,
        "X-Upstream": f"Bearer {OPAQUE}",
        "X-Shop-Key": OPAQUE,
        "X-Session": "hush-1",
    }
    addresses = dict.fromkeys(("Content-Location", "X-Next"), "/b?next=%2F%3Fapi_key%3Dhush")
    paths = ["/a;jsessionid=hush", f"/moved?token={OPAQUE}"]
    site[paths[0]] = site["/a"] = Page("a", headers=OWN | hidden)
    site["/moved"], site["/b"] = redirect("/b?PHPSESSID=hush"), Page("b", headers=OWN | addresses)
    install(project, site, paths, READ=list(OWN), HISTORY_FIELDS={"text": "key"})

    crawls = [project.crawl("s", args={"who": JWT, "feed": f"{H}/?apikey=hush"}) for _ in range(2)]
    assert 304 in site.statuses()
    assert crawls[0].sorted_items == crawls[1].sorted_items == [{"text": text, **OWN} for text in "ab"]
    assert project.command("raw", site.url(paths[1])).stdout == "b"
    assert not any(b"hush" in file.read_bytes() for file in Path(project.store).glob("*.sqlite*"))
    assert not any("hush" in crawl.log for crawl in crawls)


def test_a_backfill_puts_no_stand_in_into_an_item(project, site):
    site["/moved"], site["/b"] = redirect(f"/b?key={OPAQUE}"), "b"
    install(project, site, ["/moved"], AT=True, HISTORY_FIELDS={"text": "key"})
    project.crawl("s")
    project.command("backfill", "s", "--force")
    assert [version["values"]["at"] for version in project.history("log")] == [site.url(f"/b?key={OPAQUE}")]
