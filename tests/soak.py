"""SIGKILL at random moments of recording and settling: `make soak`, or python -m tests.soak [KILLS].

Kills are spread over the statements that a crawl runs against its store, rather than over time, most of which
goes to downloading. So they land inside and between the transactions of every stage.
"""

import argparse
import random
import signal
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from example_project.shop import Shop
from scrapy_history import History
from tests.support.example import install_example
from tests.support.project import Project, day_of, time_of
from tests.support.servers import Postgres

MORTAL = """
import atexit, itertools, os, signal, sys

from scrapy_history.store import database, writer

writer._BATCH = 60_000  # many small batches
statements, run = itertools.count(1), database.Tx._execute

def execute(tx, sql, params):
    if next(statements) == int(os.environ["KILL_AT"]):
        os.kill(os.getpid(), signal.SIGKILL)
    return run(tx, sql, params)

if "KILL_AT" in os.environ:
    database.Tx._execute = execute
    atexit.register(lambda: print(next(statements)))
"""


def soak(project, shop, kills, seed=0):
    """Each day one crawl is killed and another follows it. Returns how many kills landed."""
    chance = random.Random(seed)
    project.module("mortal", MORTAL)
    project.add_settings("import bot.mortal")
    statements = int(project.crawl("products", 1, env={"KILL_AT": "0"}).stdout)
    landed, day = 0, 1
    while landed < kills:
        day += 1
        shop.show(day)
        before = settled(project)
        kill_at = chance.randrange(1, statements)
        result = project.crawl("products", day, env={"KILL_AT": str(kill_at)}, errors=True)
        assert result.exit_code in (0, -signal.SIGKILL), result.log
        landed += result.exit_code != 0
        check(project, shop, day, before)
        statements = int(project.crawl("products", day + 0.25, env={"KILL_AT": "0"}).stdout)
        check(project, shop, day, before)
        with History.open(project.store) as history:
            seen = {i.key: i.values["price"] for i in history.current() if i.last_seen >= time_of(day + 0.25)}
            assert seen == {sku: offer.price for sku, offer in shop.catalogue.offers(day).items()}
            assert all(item.key in seen or item.missing_since for item in history.current())
            assert all(run.verdict in ("complete", "partial") for run in history.runs())
    return landed


def settled(project):
    with History.open(project.store) as history:
        return {(v.key, v.version, v.valid_from, v.values["price"]) for v in history.log()}


def check(project, shop, day, before):
    assert before <= settled(project), "settled data was lost"
    with History.open(project.store) as history:
        assert not [check for check in history.verify() if check.result == "failed"]
        for change in history.changes():
            if change.kind == "removed":
                assert change.key not in shop.catalogue.offers(day_of(change.at)), "a false removal"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kills", nargs="?", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for database in ("SQLite", "PostgreSQL"):
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            project = stack.enter_context(closing(Project(folder)))
            install_example(project, shop := stack.enter_context(Shop(turnover=0.02)))
            if database == "PostgreSQL":
                project.store = stack.enter_context(Postgres()).url()
            print(
                f"{database}: {soak(project, shop, options.kills, options.seed)} kills, nothing lost",
                flush=True,
            )


if __name__ == "__main__":
    main()
