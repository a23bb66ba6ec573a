import json
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from scrapy.settings import Settings

from scrapy_history import History
from scrapy_history.alerts.alert_rules import parse_rule
from scrapy_history.alerts.alert_settings import read_alerts
from scrapy_history.errors import UsageError
from scrapy_history.rules.values.differences import Leaf
from scrapy_history.store.overrules import overrule, rebuild
from scrapy_history.store.settling.settle import settle_so_far
from tests.support.alerts import PRICES, SECRET, Receiver, Watched
from tests.support.recording import Run, imported, listing, products
from tests.support.site import Page, redirect


@pytest.fixture
def receiver(make_site):
    return Receiver(make_site())


@pytest.fixture
def past(store_address, receiver):
    with closing(Watched(store_address, receiver)) as past:
        past.turn_on()
        past.day(1)
        yield past


sqlite_only = pytest.mark.parametrize("store_address", ["sqlite"], indirect=True)


@pytest.mark.parametrize(
    ("rule", "old", "new", "matches"),
    [
        ("price fell by 10%", "$20", "$18", True),
        ("price fell by 10%", 20, 18.01, False),
        ("price fell by 10%", "$20", "€10", False),
        ("price fell", 20, None, False),
        ("price fell", 20, "sold out", False),
        ("price rose by 5", 20, 25, True),
        ("price rose", 20, 19, False),
        ("price fell below 19", 20, 18, True),
        ("price fell below 19", 18, 17, False),
        ("price rose above 19", 19, 20, True),
        ("price became on request", 20, " On  Request", True),
        ("price became 'on request'", "on request", "ON REQUEST", False),
        ("price became true", False, True, True),
        ("price changed", 1, 2, True),
        ("stock changed", 1, 2, False),
    ],
)
def test_what_a_rule_matches(rule, old, new, matches):
    assert (
        parse_rule(rule).matches("changed", {"price": (Leaf("price", old, old), Leaf("price", new, new))})
        is matches
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"HISTORY_ALERTS": ["price dropped"]},
        {"HISTORY_ALERTS": {"price": "fell"}},
        {"HISTORY_ALERT_TIMEOUT": 5},
        {"HISTORY_ALERT_WEBHOOK": f"ftp://127.0.0.1/{SECRET}"},
        {"HISTORY_ALERT_WEBHOOK": f"http://127.0.0.1:{SECRET}/"},
        {"HISTORY_ALERT_WEBHOOK": {"url": SECRET}},
        {"HISTORY_ALERT_APPRISE": f"nothing://{SECRET}"},
    ],
)
def test_a_bad_setting_is_named_and_an_address_is_not(settings):
    with pytest.raises(UsageError, match=next(iter(settings))) as error:
        read_alerts(Settings(settings))
    assert SECRET not in str(error.value)


def test_each_run_with_news_gives_one_digest(past, receiver):
    past.turn_on(HISTORY_ALERTS=["price fell by 10%", "new"])
    past.day(2, a=18, b=19, m=1)
    past.day(3, a=18, b=19, m=1)
    assert past.deliver() == ["sent"]
    (digest,) = receiver.digests
    assert digest["matched"] == {"price fell by 10%": 1, "new": 1}
    assert digest["text"].splitlines()[1:] == [
        "changed a: price 20 → 18 (-10%) https://shop.example/",
        "new m: price 1 https://shop.example/",
    ]
    change = next(c for c in History(past.store).changes(key="a") if c.kind == "changed")
    assert digest["events"][0]["id"] == change.cursor
    assert digest["events"][0]["fields"] == {
        "price": {"old": 20, "new": 18, "difference": -2, "percent": -10}
    }
    assert past.deliver() == []


def test_a_receiver_that_was_down_gets_all_in_order(past, receiver):
    receiver.answer = Page(status=503)
    past.day(2, a=18)
    assert past.deliver() == ["pending"]
    past.day(3, a=18, b=1)
    assert past.deliver(dry_run=True) == ["pending", "pending"]
    receiver.answers, receiver.answer = [Page(status=429, drop=True)], Page("ok")
    assert past.deliver() == ["sent", "sent"]
    assert receiver.heard() == [[("changed", "a")], [("changed", "b")]]
    attempts = receiver.site.requests[:-1]
    assert len(attempts) == 5
    assert len({(request.headers["Idempotency-Key"], request.body) for request in attempts}) == 1


