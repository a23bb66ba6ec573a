"""One store's life at the example shop, in which each kind of work is killed and then done again."""

import csv
import json
import shutil
import signal
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from scrapy_history import History, HistoryError
from tests.support.example import install_example
from tests.support.project import day_of, time_of
from tests.support.released import story, unpack_store

KINDS = ("crawl", "import", "backfill", "compact", "prune", "archive", "forget", "migration")
PARSER = "pricewatch/parsing.py"
STOCK = '".stock::text").get()'


class State(NamedTuple):
    """What a user can get from a store, less the numbers of runs, which a killed one uses up."""

    versions: list
    items: list
    changes: list
    snapshots: int
    packs: int


class Season:
    def __init__(self, project, shop, chance, postgres=None):
        self.project, self.shop, self.chance, self.postgres = project, shop, chance, postgres
        self.cold = project.path / "cold"
        self.shown = {1: 1}  # by the day of a crawl, the shop's day that it met
        self.fed = {}
        self.only_imported = set()  # no start request has reached these, so no crawl misses them
        self.shouts = False  # whether the parser writes the stock in capitals
        install_example(project, shop)
        shutil.copy(Path(__file__).with_name("mortal.py"), project.path)
        project.add_settings("import mortal")
        project.settings |= {
            "HISTORY_EMIT": "changed",
            "HISTORY_COLD_STORE": str(self.cold),
            "ITEM_PIPELINES": {"scrapy_history.HistoryPipeline": 500, "mortal.Consumer": 600},
        }
        self.day = 0
        self.crawl_and_check(1)
        self.crawl_and_check(2)

    def kill(self, kind):
        """Returns whether the kill landed: two runs of the same work don't take quite the same steps."""
        return getattr(self, f"kill_{kind}")()

    def run(self, *argv, kill_within=None, may_fail=False, **options):
        """Returns the number of its statements, or None if it was killed."""
        kill_at = self.chance.randrange(1, kill_within) if kill_within else 0
        delay = self.chance.choice([0, self.chance.uniform(0, 0.003)])
        env = {"KILL_AT": str(kill_at), "KILL_DELAY": str(delay)}
        result = self.project.spawn(*argv, day=self.day + 0.1, env=env, **options).wait(errors=True)
        self.fed |= {item["sku"]: (item["price"], item["stock"]) for item in result.items}
        if kill_at and result.exit_code == -signal.SIGKILL:
            return None
        assert not result.errors and (may_fail or not result.exit_code), (
            f"{argv}\n{result.stdout}\n{result.log}"
        )
        return int((result.directory / "statements").read_text())

    def turn_to(self, shop_day):
        self.day += 1
        self.shown[self.day] = shop_day
        self.shop.show(shop_day)

    def truth(self):
        offers = self.shop.catalogue.offers(self.shown[self.day])
        return {sku: (o.price, o.stock.upper() if self.shouts else o.stock) for sku, o in offers.items()}

    def crawl_and_check(self, shop_day):
        self.turn_to(shop_day)
        self.crawl_statements = self.run("crawl", "products")
        self.check_sound()
        truth = self.truth()
        with self.open() as history:
            current, archived = list(history.current()), list(history.archived())
            verdicts = {run.verdict for run in history.runs() if run.kind == "crawl"}
        assert verdicts <= {"complete", "partial"}
        seen = [item for item in current + archived if item.last_seen >= time_of(self.day)]
        assert {item.key: (item.values["price"], item.values["stock"]) for item in seen} == truth
        self.only_imported -= truth.keys()
        stale = {item.key for item in current if item not in seen and not item.missing_since}
        assert stale <= self.only_imported, f"{stale} passes for current"
        lines = (self.project.path / "consumed.jsonl").read_text().splitlines()
        consumed = {item["sku"]: (item["price"], item["stock"]) for item in map(json.loads, lines)}
        for consumer in (self.fed, consumed):
            assert {sku: consumer.get(sku) for sku in truth} == truth, "a consumer missed a change"

    def kill_crawl(self):
        before, shop_day = self.state(), self.shown[self.day]
        self.turn_to(shop_day + 1)
        landed = not self.run("crawl", "products", kill_within=self.crawl_statements)
        self.check_sound()
        # Half the time the shop takes back what the killed crawl saw.
        self.crawl_and_check(shop_day + self.chance.choice([0, 2]))
        assert _begun(before) <= _begun(self.state()), "a settled version was lost"
        return landed

    def kill_import(self):
        crawled = self.truth()
        self.turn_to(self.shown[self.day] + 1)
        self.only_imported |= self.truth().keys() - crawled.keys()
        file = self.project.path / f"items-{self.day}.csv"
        with file.open("w", newline="", encoding="utf-8") as out:
            csv.writer(out).writerows(
                [("sku", "price", "stock"), *((k, *v) for k, v in self.truth().items())]
            )
        return self.kill_command("import", file, "--at", time_of(self.day).isoformat())

    def kill_backfill(self):
        old, new = (f"{STOCK}.upper()", STOCK) if self.shouts else (STOCK, f"{STOCK}.upper()")
        self.project.edit(PARSER, old, new)
        self.shouts = not self.shouts
        return self.kill_command("backfill", "products")

    def kill_compact(self):
        return self.kill_command("compact")

    def kill_prune(self):
        return self.kill_command("prune", "--cold", "1d", "--bodies", "9d", "--snapshots", "5d", "--yes")

    def kill_archive(self):
        return self.kill_command("archive", "--older-than", "1d")

    def kill_forget(self):
        return self.kill_command("forget", self.chance.choice(sorted(self.truth())), "--yes")

    def kill_command(self, *argv):
        """Killed and run again, it must leave what it leaves in a twin store where it isn't killed."""
        before = self.state()
        with self.twin() as address:
            statements = self.run("history", *argv, "--store", address)
            expected = self.state(address)
        landed = not self.run("history", *argv, kill_within=statements)
        self.check_sound()
        assert _begun(before) & _begun(expected) <= _begun(self.state()), "a settled version was lost"
        if landed:
            # A `forget` that was killed after its last write finds no such item.
            self.run("history", *argv, may_fail=argv[0] == "forget")
        for name, found, wanted in zip(State._fields, self.state(), expected, strict=True):
            assert found == wanted, f"{argv[0]} left other {name}: {_difference(found, wanted)}"
        self.crawl_and_check(self.shown[self.day] + 1)
        return landed

    def kill_migration(self):
        name = self.chance.choice(["format-1", "format-1-bad-nights"])
        statements = None
        for _ in ("counted", "killed"):
            with self.new_store() as address:
                expected = unpack_store(name, address, self.project.path / uuid.uuid4().hex)
                statements = self.run("history", "runs", "--store", address, kill_within=statements)
                assert story(address) == expected
                self.check_verifies(address)
        return not statements

    def open(self, address=None):
        return History.open(address or self.project.store, cold_store=self.cold)

    def check_verifies(self, address=None):
        with self.open(address) as history:
            assert [check for check in history.verify() if check.result == "failed"] == []

    def check_sound(self):
        self.check_verifies()
        with self.open() as history:
            for change in history.changes():
                if change.kind == "removed":
                    offers = self.shop.catalogue.offers(self.shown[day_of(change.at)])
                    assert change.key not in offers, "a false removal"

    def state(self, address=None):
        with self.open(address) as history:
            items = [*history.current(), *history.archived()]
            return State(
                [
                    (v.key, v.valid_from, v.valid_to, v.kind, v.values, _body(history, v.body_sha256))
                    for v in history.log()
                ],
                [(i.key, i.values, i.last_seen, getattr(i, "missing_since", "archived")) for i in items],
                sorted((change.key, change.kind, change.at) for change in history.changes()),
                sum(len(list(history.snapshots(item.key))) for item in items[:5]),
                len(list(self.cold.glob("*"))),
            )

    @contextmanager
    def new_store(self, like=None):
        name = f"soak_{uuid.uuid4().hex}"
        if self.postgres:
            template = like.rpartition("/")[2] if like else "template0"
            self.postgres.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
            yield self.postgres.url(name)
            self.postgres.drop_database(self.postgres.url(name))
        else:
            folder = self.project.path / name
            yield str(shutil.copytree(like, folder) if like else folder)
            shutil.rmtree(folder)

    @contextmanager
    def twin(self):
        """Both stores name the same packs, so those are put back afterwards."""
        self.cold.mkdir(exist_ok=True)
        saved = shutil.copytree(self.cold, self.project.path / "saved")
        with self.new_store(like=self.project.store) as address:
            yield address
        shutil.rmtree(self.cold)
        saved.rename(self.cold)


def _begun(state):
    return {(key, valid_from, values["price"]) for key, valid_from, _, _, values, _ in state.versions}


def _body(history, sha256):
    with suppress(HistoryError):
        return sha256 and history.raw(sha256) and sha256
    return "pruned"


def _difference(found, wanted):
    if isinstance(found, int):
        return found, wanted
    return [row for row in found if row not in wanted][:5], [row for row in wanted if row not in found][:5]
