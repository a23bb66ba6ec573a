"""A taste of `make soak`."""

import random

from example_project.shop import Shop
from tests.soak.season import KINDS, Season


def test_work_that_is_killed_loses_nothing(project, store_address, request):
    postgres = request.getfixturevalue("postgres") if "://" in store_address else None
    with Shop(20, change_rate=0.25, turnover=0.02) as shop:
        season = Season(project, shop, random.Random(0), postgres)
        landed = [season.kill(kind) for kind in (("crawl", "migration") if postgres else KINDS)]
    assert any(landed)
