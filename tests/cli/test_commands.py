"""`History` and the command line."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import text

from scrapy_history import History
from scrapy_history.cli.commands import build_registry
from scrapy_history.cli.main import main
from scrapy_history.errors import UsageError
from scrapy_history.rules.times import to_datetime, to_micros
from scrapy_history.rules.values.declaration import Declaration
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store.queries import version_list
from tests.support.recording import Past, Run, Visit, day, day_of, details, listing, schema

PROGRAM = Path(sys.executable).with_name("scrapy-history")


@pytest.fixture
def past(request, tmp_path):
    both = "store_address" in request.fixturenames
    address = request.getfixturevalue("store_address") if both else str(tmp_path / "store")
    with closing(Past(address)) as past, History.open(address) as past.api:
        past.address = address
        yield past


@pytest.fixture
def cli(past, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        return main(["--store", past.address, *map(str, words)]), *capsys.readouterr()

    return run


def walk_through(past):
    for number, prices in enumerate([{"a": 20}, {"a": 18}, {"a": 18}, {}, {}, {"a": 18}], 1):
        past.add(Run(number, details(prices | {"b": 1})))


def days(*moments):
    return tuple(moment and day_of(to_micros(moment)) for moment in moments)


def test_the_walk_through_in_json(past, cli, store_address):
    walk_through(past)

    def rows(*words):
        status, out, err = cli(*words, "--json")
        assert (status, err) == (0, "")
        return json.loads(out)

    log = [(v["kind"], v["values"], v["removed"], v["run"]) for v in rows("log", "a")]
    assert log == [
        ("new", {"price": 20}, False, 1),
        ("changed", {"price": 18}, True, 2),
        ("reappeared", {"price": 18}, False, 6),
    ]
    assert [v["key"] for v in rows("log")] == ["a", "b", "a", "a"]
    assert [r["items"] for r in rows("runs")] == [2, 2, 2, 1, 1, 2]
    assert rows("runs")[0]["started_at"] == "2024-10-05T00:00:00Z"
    assert [s["run"] for s in rows("snapshots", "a")] == [1, 2, 3, 6]
    changes = rows("changes", "--after", 2)
    assert [c["kind"] for c in changes] == ["changed", "removed", "reappeared"]
    assert changes[0]["fields"] == {"price": {"old": 20, "new": 18, "difference": -2, "percent": -10}}
    assert rows("changes", "--since", "2024-10-09") == changes[1:]
    assert rows("changes", "--field", "title") == []
    assert [(d["key"], d["kind"]) for d in rows("diff", 1, 2) + rows("diff", 3, 4) + rows("diff", 5, 6)] == [
        ("a", "changed"),
        ("a", "removed"),
        ("a", "added"),
    ]
    assert rows("retire", 6)[0]["id"] == 6
    assert rows("status")[0]["datasets"][0]["versions"] == 4
    assert rows("reject", 2)[0]["verdict"] == "rejected"
    assert [c["retracts"] for c in rows("changes") if c["kind"] == "retracted"] == [changes[0]["cursor"]]


def test_as_of_tells_what_was_known_then(past, store_address):
    for number, title in enumerate(["old", "newer", None, "newest"], 1):
        items = [{"sku": "b", "price": 1}, *([{"sku": "a", "price": 1, "title": title}] if title else [])]
        past.add(Run(number, [Visit("/", items)]))

    def item_a(number):
        found = [i for i in past.api.current(as_of=to_datetime(day(number))) if i.key == "a"]
        return [(i.values["title"], *days(i.last_seen, i.missing_since)) for i in found]

    assert [item_a(n + 0.5) for n in range(4)] == [
        [],
        [("old", 1, None)],
        [("newer", 2, None)],
        [("newer", 2, 3)],
    ]
    assert list(past.api.current(as_of="2100-01-01")) == list(past.api.current())
    with past.store.db.write() as tx:
        tx.execute(text("UPDATE items SET archived_at = :at WHERE key = 'a'"), {"at": day(9)})
    assert ([i.key for i in past.api.current()], len(item_a(8)), item_a(10)) == (["b"], 1, [])


def test_a_correction_keeps_the_old_values(past, store_address):
    past.add(Run(1, listing({"a": 99}, body="same")), Run(2, listing({"a": 20}, body="same"), "v2"))
    (version,) = past.api.log("a")
    assert (version.values, version.extractor) == ({"price": 20}, "v2")
    assert [(c.values, c.extractor) for c in version.corrections] == [({"price": 99}, "v1")]


def test_long_answers_are_whole_and_threads_may_share_a_history(past, store_address, monkeypatch):
    monkeypatch.setattr(version_list, "_SCAN", 700)
    keys = [f"{n:04}" for n in range(1001)]
    past.add(Run(1, listing(dict.fromkeys(keys, 1))), Run(2, listing(dict.fromkeys(keys, 2))))
    api = past.api
    answers = [api.current(), api.diff(1, 2), api.pages_behind(2, "changed"), api.log(), api.changes()]
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(lambda rows: sorted(row.key for row in rows), answers))
    assert found == [keys] * 3 + [sorted(keys * 2)] * 2


def test_diff_calls_nothing_removed_that_a_run_could_not_tell(past):
    past.add(Run(1, details({"a": 1, "b": 1})), Run(2, details({"a": 1}), reason="shutdown"))
    assert [(d.key, d.kind) for d in past.api.diff(1, 2)] == [("b", "unknown")]


def test_keys_of_several_parts(past, cli):
    past.add(Run(1, [Visit("/", [{"a": "x", "b": 1, "price": 2}])], schema=schema(a="key", b="key")))
    for words in (["x", "1"], ['["x", 1]']):
        assert json.loads(cli("log", *words, "--json")[1])[0]["key"] == ["x", "1"]


def test_scraped_text_stays_text(past, cli):
    text = "[bold]:smile:[/x]\x1b[2J\x9b\u202e\ud800\n"
    past.add(Run(1, listing({"[/k]\x07": text})))
    for command in ("current", "log", "changes"):
        out = cli(command)[1]
        assert "[bold]:smile:[/x]\\x1b[2J" in out and out.replace("\n", "").isprintable()
    assert json.loads(cli("current", "--json")[1])[0]["values"]["price"] == text


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("log nobody", 1, "no item with the key"),
        ("runs 99999999999999999999", 1, "no run"),
        ("raw https://shop.example/never", 1, "No run had fetched"),
        ("raw xyz", 2, "neither a URL nor a SHA-256"),
        ("current --as-of soon", 2, "not a time"),
        ("current --dataset other", 2, "The store has: shop"),
        ("changes --after -1", 2, "not a cursor"),
        ("runs --pages failed", 2, "needs a run"),
        ("rebuild --field price", 2, "NAME=ROLE"),
        ("rebuild --field price=traced", 2, "unknown role"),
        ("status -s HISTORY_CLOCK=no.such", 2, "HISTORY_CLOCK"),
        ("frobnicate", 2, "invalid choice"),
    ],
)
def test_mistakes(past, cli, words, status, message):
    past.add(Run(1, listing({"a": 1})))
    found, out, err = cli(*words.split())
    assert (found, out) == (status, "") and message in err


def test_several_datasets_need_a_choice(past, cli):
    past.add(Run(1, listing({"a": 1})))
    past.name = "other"
    past.add(Run(2, listing({"b": 1}, "/other")))
    assert cli("current")[0] == 2
    assert [item["key"] for item in json.loads(cli("current", "--dataset", "other", "--json")[1])] == ["b"]
    assert [cli(command)[0] for command in ("status", "runs", "rebuild")] == [0, 0, 0]


def test_ctrl_c(cli, monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(History, "runs", interrupt)
    assert cli("runs") == (130, "", "scrapy-history: interrupted\n")


def test_a_closed_pipe_is_no_error(past, tmp_path):
    past.add(Run(1, listing({str(n): "x" * 100 for n in range(1500)})))
    words = [PROGRAM, "current", "--store", past.address]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=tmp_path) as process:
        assert process.stdout.readline().startswith(b"key")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_rebuild_needs_a_normaliser_only_for_records_that_it_never_read(past):
    custom = Schema({"sku": Declaration("key"), "price": Declaration("tracked", abs)})
    past.add(Run(2, listing({"a": 1}), schema=custom), Run(3, listing({"a": -1}), schema=custom))
    assert past.api.rebuild(fields={"title": "tracked"})[0].versions == 1
    past.add(Run(1, listing({"a": 1})))
    with pytest.raises(UsageError, match="normaliser of 'price'"):
        past.api.rebuild()


def test_in_a_project(shop, project):
    project.crawl("shop")
    shop["A1"].title = "Renamed"
    project.crawl("shop")
    (version,) = project.history("log", "A1")
    body = project.command("raw", version["body_sha256"][:12]).output
    assert b"Product A1" in body and b"Renamed" in project.command("raw", version["url"]).output
    assert project.command("raw", version["url"], "--at", version["valid_from"]).output == body
    assert [each["redeclared"] for each in project.history("rebuild")] == [False]

    project.edit("bot/items.py", "title = scrapy.Field()", "title = history.tracked()")
    assert [each["versions"] for each in project.history("rebuild")] == [13]
    own = 'category = ""\n    custom_settings = {"HISTORY_FIELDS": {"title": "overwritten"}}'
    project.edit("bot/spiders/shop.py", 'category = ""', own)
    assert [each["versions"] for each in project.history("rebuild")] == [12]
    assert [each["versions"] for each in project.history("rebuild", "--field", "title=tracked")] == [13]

    assert project.history("status")[0]["savings"]["requests"] > 0
    assert project.command("runs", "-s", "HISTORY_STORE=nowhere").exit_code == 2
    assert project.command("log", "nobody").exit_code == 1
    assert "--as-of" in project.command("current", "-h").stdout


def test_every_command_and_option_is_documented():
    text = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    common, *sections = text.split("\n## `")
    by_name = {section.split("`")[0].split()[0]: section for section in sections}
    missing = []
    for name, parser in build_registry("scrapy history").commands.items():
        options = [option for action in parser._actions for option in action.option_strings]
        missing += [name] * (name not in by_name)
        missing += [f"{name} {option}" for option in options if option not in common + by_name.get(name, "")]
    assert missing == []