@sqlite_only
@pytest.mark.parametrize("refusal", [Page(status=413), Page(status=500), Page(status=500, drop=True)])
def test_digests_that_a_receiver_never_takes_block_no_later_one(past, receiver, refusal):
    receiver.site[receiver.path] = lambda r: refusal if b"poison" in r.body else receiver._take(r)
    past.turn_on(HISTORY_ALERT_TIMEOUT="0.2s")
    for day, prices in enumerate([{"a": "poison"}, {"a": 1}, {"a": 1, "b": 2}, {"a": 1, "b": 3}], 2):
        past.day(day, **prices)
        past.deliver()
    assert [digest["run"] for digest in receiver.digests] == [4, 5]
    assert past.deliver(dry_run=True) == ["pending", "pending"]
    receiver.site[receiver.path] = receiver._take
    assert past.deliver() == ["sent", "sent"]


@sqlite_only
def test_a_redirect_is_no_delivery_and_a_digest_can_be_given_up(past, receiver):
    receiver.site["/login"], receiver.answer = "Sign in", redirect("/login")
    past.turn_on(HISTORY_ALERT_WEBHOOK=receiver.url.replace("//", "//me:p%40ss@"))
    past.day(2, a=18)
    assert past.deliver() == ["pending"]
    assert [request.headers["Authorization"] for request in receiver.site.requests] == ["Basic bWU6cEBzcw=="]
    assert past.deliver(skip=True) == ["skipped"]
    assert past.deliver() == []


def test_turning_alerts_on_sends_nothing_of_the_past(store_address, receiver):
    with closing(Watched(store_address, receiver)) as past:
        past.day(1)
        old = past.day(2, a=18)
        past.add(Run(3, listing({"a": 18}), reason="shutdown"))
        past.turn_on()
        past.day(4, a=18, b=1)
        assert past.deliver() == ["sent"]
        assert receiver.heard() == [[("changed", "b")]]
        overrule(past.store, old, "reject")
        past.deliver()
        assert ("retracted", "a") not in sum(receiver.heard(), [])  # noqa: RUF017


def test_imports_and_rebuilds_alert_nobody(past, receiver):
    past.day(2)
    past.add(imported(1.5, products(PRICES | {"a": 1})), imported(3, products(PRICES | {"z": 1})))
    rebuild(past.store, past.dataset)
    assert past.events("a") == ["new", "uncertain", "uncertain"]
    assert past.deliver() == []


def test_only_what_was_sent_is_retracted(past, receiver):
    overrule(past.store, past.day(2, b=1), "reject")
    assert past.deliver() == []
    run = past.day(3, a=18)
    past.deliver()
    overrule(past.store, run, "reject")
    past.deliver()
    (sent,), (retraction,) = (digest["events"] for digest in receiver.digests)
    assert (retraction["kind"], retraction["retracts"]) == ("retracted", sent["id"])


def test_a_held_runs_changes_come_once_it_is_accepted(past, receiver):
    run = past.add(Run(2, listing(dict.fromkeys(PRICES) | {"a": 5})))
    past.deliver()
    assert receiver.digests[0]["matched"] == {"held": 1}
    assert receiver.heard() == [[]]
    overrule(past.store, run, "accept")
    past.deliver()
    assert receiver.heard() == [[("changed", "a")]]


def test_an_open_run_waits_and_holds_up_no_other(past, receiver):
    long = past.begin(Run(2, listing({"a": 18}), scope="long"))
    long.write()
    assert settle_so_far(past.store, long.process.run, 0)
    past.add(Run(2.01, listing({"b": 18}), scope="short"))
    past.deliver()
    assert receiver.heard() == [[("changed", "b")]]
    long.end()
    past.settle()
    past.deliver()
    assert receiver.heard() == [[("changed", "a")]]


