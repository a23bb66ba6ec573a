from contextlib import closing

import pytest

from tests.support.recording import Past, Run, details

OTHERS = {f"o{n}": 1 for n in range(12)}


@pytest.fixture
def either(store_address):
    with closing(Past(store_address)) as past:
        yield past


def test_the_walk_through(either):
    for number, price in enumerate([20, 18, 18, None, None, 18], 1):
        either.add(Run(number, details(OTHERS | ({"a": price} if price else {}))))
    assert either.versions("a") == [("new", 20, 1, 2), ("changed", 18, 2, 4), ("reappeared", 18, 6, None)]
    assert either.events("a") == ["new", "changed", "removed", "reappeared"]
    assert either.windows("a") == [None, 1, 5]
    assert either.verdicts() == ["complete"] * 6
