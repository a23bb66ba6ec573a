"""The key and the noise that are found where nothing is declared."""

import random
import uuid
from contextlib import closing

import pytest

from scrapy_history import History
from scrapy_history.rules.times import HOUR, SECOND, to_datetime
from scrapy_history.store.settling.sampling import SIZE
from tests.support.recording import Past, Run, Visit, day, imported, schema

NOTHING = schema()
WORDS = "ash birch cedar elm fir hazel larch maple oak pine rowan yew".split()  # noqa: SIM905


class Nights:
    def __init__(self, past, address):
        self.past, self.history = past, History.open(address)
        self.night = 0

    def add(self, visits, **options):
        self.night += 1
        return self.past.add(Run(self.night, visits, **{"schema": NOTHING} | options))

    def listed(self, *nights, **options):
        """All of a night's items on one page."""
        return [self.add([Visit("/", items)], **options) for items in nights][-1]

    def paged(self, item, count=3, same_body=False):
        """`item` makes of a night and a number the item of that number's page."""
        for _ in range(count):
            items = [item(self.night + 1, n) for n in range(len(WORDS))]
            pages = [Visit(f"/p/{n}", [each], "/", body="same" * same_body) for n, each in enumerate(items)]
            self.add([Visit("/"), *pages])

    def news(self):
        """What stands, beyond the first run's items."""
        return self.past.rows(
            "SELECT e.kind, i.key FROM events e JOIN items i ON i.id = e.item WHERE e.standing = 0 "
            "AND e.at >= :since ORDER BY e.at, i.key",
            since=day(2),
        )

    def said(self, run):
        report = self.history.report(run)[0]
        return " ".join([*report.warnings, *report.advice])

    def suggested(self):
        return {row.field: (row.role, row.normaliser) for row in self.history.suggest()}

    def key(self):
        return [name for name, (role, _) in self.suggested().items() if role == "key"]

    def close(self):
        with self.history:
            assert [check for check in self.history.verify() if check.result == "failed"] == []


@pytest.fixture
def nights(request, tmp_path):
    on_both = "store_address" in request.fixturenames
    address = request.getfixturevalue("store_address") if on_both else str(tmp_path / "store")
    with closing(Past(address, keep_bodies=True)) as past, closing(Nights(past, address)) as nights:
        yield nights


def moment(night, n=0, hours=0):
    return to_datetime(day(night) + (n + 2) * SECOND + 137_000 + hours * HOUR)


def rows(**columns):
    return [{name: value(n) for name, value in columns.items()} for n in range(len(WORDS))]


def title(n):
    return f"The {WORDS[n]}"


def price(n):
    return f"${20 + n * 3}.50"