def test_two_jobs_send_a_digest_once(past, receiver):
    past.day(2, a=18)
    gate = receiver.site.hold(receiver.path)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(past.deliver)
        gate.wait()
        past.day(3, a=17)
        assert set(past.deliver()) == {"pending"}
        gate.release()
        assert first.result() == ["sent", "sent"]
    assert len(receiver.digests) == 2


@sqlite_only
def test_a_digest_is_bounded_and_its_text_is_inert(past, receiver):
    markup = "<!channel> @everyone [click](http://x) \x1b[31m\n`x` &lt; \u202e"
    past.day(2, a=markup, **{f"new{n}": "x" * 10_000 for n in range(300)})
    past.deliver()
    (digest,) = receiver.digests
    assert (len(digest["events"]), digest["omitted"]) == (100, 201)
    assert len(receiver.site.requests[0].body) < 100_000
    assert digest["events"][0]["fields"]["price"]["new"] == markup
    assert len(digest["text"]) < 2000
    assert not set("<>@[]`&\x1b\u202e") & set(digest["text"])
    assert "more: scrapy history changes --after" in digest["text"]


@sqlite_only
@pytest.mark.core
def test_apprise_fails_and_recovers_apart_from_the_webhook(past, receiver, make_site, caplog):
    caplog.set_level(logging.DEBUG)
    chat = Receiver(make_site())
    chat.answer = Page(status=500)
    past.turn_on(HISTORY_ALERT_APPRISE=chat.url.replace("http", "json"), HISTORY_ALERT_TIMEOUT="1s")
    past.day(2, a="<b>5</b>")
    assert past.deliver() == ["sent", "pending"]
    chat.answer = Page("ok")
    assert past.deliver() == ["sent"]
    assert [(sent["title"], sent["message"]) for sent in chat.digests] == [
        ("shop, run 2: changed (1)", "changed a: price 20 → ‹b›5‹/b› https://shop.example/")
    ]
    assert SECRET not in caplog.text


@sqlite_only
@pytest.mark.core
def test_a_digest_is_fitted_to_its_service_and_says_what_it_leaves_out(past, make_site):
    site = make_site()
    site["/api/v1/accounts/verify_credentials"] = site["/api/v1/statuses"] = '{"id": "1", "username": "me"}'
    past.turn_on(HISTORY_ALERT_WEBHOOK=None, HISTORY_ALERT_TIMEOUT="60s")
    past.turn_on(
        HISTORY_ALERT_APPRISE=site.url("/").replace("http://", "mastodon://token@") + "?visibility=public"
    )
    past.day(2, **{f"new{n}": n for n in range(60)})
    assert past.deliver() == ["sent"]
    (status,) = (json.loads(request.body)["status"] for request in site.requests if request.body)
    title, *lines, rest = status.splitlines()
    assert (title, 400 < len(status) <= 500) == ("shop, run 2: new (60)", True)
    assert rest == f"And {60 - len(lines)} more: scrapy history changes --after 12"


@sqlite_only
def test_a_digest_still_fits_once_apprise_has_escaped_it(past, make_site):
    site = make_site()
    site["/hooks/web/token"] = "{}"
    address = site.url("/").replace("http://", "rocket://web/token@") + "?mode=webhook&format=html"
    past.turn_on(HISTORY_ALERT_WEBHOOK=None, HISTORY_ALERT_APPRISE=address, HISTORY_ALERT_TIMEOUT="60s")
    past.day(2, **{f"salt & pepper mill_{n} (2.5 l)": n for n in range(60)})
    assert past.deliver() == ["sent"]
    text = json.loads(site.requests[0].body)["text"]
    assert (len(text) <= 1000, text[-2:]) == (True, "12")


