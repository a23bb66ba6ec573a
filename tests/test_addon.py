"""Installing the add-on, placing its components, and being told what is wrong."""

import os
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from scrapy_history import History, HistoryError
from scrapy_history.errors import UsageError
from scrapy_history.store import migrations
from tests.support.site import Page
from tests.support.story import current, verdicts

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("HISTORY_FULL_REFETCH", 30, "'30d'"),
        ("HISTORY_REMOVE_AFTER", 0, '"never"'),
        ("HISTORY_MIN_COUNT_RATIO", "80%", "from 0 to 1"),
        ("HISTORY_FIELDS", {"price": "tracked:prize"}, "price"),
        ("HISTORY_CLOCK", "datetime.datetime", "aware datetime"),
        ("HISTORY_RUN_ID", "night", "HISTORY_SCOPE"),
        ("HISTORY_REMOVE_AFTR", 3, "HISTORY_REMOVE_AFTER"),
        ("HISTORY_STORE", "mysql://user:hush@127.0.0.1/db", "postgresql://"),
        ("HISTORY_STORE", "user:hush@127.0.0.1/db", "postgresql://"),
        ("HISTORY_COLD_STORE", "s3:/key:hush@bucket", "mistyped"),
        ("HISTORY_STORE", "scrapy.cfg", "directory"),
    ],
)
def test_a_wrong_setting_stops_the_crawl_before_its_first_request(project, shop, site, name, value, fix):
    result = project.crawl("shop", settings={name: value}, errors=True)
    last_line = result.log.strip().splitlines()[-1]
    assert (result.exit_code, site.requests) == (1, [])
    assert name in last_line
    assert fix in last_line
    assert "hush" not in result.log


def test_so_does_a_wrong_declaration(project, shop, site):
    project.edit("bot/items.py", 'tracked("price"', 'tracked("money"')
    result = project.crawl("shop", errors=True)
    assert (result.exit_code, site.requests, "money" in result.log) == (1, [], True)


def test_a_mistyped_address_makes_no_directory_and_is_not_repeated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mistyped = [
        *(f"{start}user:hush@127.0.0.1/db" for start in ("", "//", "postgresql:", "postgres//", "mysql:/")),
        *(kind("postgresql+psycopg://user:hush@127.0.0.1/db") for kind in (Path, tmp_path.joinpath)),
        *(" 'postgresql:/user:hu/sh@127.0.0.1'", "postgresql:/hush", "postgresql//hush", "sqlite:/hush"),
        *("host=127.0.0.1 password = hush", "user=me dbname=hush", "Server=127.0.0.1;Pwd=hush"),
        *("postgresql://127.0.0.1/db password=hush", "postgresql://user:a@127.0.0.1?hush@127.0.0.1/db"),
    ]
    with History.open("store", create=True) as history:
        for address in mistyped:
            for use in (partial(History.open, create=True), history.backup, history.copy):
                with pytest.raises(UsageError) as refusal:
                    use(os.fspath(address))
                assert "hush" not in str(refusal.value)
    assert os.listdir() == ["store"]
    for name in ("postgresql/shop", "me@home", "2025-03-01T06:00", "site=shop", "./06:00@home"):
        History.open(name, create=True).close()
        assert Path(name, "history.sqlite").exists()


def set_format(project, number):
    with closing(sqlite3.connect(Path(project.store, "history.sqlite"))) as db, db:
        db.execute("UPDATE meta SET value = ? WHERE name = 'format'", [str(number)])


def test_a_newer_format_is_refused_untouched(project, shop, site):
    project.crawl("shop")
    set_format(project, migrations.FORMAT + 1)
    before = {file: file.read_bytes() for file in Path(project.store).glob("*.sqlite*")}
    site.take_requests()

    result = project.crawl("shop", errors=True)

    assert (result.exit_code, site.requests, "Upgrade scrapy_history" in result.log) == (1, [], True)
    assert {file: file.read_bytes() for file in Path(project.store).glob("*.sqlite*")} == before


def test_an_older_format_is_migrated_a_whole_step_at_a_time(project, shop, store_address, monkeypatch):
    def step(tx, bodies):
        tx.exec_driver_sql("ALTER TABLE items ADD COLUMN colour TEXT")

    def failing_step(tx, bodies):
        step(tx, bodies)
        tx.exec_driver_sql("SELECT nonsense FROM nowhere")

    project.crawl("shop")
    monkeypatch.setitem(migrations.STEPS, migrations.FORMAT, failing_step)
    monkeypatch.setattr(migrations, "FORMAT", migrations.FORMAT + 1)
    with pytest.raises(HistoryError, match="nowhere"):
        History.open(project.store)
    migrations.STEPS[migrations.FORMAT - 1] = step

    assert len(current(project)) == len(current(project)) == 12


@pytest.mark.core
def test_commands_that_only_look_make_no_run(project, shop, site):
    url = site.url("/product/A1")
    for argv in (
        ["fetch", "--spider", "shop", url],
        ["parse", "--spider", "shop", "-c", "parse_product", url],
        ["shell", "-c", "response.status", url],
        ["check", "shop"],
    ):
        assert project.scrapy(*argv).exit_code == 0
    assert project.crawl("shop", settings={"HISTORY_ENABLED": False}).items
    assert not Path(project.store).exists()


