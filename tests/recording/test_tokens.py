"""A job stays one job, and a failure shields what stood behind it, though requests differ every night."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.site import Page, redirect
from tests.support.story import current, news, problems, verdicts

SPIDER = """
import scrapy

class Api(scrapy.Spider):
    name = "api"

    async def start(self):
        url, token, place = self.settings["URL"], self.settings["TOKEN"], self.settings["PLACE"]
        yield {
            "header": scrapy.Request(url, headers={"Authorization": f"Bearer {token}"}),
            "cookie": scrapy.Request(url, cookies={"visit": token}),
            "body": scrapy.http.JsonRequest(url, data={"token": token}),
            "query": scrapy.Request(f"{url}?t={token}"),
            "path": scrapy.Request(f"{url}build/{token}/all.json"),
            "name": scrapy.Request(f"{url}?{token}=1"),
        }[place]

    def parse(self, response):
        answer = response.json()
        yield from answer.get("rows", [])
        if answer.get("next"):
            yield response.follow(answer["next"])
"""


def rows(numbers, price=1):
    return {"rows": [{"sku": f"A{n}", "price": price} for n in numbers]}


@pytest.fixture
def night(project, site):
    project.spider(SPIDER)
    project.settings |= {"URL": site.url(), "HISTORY_FIELDS": {"sku": "key"}, "RETRY_ENABLED": False}

    def night(answer, place="header", token=None):
        site["/"] = site[f"/build/t{project.day}/all.json"] = answer
        return project.crawl("api", settings={"PLACE": place, "TOKEN": token or f"t{project.day}"})

    return night


@pytest.mark.parametrize("place", ["header", "cookie", "body", "query", "path"])
def test_a_new_token_leaves_verdicts_and_removals_on(project, store_address, night, place):
    for answer in (rows(range(20)), Page("No", 401), rows(range(19)), rows(range(19)), rows(range(3))):
        night(answer, place)
    assert verdicts(project) == ["complete", "partial", "complete", "complete", "partial"]
    assert (news(project), project.command("verify").exit_code) == ([("removed", "A19", 3)], 0)


def test_a_new_token_with_no_key_declared(project, night):
    del project.settings["HISTORY_FIELDS"]
    for count in (20, 19, 19):
        night({"rows": [{"url": f"https://shop.example/{n}", "price": 1} for n in range(count)]}, "query")
    assert news(project) == [("removed", "https://shop.example/19", 2)]
    assert [project.command(name).exit_code for name in ("verify", "rebuild", "verify")] == [0] * 3


def test_verify_checks_the_records_of_a_renewed_request_that_was_redirected(project, site, night):
    del project.settings["HISTORY_FIELDS"]
    for price in (1, 2):
        site["/all"] = {"rows": [{"url": f"https://shop.example/{n}", "price": price} for n in range(5)]}
        night(redirect("/all"), "query")
    assert project.command("verify").exit_code == 0
    with closing(sqlite3.connect(f"{project.store}/history.sqlite")) as db, db:
        db.execute("UPDATE records SET digest = x'00' WHERE id = (SELECT MAX(id) FROM records)")
    assert "doesn't match its digest" in project.command("verify").stdout


def test_a_small_start_request_that_swaps_its_items_is_renewed_with_the_others(project, site, night):
    project.edit(
        "bot/spiders/spider.py",
        "        yield {",
        '        yield scrapy.Request(f"{url}one?t={token}")\n        yield {',
    )
    for number in (40, 41, 41):
        site["/one"] = rows([number])
        night(rows(range(20)), "query")
    assert news(project) == [("removed", "A40", 2)]


def test_a_backfill_finds_the_answers_of_renewed_requests(project, night):
    for count in (20, 19, 19):
        night(rows(range(count)))
    done = project.history("backfill", "api", "--force", settings={"PLACE": "header", "TOKEN": "later"})
    assert ([run["items"] for run in done], news(project)) == ([20, 19, 19], [("removed", "A19", 2)])


def test_accounts_that_take_turns_are_jobs_of_their_own(project, night):
    for _ in range(3):
        night(rows(range(20)), token="first")
        night(rows(range(18)), token="second")
    assert (news(project), len(current(project))) == ([], 20)


def test_a_request_that_finds_other_items_is_another_job(project, night):
    for numbers in (range(20), range(20, 40), range(40, 60)):
        night(rows(numbers), "query")
    assert (set(verdicts(project)), news(project), problems(project)) == ({"complete"}, [], {})


def test_status_asks_for_a_scope_where_two_such_jobs_take_turns(project, night):
    for numbers in (range(20), range(20, 40), range(20), range(20, 40), range(3)):
        night(rows(numbers), "name")
    assert "unscoped" in problems(project)


def test_status_asks_for_a_scope_where_the_start_requests_cannot_be_matched(project, night):
    for _ in range(3):
        night(rows(range(20)), "name")
    assert "HISTORY_SCOPE" in problems(project)["unscoped"].fix
    project.settings["HISTORY_SCOPE"] = "all"
    night(rows(range(20)), "name")
    assert problems(project) == {}


@pytest.mark.parametrize(
    "last",
    [{"errors": ["slow down"]}, {"errors": ["slow down"], **rows([60])}, Page("No", 429), Page("No", 400)],
    ids=["error object", "error beside a part", "429", "400"],
)
def test_a_last_page_that_fails_behind_a_nightly_cursor_removes_nothing(project, site, night, last):
    def more(request):
        if request.query["page"] == "2":
            return rows(range(30, 60)) | {"next": f"/more?page=3&cursor={project.day}"}
        return rows(range(60, 65)) if project.day == 1 else last

    site["/more"] = more
    for _ in range(4):
        night(lambda request: rows(range(30)) | {"next": f"/more?page=2&cursor={project.day}"})
    assert (set(verdicts(project)), news(project)) == ({"complete"}, [])


def test_a_waiting_room_that_turns_a_post_into_a_get_removes_nothing(project, site, night, store_address):
    project.edit(
        "bot/spiders/spider.py",
        'response.follow(answer["next"])',
        'scrapy.http.JsonRequest(response.urljoin("more"), data=answer["next"])',
    )

    def more(request):
        if request.method == "GET":
            return rows(range(30))
        return (
            rows(range(30, 33)) if project.day == 1 else '<meta http-equiv="refresh" content="1;url=/more">'
        )

    site["/more"] = more
    for _ in range(4):
        night(lambda request: rows(range(30)) | {"next": {"after": project.day}})
    assert news(project) == []


def test_an_error_with_which_a_list_has_always_ended_hides_no_removal(project, site, night):
    def page(number):
        shown = posts[10 * number - 10 : 10 * number]
        return (
            rows(shown) | {"next": f"/?page={number + 1}"} if shown else Page({"code": "past_the_end"}, 400)
        )

    posts = list(range(31))
    for _ in range(4):
        night(lambda request: page(int(request.query.get("page", 1))))
        posts = [post for post in posts if post not in (3, 30)]
    assert news(project) == [("removed", "A3", 2), ("removed", "A30", 2)]


def test_numbered_start_pages_end_as_those_past_the_end_always_did(project, site, night):
    pages = (
        '        for n in range(1, 6):\n            yield scrapy.Request(f"{url}?page={n}")\n        return\n'
    )
    project.edit("bot/spiders/spider.py", "        yield {", pages + "        yield {")

    def page(request):
        shown = posts[10 * int(request.query["page"]) - 10 :][:10]
        return rows(shown) if shown else Page({"code": "past_the_end"}, 400)

    posts = list(range(33))
    for _ in range(4):
        night(page)
        posts = posts[:30]
    assert news(project) == [("removed", f"A{n}", 2) for n in (30, 31, 32)]
