"""What users stored with a release opens, whole, in every later one.

Run as a module, this adds a store of the current format to tests/stores/. Those already there never change.
"""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from scrapy_history import History
from scrapy_history.store.migrations import FORMAT
from tests.support.project import Project
from tests.support.shop import Shop
from tests.support.site import Site

STORES = Path(__file__).with_name("stores")


def story(store):
    with History.open(store) as history:
        found = {
            "runs": [(run.id, run.verdict, run.items) for run in history.runs()],
            "current": [(i.key, i.values, i.first_seen, i.last_seen) for i in history.current()],
            "changes": [(change.cursor, change.key, change.kind, change.at) for change in history.changes()],
            "versions": [
                (v.key, v.kind, v.values, v.valid_from, v.valid_to, history.raw(v.body_sha256).decode())
                for v in history.log()
            ],
        }
    return json.loads(json.dumps(found, default=str))


def layout(store):
    found = set()
    for file in Path(store).glob("*.sqlite"):
        with closing(sqlite3.connect(file)) as db:
            found.update(db.execute("SELECT name FROM sqlite_master WHERE type = 'index'"))
            columns = "SELECT t.name, c.name, c.type, c.pk FROM sqlite_master t, pragma_table_info(t.name) c"
            found.update(db.execute(f"{columns} WHERE t.type = 'table'"))
    return found


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_released_store_opens_whole(tmp_path, number):
    old, new = tmp_path / "old", tmp_path / "new"
    shutil.unpack_archive(STORES / f"format-{number}.zip", old)
    expected = json.loads((old / "story.json").read_text())
    History.open(new, create=True).close()

    assert story(old) == expected
    assert layout(old) == layout(new), "the tables changed: raise FORMAT and add a migration"
    with History.open(old) as history:
        assert {check.result for check in history.verify()} == {"passed"}
        history.rebuild()
    assert story(old) == expected


def add_store(target):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Project(folder)) as project,
        closing(Site()) as site,
    ):
        shop = Shop(site)
        shop.install(project)
        project.crawl("shop")
        shop["A1"].price, gone = "18.00", shop.pop("A2")
        project.crawl("shop")
        shop.fail("/toys/2")
        project.crawl("shop", errors=True)
        shop.mend()
        shop["A2"] = gone
        project.edit("bot/spiders/shop.py", '".stock::text").get()', '".stock::text").get().upper()')
        project.crawl("shop")
        Path(project.store, "story.json").write_text(json.dumps(story(project.store)))
        shutil.make_archive(target, "zip", project.store)


if __name__ == "__main__" and not (STORES / f"format-{FORMAT}.zip").exists():
    add_store(STORES / f"format-{FORMAT}")
