"""Whatever a release offered is still offered.

Run as a module at each release, this adds today's names to released_names.json. None is ever taken out.
"""

import dataclasses
import inspect
import json
import re
import sqlite3
import typing
from contextlib import closing
from pathlib import Path

import pyarrow
import pytest

import scrapy_history
from scrapy_history import History, models, signals
from scrapy_history.cli.commands import build_registry
from scrapy_history.settings import DEFAULTS
from scrapy_history.web.app import create_app
from tests.support.released import unpack_store

RELEASED = Path(__file__).with_name("released_names.json")
REFERENCE = Path(__file__).parents[1] / "docs" / "reference.md"
METHODS = {name: getattr(History, name) for name in dir(History) if not name.startswith("_")}


def arguments():
    """One that can be given by position keeps its position."""
    exported = {name: getattr(scrapy_history, name) for name in scrapy_history.__all__}
    functions = {name: value for name, value in exported.items() if inspect.isfunction(value)}
    for name, function in (functions | {f"History.{name}": f for name, f in METHODS.items()}).items():
        yield name
        for position, each in enumerate(inspect.signature(function).parameters.values()):
            yield f"{name}({each.name})"
            if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD):
                yield f"{name}({each.name} at {position})"
            if each.default is not each.empty:
                yield f"{name}({each.name}=…)"


def classes_in(hint):
    if dataclasses.is_dataclass(hint):
        yield hint
    for inner in typing.get_args(hint):
        yield from classes_in(inner)


def results(path, hint):
    """Each dataclass in the hint or in their fields, with the way to it."""
    for kind in classes_in(hint):
        yield path, kind
        for name, inner in typing.get_type_hints(kind).items():
            yield from results(f"{path}.{name}", inner)


def all_results():
    for name, method in METHODS.items():
        returned = eval(
            method.__annotations__["return"], {**vars(typing), "models": models, "pyarrow": pyarrow}
        )
        yield from results(f"{name}()", returned)


def attributes():
    for path, kind in all_results():
        names = {*(field.name for field in dataclasses.fields(kind)), *vars(kind)}
        yield from (f"{path}.{name}" for name in names if not name.startswith("_"))


def flags():
    for command, parser in build_registry("history").commands.items():
        yield command
        yield from (
            f"{command} {flag}" for flag in re.findall(r"(?<![\w-])--?\w[\w-]*", parser.format_usage())
        )


def offered(store):
    with History.open(store, create=True) as history:
        routes = [rule.rule for rule in create_app(history).url_map.iter_rules()]
    # tests/test_docs.py ties the reference to the source.
    listed = re.findall(r"`(history/[\w/]+|history_[a-z]+|dont_history)`", REFERENCE.read_text())
    return {
        "exports": scrapy_history.__all__,
        "signals": [name for name, value in vars(signals).items() if type(value) is object],
        "settings": list(DEFAULTS),
        "stats and meta keys": listed,
        "arguments": list(arguments()),
        "attributes": list(attributes()),
        "flags": list(flags()),
        "routes": routes,
    }


def test_every_released_name_is_still_offered(tmp_path):
    today, released = offered(tmp_path), json.loads(RELEASED.read_text())
    assert all(released[kind] for kind in today)
    assert [name for kind in released for name in released[kind] if name not in today[kind]] == []


def test_models_exports_every_type_that_history_returns():
    assert {kind for _, kind in all_results()} == {getattr(models, name) for name in models.__all__}


def views(store):
    with closing(sqlite3.connect(store / "history.sqlite")) as db:
        sql = "SELECT v.name, c.name FROM sqlite_master v, pragma_table_info(v.name) c WHERE v.type = 'view'"
        return set(db.execute(sql))


@pytest.mark.parametrize("name", ["format-1", "format-1-undeclared"])
def test_every_view_and_column_that_a_release_made_is_made_again(tmp_path, name):
    unpack_store(name, str(tmp_path), None)
    released = views(tmp_path)
    with History.open(tmp_path) as history:
        history.refresh_views()
    assert released
    assert released - views(tmp_path) == set()


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as folder:
        now, before = offered(folder), json.loads(RELEASED.read_text())
    names = {kind: sorted({*now[kind], *before.get(kind, ())}) for kind in now}
    RELEASED.write_text(json.dumps(names, indent=0, ensure_ascii=False) + "\n")