@pytest.mark.parametrize(
    ("setting", "name", "recorded"),
    [
        ("DOWNLOADER_MIDDLEWARES", "CaptureMiddleware", 12),
        ("ITEM_PIPELINES", "RawBodyPipeline", 12),
        ("ITEM_PIPELINES", "FingerprintPipeline", 12),
        ("EXTENSIONS", "HistoryExtension", None),
        ("DOWNLOADER_MIDDLEWARES", "ConditionalMiddleware", 12),
        ("SPIDER_MIDDLEWARES", "SitemapMiddleware", 12),
        ("ITEM_PIPELINES", "HistoryPipeline", 0),
    ],
)
def test_each_component_can_be_switched_off(project, shop, setting, name, recorded):
    result = project.crawl("shop", settings={setting: {f"scrapy_history.{name}": None}})
    assert len(result.items) == 12
    assert (len(current(project)) if Path(project.store).exists() else None) == recorded


@pytest.mark.parametrize("name", [None, "CaptureMiddleware", "ConditionalMiddleware"])
def test_conditional_requests_need_both_downloader_middlewares(project, shop, site, name):
    site["/"] = Page(site["/"](None), etag=True)
    project.settings["DOWNLOADER_MIDDLEWARES"] = {f"scrapy_history.{name}": None} if name else {}
    for _ in range(2):
        project.crawl("shop")
    assert site.statuses("/") == [200, 200 if name else 304]
    with History.open(project.store) as history:
        stored = {version.body_sha256 is not None for version in history.log()}
    assert stored == {name != "CaptureMiddleware"}


@pytest.mark.parametrize(("place", "recorded"), [(0, 12), (None, 0)])
def test_an_item_that_a_pipeline_replaces_needs_the_raw_body_pipeline(project, shop, place, recorded):
    project.module("pipelines", "class Copy:\n    def process_item(self, item):\n        return item.copy()")
    numbers = {"bot.pipelines.Copy": 100, "scrapy_history.RawBodyPipeline": place}
    result = project.crawl("shop", settings={"ITEM_PIPELINES": numbers})
    assert (len(result.items), len(current(project))) == (12, recorded)


def test_a_file_that_a_pipeline_never_closes_is_written_as_without_the_add_on(project, shop):
    source = """
        import os

        class Careless:
            def __init__(self):
                self.lines, self.cycle = [], self
                self.write = os.write
                self.file = os.open("titles.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

            def process_item(self, item):
                self.lines.append(b"an item\\n")
                return item

            def __del__(self):
                self.write(self.file, b"".join(self.lines))
        """
    project.module("pipelines", source)
    project.settings["ITEM_PIPELINES"] = {"bot.pipelines.Careless": 1}
    for crawls, addon in enumerate((False, True), 1):
        project.crawl("shop", addon=addon, fresh=True)
        assert len((project.path / "titles.txt").read_text().splitlines()) == 12 * crawls


def test_history_sees_what_the_pipelines_before_it_made(project, shop):
    project.module(
        "pipelines",
        """
        class Mark:
            def process_item(self, item):
                item["title"] += "!"
                return item

        class Later(Mark):
            pass
        """,
    )
    numbers = {
        "bot.pipelines.Mark": 1500,
        "scrapy_history.HistoryPipeline": 1600,
        "bot.pipelines.Later": 1601,
    }
    result = project.crawl("shop", settings={"ITEM_PIPELINES": numbers})
    assert (result.sorted_items[0]["title"], current(project)["A1"].values["title"]) == (
        "Product A1!!",
        "Product A1!",
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(project, shop, tmp_path, source):
    def run(*argv, **options):
        return subprocess.run(
            list(map(str, argv)), check=True, capture_output=True, text=True, **options
        ).stdout

    copy, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(
        ROOT / "scrapy_history", copy / "scrapy_history", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    if source == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, copy)
        requirement = next(tmp_path.glob("*.whl"))
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for words in (["init"], ["add", "."], [*identity, "commit", "-m", "Everything"]):
            run("git", *words, cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    python, packages = venv / "bin" / "python", next(venv.glob("lib/*/site-packages"))
    run(*pip, "install", *offline, "--target", packages, requirement)
    # Its dependencies are borrowed; a folder named in a .pth file brings no editable installs with it.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    assert len(project.crawl("shop", python=python).items) == 12
    assert len(project.history("current", python=python)) == 12
    found = run(python, "-c", "import scrapy_history; print(scrapy_history.__file__)", cwd=tmp_path)
    assert Path(found.strip()).parent == packages / "scrapy_history"
    shipped = {file.relative_to(packages) for file in packages.glob("scrapy_history/**/*")}
    assert {file.relative_to(copy) for file in copy.glob("scrapy_history/**/*")} <= shipped
    assert verdicts(project) == ["complete"]


@pytest.mark.parametrize(
    ("modules", "slow"),
    [
        ("cli.scrapy_command", {"sqlalchemy", "rich", "zstandard"}),
        ("addon", {"sqlalchemy.orm", "sqlalchemy.dialects.postgresql", "rich", "flask", "pyarrow", "boto3"}),
        ("cli.commands history importing.importer", {"psycopg", "scrapy", "flask", "pyarrow"}),
    ],
)
def test_slow_libraries_are_imported_only_when_needed(modules, slow):
    imports = "".join(f"import scrapy_history.{name}; " for name in modules.split())
    code = f"{imports}import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert slow & set(loaded.split()) == set()
