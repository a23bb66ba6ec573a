import argparse
import os
import random
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from example_project.shop import Shop
from tests import soak
from tests.soak.season import KINDS, Season
from tests.support.project import Project
from tests.support.servers import Postgres

# Each round kills a crawl twice, and every other kind of work once, in any order.
ROUND = ("crawl", *KINDS)
KILLS_IN_A_SEASON = 2 * len(ROUND)


def season_of(kills, seed, postgres):
    chance, landed = random.Random(seed), Counter()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        project = stack.enter_context(closing(Project(folder)))
        shop = stack.enter_context(Shop(change_rate=0.25, turnover=0.02, seed=chance.randrange(1000)))
        if postgres:
            project.store = postgres.create_database()
            stack.callback(postgres.drop_database, project.store)
        season = Season(project, shop, chance, postgres)
        while landed.total() < kills:
            for kind in chance.sample(ROUND, len(ROUND))[: kills - landed.total()]:
                landed[kind] += season.kill(kind)
    print(".", end="", flush=True)
    return landed


def kill(count, seed, postgres):
    def season(done):
        return season_of(min(KILLS_IN_A_SEASON, count - done), f"{seed} {done}", postgres)

    with ThreadPoolExecutor(min(os.cpu_count(), 8)) as pool:
        return sum(pool.map(season, range(0, count, KILLS_IN_A_SEASON)), Counter())


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=soak.__doc__)
    parser.add_argument("--sqlite", type=int, default=500, metavar="KILLS")
    parser.add_argument("--postgresql", type=int, default=200, metavar="KILLS")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for database, count in (("SQLite", options.sqlite), ("PostgreSQL", options.postgresql)):
        with ExitStack() as stack:
            postgres = stack.enter_context(Postgres()) if count and database == "PostgreSQL" else None
            landed = kill(count, f"{database} {options.seed}", postgres)
        kinds = ", ".join(f"{landed[kind]} {kind}" for kind in KINDS)
        print(f"\n{database}: {landed.total()} kills, nothing lost ({kinds})", flush=True)


if __name__ == "__main__":
    main()