def edited(items, n, **values):
    return [item | values if index == n else item for index, item in enumerate(items)]


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ({"title": title, "sku": lambda n: f"X{n * 7}"}, ["sku"]),
        ({"title": title, "ref": lambda n: [f"store-{n}"]}, ["ref"]),
        ({"sellerId": lambda n: 900 + n * 3, "id": lambda n: 500 + n * 7}, ["id"]),
        ({"id": lambda n: 500 + n // 2, "slug": WORDS.__getitem__}, ["slug"]),
        ({"rank": lambda n: n + 1, "title": title}, ["title"]),
        ({"fetched": lambda n: moment(1, n).isoformat(), "summary": title}, ["summary"]),
        ({"title": title, "link": lambda n: f"/read/{WORDS[n]}"}, ["link"]),
        ({"town": lambda n: WORDS[n // 3], "fuel": lambda n: WORDS[n % 3]}, ["fuel", "town"]),
        ({"place": lambda n: f"#{n + 1}", "player": title}, ["player"]),
        ({"no": lambda n: n + 2 + (n > 5), "place": lambda n: f"{n + 1}th", "player": title}, ["player"]),
        ({"rent": lambda n: f"£{700 + n * 25} pcm", "street": lambda n: f"1 {WORDS[n]} road"}, ["street"]),
        (
            {"posted": lambda n: f"{n * 4 + 5} days ago", "story": lambda n: title(n) + " has fallen"},
            ["story"],
        ),
        ({"position": lambda n: n, "colour": lambda n: "red"}, ["*"]),
    ],
)
def test_the_key_of_many_items_on_a_page(nights, columns, key):
    run = nights.listed(rows(price=price, **columns))
    assert nights.key() == key
    assert len(nights.past.current()) == len(WORDS)
    assert ("whole record" if key == ["*"] else f"the key is {key[0]!r}") in nights.said(run)


def test_an_edit_is_a_change_of_its_item(nights, store_address):
    items = rows(id=lambda n: 70 + 3 * n, title=title, price=price)
    last = nights.listed(items, edited(items, 2, title="Another", price="$1.00"))
    assert nights.news() == [("changed", "76")]
    assert "key" not in nights.said(last)


def test_the_address_stays_the_key_where_it_tells_items_apart(nights):
    nights.paged(lambda night, n: {"sku": f"X{n}", "price": price(n)}, 1)
    assert nights.past.current() == {f"https://shop.example/p/{n}" for n in range(12)}


@pytest.mark.parametrize(
    ("url", "kept"), [("/#/item/{}", "/#/item/3"), ("/#!{}", "/#!3"), ("/p/{}#top", "/p/3")]
)
def test_what_follows_a_hash_counts_if_it_names_the_item(nights, url, kept):
    items = rows(url=lambda n: "https://shop.example" + url.format(n), price=price)
    nights.listed(items, edited(items, 3, price="$1.00"))
    assert nights.news() == [("changed", "https://shop.example" + kept)]


@pytest.mark.core
def test_a_variant_that_comes_later_moves_the_key_and_keeps_the_past(nights, store_address):
    nights.paged(lambda night, n: {"sku": f"X{n}", "price": price(n + (night > 1 and n == 0))}, 2)
    pages = [Visit(f"/p/{n}", [{"sku": f"X{n}", "price": price(n + (n == 0))}], "/") for n in range(12)]
    pages[5].items.append({"sku": "X5-large", "price": "$99.00"})
    run = nights.add([Visit("/"), *pages])
    assert nights.news() == [("changed", "X0"), ("new", "X5-large")]
    assert nights.past.verdicts() == ["complete"] * 3
    assert "The key is now 'sku'" in nights.said(run)


@pytest.mark.parametrize("made_up", [lambda n: str(uuid.uuid4()), lambda n: random.getrandbits(50)])
def test_an_id_that_is_new_every_night_is_given_up(nights, made_up):
    nights.listed(*(rows(id=made_up, title=title, price=price) for _ in range(3)))
    assert (nights.key(), nights.news()) == (["title"], [])
    assert nights.past.verdicts() == ["complete"] * 3


def test_an_id_that_is_only_a_position_is_given_up_when_items_move(nights):
    items = rows(title=title, price=price, stock=lambda n: n * 5)
    numbered = [[{"id": n + 1, **item} for n, item in enumerate(each)] for each in (items, items[::-1])]
    nights.listed(*numbered)
    assert nights.key() == ["title"]
    assert nights.past.current() == set(map(title, range(12)))


def test_a_title_gives_way_to_a_field_that_outlasts_an_edit(nights):
    items = rows(title=title, street=lambda n: f"{WORDS[n]} road", town=lambda n: WORDS[n // 4], price=price)
    nights.listed(items, edited(items, 1, title="Renamed"))
    assert nights.news() == [("changed", "birch road")]


@pytest.mark.parametrize(("name", "key"), [("sku", "sku"), ("seller_id", "url")])
def test_an_address_that_changes_with_a_title_gives_way_to_the_items_own_identifier(nights, name, key):
    items = rows(url=lambda n: f"http://shop.test/{WORDS[n]}", title=title, price=price)
    items = [item | {name: f"X{n * 7}"} for n, item in enumerate(items)]
    nights.listed(items, edited(items, 1, title="Renamed", url="http://shop.test/renamed"))
    assert nights.key() == [key]
    assert [kind for kind, _ in nights.news()] == ["changed" if key == "sku" else "new"]


def test_an_id_of_something_else_is_given_up_when_all_its_values_are_new(nights):
    for night in (1, 2, 3):
        nights.listed(
            rows(
                name=title,
                latest_episode_id=lambda n, at=night: 500 * at + 3 * n,
                episode=lambda n, at=night: f"{WORDS[n]} and {WORDS[at]}",
                plays=lambda n, at=night: 1000 * at + n * n,
            )
        )
    assert (nights.key(), {kind for kind, _ in nights.news()}) == (["name"], {"changed"})


def test_a_random_id_is_given_up_though_all_values_move(nights):
    for night in (1, 2, 3):
        nights.listed(
            rows(
                id=lambda n: str(uuid.uuid4()),
                coin=title,
                buy=lambda n, at=night: n + at / 9,
                sell=lambda n, at=night: n + at / 7,
            )
        )
    assert (nights.key(), {kind for kind, _ in nights.news()}) == (["coin"], {"changed"})


@pytest.mark.parametrize("link", [True, False])
def test_another_job_of_the_same_firm_is_a_new_item(nights, link):
    jobs = rows(title=title, firm=lambda n: f"{WORDS[n]} ltd", town=lambda n: WORDS[n % 3], pay=price)
    other = edited(jobs, 0, title="Accountant", pay="$90.00")
    if link:
        jobs, other = (
            [job | {"link": "/jobs/" + job["title"][-5:].strip().replace(" ", "")} for job in each]
            for each in (jobs, other)
        )
    nights.listed(jobs, other)
    assert [kind for kind, _ in nights.news()] == ["new"]


def test_suggest_never_offers_the_key_that_is_failing(nights):
    shifts = rows(title=lambda n: WORDS[n // 3], town=lambda n: WORDS[n % 3], shift=lambda n: "day")
    nights.listed(shifts, shifts + [shift | {"shift": "night"} for shift in shifts])
    assert (nights.past.verdicts(), nights.key()) == (["complete", "held"], ["*"])


def test_older_exports_with_no_address_move_the_key(nights):
    nights.paged(lambda night, n: {"sku": f"X{n}", "price": price(n)}, 1)
    nights.past.add(imported(0, rows(sku=lambda n: f"X{n}", price=price), schema=NOTHING))
    assert (nights.past.verdicts(), nights.key()) == (["complete"] * 2, ["sku"])
    assert nights.past.versions("X3") == [("new", price(3), 0, None)]


def test_a_list_that_turns_over_keeps_its_id(nights):
    def articles(first):
        return rows(
            id=lambda n: 1000 + first + n,
            title=lambda n: f"Story {first + n}",
            desk=lambda n: (first + n) % 3,
        )

    nights.listed(articles(0), articles(9), articles(18))
    assert nights.key() == ["id"]
    assert {kind for kind, _ in nights.news()} <= {"new", "removed"}


def test_a_night_without_the_key_is_held_and_moves_nothing(nights):
    items = rows(sku=lambda n: f"X{n}", title=title, price=price)
    nights.listed(items, [item | {"sku": None} for item in items], items)
    assert nights.past.verdicts() == ["complete", "held", "complete"]
    assert (nights.key(), nights.news()) == (["sku"], [])


def test_a_clash_beyond_the_sample_counts(nights):
    pages = [Visit(f"/p/{n}", [{"sku": f"X{n}", "price": "$5"}], "/") for n in range(SIZE + 50)]
    pages[-1].items.append({"sku": "late", "price": "$6"})
    nights.add([Visit("/"), *pages])
    assert (nights.key(), len(nights.past.current())) == (["sku"], SIZE + 51)


def test_an_import_finds_its_key_and_its_noise(nights):
    for night in (1, 2):
        items = rows(sku=lambda n: f"X{n}", price=price, seen=lambda n, at=night: moment(at, n).isoformat())
        nights.past.add(imported(night, edited(items, 4, price=f"${night}"), schema=NOTHING))
    assert nights.news() == [("changed", "X4")]


NOISE = {
    "a time": lambda night, n: moment(night, n).isoformat(),
    "a datetime": moment,
    "local time": lambda night, n: moment(night, n, hours=-5).strftime("%Y-%m-%d %H:%M:%S"),
    "a date": lambda night, n: moment(night).date().isoformat(),
    "seconds": lambda night, n: moment(night, n).timestamp(),
    "milliseconds": lambda night, n: int(moment(night, n).timestamp() * 1000),
    "a uuid": lambda night, n: str(uuid.uuid4()),
    "a hex token": lambda night, n: uuid.uuid4().hex,
    "a signed address": lambda night, n: f"https://cdn.example/{n}.jpg?v={uuid.uuid4().hex}",
    "month first": lambda night, n: moment(night, n).strftime("%m/%d/%Y %I:%M:%S %p"),
    "day first": lambda night, n: moment(night).strftime("%d.%m.%y"),
    "for a file name": lambda night, n: moment(night, n).strftime("%Y%m%d_%H%M%S"),
}


@pytest.mark.parametrize("kind", NOISE)
def test_noise_opens_no_version_and_hides_no_change(nights, kind):
    def item(night, n):
        return {"title": title(n), "price": price(n + (night > 2 and n == 4)), "extra": NOISE[kind](night, n)}

    nights.paged(item)
    assert nights.news() == [("changed", "https://shop.example/p/4")]
    assert ["'extra" in nights.said(run) for run in (1, 2, 3)] in ([True, False, False], [False, True, False])
    assert nights.suggested()["extra"] == ("overwritten", None)


@pytest.mark.parametrize(
    "extra", [lambda: random.random(), lambda: random.sample(WORDS, 12)], ids=["a number", "an order"]
)
def test_what_differs_on_the_same_page_is_noise(nights, extra):
    nights.paged(lambda night, n: {"title": title(n), "extra": extra()}, same_body=True)
    assert nights.news() == []


REAL = {
    "a rate": lambda night, n: round((20 + n) * (1 + night / 97), 2),
    "a rate for all": lambda night, n: str(1 + night / 97),
    "a stock": lambda night, n: (night * 7 + n * 3) % 50,
    "a headline": lambda night, n: f"{WORDS[night]} wins over {WORDS[n]}",
    "a deadline": lambda night, n: f"2031-06-{10 + night}T17:00:30",
    "a delivery date": lambda night, n: moment(night + 3 + n % 4).date().isoformat(),
}


@pytest.mark.parametrize("kind", REAL)
def test_what_the_site_changes_every_day_stays_tracked(nights, kind):
    nights.paged(lambda night, n: {"title": title(n), "extra": REAL[kind](night, n)})
    assert [kind for kind, _ in nights.news()] == ["changed"] * 24


def test_a_price_that_the_spider_converts_at_the_days_rate_stays_tracked(nights):
    nights.paged(lambda night, n: {"title": title(n), "euros": REAL["a rate"](night, n)}, same_body=True)
    assert len(nights.news()) == 24


def test_a_field_with_a_noisy_part_keeps_its_history_and_suggest_keeps_it_so(nights):
    def item(night, n):
        return {
            "title": title(n),
            "offer": {"price": price(n + (night > 2 and n == 4)), "at": moment(night, n)},
        }

    nights.paged(item)
    assert nights.news() == [("changed", "https://shop.example/p/4")]
    assert {(row.role, row.paste) for row in nights.history.suggest()} == {("key", False), ("tracked", False)}


@pytest.mark.parametrize("count", [1, 3])
def test_an_id_that_changes_for_a_few_items_is_a_change(nights, count):
    def item(night, n):
        return {
            "title": title(n),
            "owner_id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{n} {night > 1 and n < count}")),
        }

    nights.paged(item)
    assert len(nights.news()) == count


def test_a_date_that_was_today_twice_is_tracked_once_it_stands(nights):
    def item(night, n):
        return {"title": title(n), "incident": None if n else moment(min(night, 2)).date().isoformat()}

    nights.paged(item, 4)
    assert nights.news() == [("changed", "https://shop.example/p/0")]


def test_a_token_that_changed_once_is_tracked_again(nights):
    marks = {night: [uuid.uuid4().hex for _ in WORDS] for night in (1, 2)}
    nights.paged(lambda night, n: {"visits": night, "build": marks[min(night, 2)][n]})
    assert "'build' opens no version" in nights.said(2)
    assert "tracked again" in nights.said(3)
    assert nights.suggested()["build"][0] == "tracked"


def test_a_declaration_overrules_what_was_found(nights):
    for night in (1, 2):
        items = rows(sku=lambda n: f"X{n}", seen=lambda n, at=night: moment(at, n).isoformat())
        nights.listed(items, schema=schema(seen="tracked"))
    assert len(nights.news()) == 12


def test_an_undeclared_field_that_is_empty_for_a_night_holds_the_run(nights):
    nights.paged(lambda night, n: {"title": title(n), "price": None if night == 2 else price(n)})
    assert (nights.past.verdicts(), nights.news()) == (["complete", "held", "complete"], [])


def test_suggested_normalisers(nights):
    nights.listed(
        rows(
            sku=lambda n: f"X{n}",
            cost=lambda n: f"1.2{n:02},50 €",
            weight=lambda n: f"{n}.5",
            zip=lambda n: f"0{4100 + n}",
            firmware=lambda n: f"1.{n}",
            due=lambda n: f"{n + 1} May 2031",
            photo=lambda n: f"https://cdn.example/{n}.jpg",
            title=title,
        )
    )
    tracked = {name: reader for name, (role, reader) in nights.suggested().items() if role == "tracked"}
    assert tracked == {
        "cost": "price",
        "weight": "decimal",
        "due": "date",
        "photo": "url",
        "zip": None,
        "firmware": None,
        "title": None,
    }


def test_suggest_replaces_a_declared_key_that_clashes(nights):
    nights.listed(rows(sku=lambda n: f"X{n}", brand=lambda n: WORDS[n % 2]), schema=schema(brand="key"))
    assert (nights.past.verdicts(), nights.key()) == (["held"], ["sku"])