def test_a_crawl_outlives_a_silent_receiver_and_keeps_its_address_secret(project, shop, receiver):
    rules = {"HISTORY_ALERTS": ["price fell by 10%", "prize fell"], "HISTORY_ALERT_TIMEOUT": "0.5s"}
    project.edit(
        "bot/spiders/shop.py", '    category = ""', f'    category = ""\n    custom_settings = {rules}'
    )
    project.settings |= {"HISTORY_ALERT_WEBHOOK": receiver.url, "LOG_LEVEL": "DEBUG"}
    assert "'prize fell' can't match" in project.crawl("shop").log
    shop["A1"].price, shop["A2"].price = "18.00", "19.00"
    gate = receiver.site.hold(receiver.path)
    receiver.answer = Page(status=500)
    crawl = project.crawl("shop")
    assert (len(crawl.items), crawl.stats["history/alerts/pending"]) == (12, 1)
    assert "didn't answer in time" in crawl.log
    gate.release()
    failed = project.command("alerts")
    assert (failed.exit_code, "status 500" in failed.stdout) == (1, True)
    receiver.answer = Page("ok")
    assert [row["state"] for row in project.history("alerts")] == ["sent"]
    assert receiver.heard() == [[("changed", "A1")]]
    assert SECRET not in crawl.log + failed.stdout + failed.stderr
    assert not any(SECRET.encode() in file.read_bytes() for file in Path(project.store).glob("*.sqlite*"))


def test_finish_sends_a_shared_runs_digest(project, shop, receiver):
    project.settings |= {"HISTORY_SCOPE": "*"}
    project.crawl("shop")
    shop["A1"].price = shop["B1"].price = "1.00"
    project.settings |= {"HISTORY_ALERT_WEBHOOK": receiver.url}
    for category in ("tools", "toys"):
        project.crawl("shop", args={"category": category}, settings={"HISTORY_RUN_ID": "night"})
    assert receiver.heard() == []
    project.history("finish", "night")
    assert list(map(sorted, receiver.heard())) == [[("changed", "A1"), ("changed", "B1")]]


def test_a_bad_rule_stops_the_crawl_before_its_first_request(project, shop):
    crawl = project.crawl("shop", settings={"HISTORY_ALERTS": ["price dropped"]}, errors=True)
    assert "'price dropped', which can't be read" in crawl.log
    assert shop.site.requests == []


LISTENER = """
import threading

from scrapy_history import signals


class Listener:
    def __init__(self, crawler):
        self.stats = crawler.stats
        crawler.signals.connect(self.settled, signals.run_settled)
        for name in ("item_new", "item_changed", "item_removed", "item_reappeared", "change_retracted"):
            crawler.signals.connect(self.listen(name), getattr(signals, name), weak=False)

    from_crawler = classmethod(lambda cls, crawler: cls(crawler))

    def listen(self, name):
        return lambda change, values: self.note(name, change.key, values["price"])

    async def settled(self, run):
        self.note("run_settled", run.id, run.verdict)

    def note(self, *heard):
        assert threading.current_thread() is threading.main_thread()
        self.stats.set_value("heard", [*self.stats.get_value("heard", []), heard])
"""


@pytest.mark.core
def test_signals_tell_of_each_settled_run(project, shop):
    def heard():
        return project.crawl("shop").stats["heard"]

    project.module("listener", LISTENER)
    project.settings |= {"EXTENSIONS": {"bot.listener.Listener": 0}, "HISTORY_REMOVE_AFTER": 1}
    assert heard() == [("run_settled", 1, "complete")]
    shop["A1"].price, shop["B6"].listed = "18.00", False
    shop.add("C1")
    *items, last = heard()
    assert sorted(items) == [
        ("item_changed", "A1", "18.00"),
        ("item_new", "C1", "20.00"),
        ("item_removed", "B6", "20.00"),
    ]
    assert last == ("run_settled", 2, "complete")
    shop["B6"].listed = True
    assert heard() == [("item_reappeared", "B6", "20.00"), ("run_settled", 3, "complete")]
    with History.open(project.store) as history:
        history.reject(3)
    assert heard() == [
        ("change_retracted", "B6", "20.00"),
        ("run_settled", 3, "rejected"),
        ("item_reappeared", "B6", "20.00"),
        ("run_settled", 4, "complete"),
    ]
