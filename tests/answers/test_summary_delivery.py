"""A summary in the terminal, in files, and at the receivers."""

import email
import email.policy
import json
import socketserver
import threading
from contextlib import closing
from dataclasses import replace

import lxml.html
import pytest
from markdown_it import MarkdownIt
from scrapy import Spider

from scrapy_history import History
from scrapy_history.alerts.alert_settings import shared_receivers
from scrapy_history.cli.main import main
from scrapy_history.rules.times import iso, to_datetime
from tests.support.recording import Past, Run, Visit, day, schema
from tests.support.site import Page

SECRET = "s3cr3t-t0ken"
MARKUP = "<b>Pot</b> | ![x](http://a.invalid/x) *1* `2` &amp; @all \\"
PERIOD = {"since": iso(to_datetime(day(0))), "until": iso(to_datetime(day(2.5)))}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("summary") / "store"
    with closing(Past(folder)) as past:
        for number, (price, stock) in enumerate(((20, "in stock"), (15, f"{MARKUP}\x1b[2J\n# x")), 1):
            items = [{"sku": f"k{n}", "title": "Kettle", "price": f"€{price + n}"} for n in range(30)]
            items[0] |= {"title": MARKUP, "stock": stock, "url": 'https://shop.example/a_(b)|"c'}
            items[1] |= {"url": "javascript:alert(1)"}
            past.add(Run(number, [Visit("/", items)], schema=schema(sku="key")))
    return str(folder)


@pytest.fixture(scope="module")
def summary(store):
    with History.open(store) as history:
        return history.summary(**PERIOD)


@pytest.fixture
def run(store, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, **settings):
        given = [f"--set=HISTORY_{name}={value}" for name, value in settings.items()]
        period = [f"--{name}={value}" for name, value in PERIOD.items()]
        return main(["summary", "--store", store, *period, *words, *given]), *capsys.readouterr()

    return run


class Mailbox(socketserver.StreamRequestHandler):
    timeout = 30

    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                lines = iter(lambda: self.rfile.readline() or b".\r\n", b".\r\n")
                self.server.mails.append(
                    email.message_from_bytes(b"".join(lines), policy=email.policy.default)
                )
            self.wfile.write(b"250 ok\r\n")


@pytest.fixture
def smtp():
    with socketserver.TCPServer(("127.0.0.1", 0), Mailbox) as server:
        server.mails = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_terminal_gets_tables_and_no_control_code(run):
    status, out, _ = run()
    assert status == 0 and "\x1b" not in out
    assert all(text in out for text in ("Drops in price (30)", "-25%", "And 10 more.", "--limit 30"))


@pytest.mark.parametrize("name", ["week.md", "week.html"])
def test_scraped_text_stays_text_in_a_file(run, tmp_path, name):
    assert run("-o", name)[:2] == (0, f"Wrote {name}.\n")
    text = (tmp_path / name).read_text(encoding="utf-8")
    page = lxml.html.fromstring(MarkdownIt().enable("table").render(text) if name.endswith("md") else text)
    assert [cell.text_content() for cell in page.xpath("//tr[td/a][1]")[0]][:4] == [
        f"{MARKUP} (k0)",
        "shop",
        "€20",
        "€15",
    ]
    assert not page.xpath("//b | //img | //em | //script | //link | //*[@src]") and "\x1b" not in text
    assert all(link.startswith("https://shop.example/") for link in page.xpath("//@href"))


def test_a_file_of_no_known_format_is_refused(run):
    status, _, error = run("-o", "week.pdf")
    assert (status, ".md or .html" in error) == (2, True)


def test_a_webhook_gets_json_once_even_with_digests_off(run, site):
    site["/hook"] = "ok"
    assert run("--send", ALERT_WEBHOOK=json.dumps([site.url("/hook")] * 2), ALERTS="[]")[0] == 0
    [sent] = [json.loads(request.body) for request in site.requests]
    assert (sent["type"], sent["drops"][0]["label"], sent["totals"]["drops"]) == ("summary", MARKUP, 30)
    assert len(sent["text"]) < 2000 and "<b>" not in sent["text"] and "@all" not in sent["text"]
    assert {name: sent[name] for name in json.loads(run("--json")[1])[0]} == json.loads(run("--json")[1])[0]


def test_no_receiver_or_a_refusal_is_an_error_that_shows_no_address(run, site):
    status, _, error = run("--send")
    assert (status, "HISTORY_ALERT_WEBHOOK" in error) == (2, True)
    site[f"/{SECRET}"], site["/hook"] = Page(status=403), "ok"
    status, out, error = run("--send", ALERT_WEBHOOK=json.dumps([site.url(f"/{SECRET}"), site.url("/hook")]))
    assert (status, out, "403" in error, SECRET in error) == (1, "Sent to webhook 2.\n", True, False)


@pytest.mark.core
def test_mail_gets_the_page_and_chat_gets_text_that_fits(run, site, smtp, summary):
    site["/api/v1/accounts/verify_credentials"] = site["/api/v1/statuses"] = '{"id": "1", "username": "me"}'
    chat = site.url("/").replace("http://", "mastodon://token@") + "?visibility=public"
    mail = f"mailto://127.0.0.1:{smtp.server_address[1]}?from=me@shop.example&to=you@shop.example"
    assert run("--send", ALERT_APPRISE=json.dumps([mail, chat]), ALERT_TIMEOUT="60s")[0] == 0
    [sent] = smtp.mails
    assert sent["Subject"] == "Summary of shop: 30 drops, 1 other change"
    named = replace(summary, command=json.loads(run("--json")[1])[0]["command"])
    assert sent.get_body(("html",)).get_content().split() == named.to_html().split()
    [status] = [json.loads(request.body)["status"] for request in site.requests if request.body]
    assert len(status) <= 500 and "Drops in price (30)" in status and "--limit 30 --store " in status


class North(Spider):
    name, custom_settings = (
        "north",
        {"HISTORY_ALERT_WEBHOOK": ["http://both.invalid", "http://north.invalid"]},
    )


class South(Spider):
    name, custom_settings = "south", {"HISTORY_ALERT_WEBHOOK": "http://both.invalid"}


def test_a_spiders_own_receiver_hears_of_no_other_spider():
    def hosts(*spiders):
        settings = {"SPIDER_MODULES": [__name__], "HISTORY_ALERT_WEBHOOK": "http://all.invalid"}
        return [each.url[7:].removesuffix(".invalid") for each in shared_receivers(settings, spiders)[0]]

    assert hosts("north", "south") == ["all", "both"]
    assert hosts("north") == ["all", "both", "north"]
