"""Which of the project's pipelines a backfill runs.

History records items as the pipelines left them, so leaving out one that cleans would falsify it, while
running one that writes would put last year's prices into the user's database. The code of each says which it
is, in plain cases. In all others the user has to.
"""

import ast
import builtins
import inspect
import sys
import textwrap
from collections.abc import Collection, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, Self

from itemadapter import ItemAdapter, is_item
from scrapy import Item
from scrapy.crawler import Crawler
from scrapy.pipelines.media import MediaPipeline

from scrapy_history.crawl.backfill.replay import replay_of
from scrapy_history.crawl.pipelines import FingerprintPipeline, HistoryPipeline, RawBodyPipeline
from scrapy_history.errors import UsageError

_OURS = (RawBodyPipeline, FingerprintPipeline, HistoryPipeline)
_COMPUTING = frozenset(
    """builtins collections copy dataclasses dateparser datetime dateutil decimal enum fractions functools
    hashlib _hashlib html itemadapter itertools json logging math operator parsel price_parser re string
    textwrap typing unicodedata w3lib""".split()  # noqa: SIM905
)
_COMPUTING_PARTS = ("scrapy.exceptions", "scrapy.item", "urllib.parse")
_DOORS = frozenset({"open", "exec", "eval", "__import__", "getattr", "globals", "vars"})
_OF_THE_CRAWL = frozenset({"logger", "log", "name", "settings", "stats", "spider"})
_MUTATORS = frozenset(
    """update pop popitem setdefault clear append extend insert remove sort reverse add discard setattr
    delattr""".split()  # noqa: SIM905
)


class Choice(NamedTuple):
    name: str
    path: str
    runs: bool
    why: str


def path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def is_media(kind: type) -> bool:
    return issubclass(kind, MediaPipeline)


def choose(order: Sequence[type], wanted: Collection[str] | None) -> list[Choice]:
    """`wanted` has names or import paths, or "all" or "none"."""
    end = next((n for n, kind in enumerate(order) if issubclass(kind, _OURS[1:])), None)
    if end is None or not any(issubclass(kind, HistoryPipeline) for kind in order):
        raise UsageError(
            "HistoryPipeline is switched off for this spider, so a backfill would record nothing."
        )
    theirs = [kind for kind in order if not issubclass(kind, _OURS)]
    names = {name for kind in theirs for name in (kind.__name__, path_of(kind))}
    if unknown := sorted(set(wanted or ()) - names - {"all", "none"}):
        known = ", ".join(kind.__name__ for kind in theirs) or "none"
        raise UsageError(f"This spider has no pipeline {unknown[0]}. Its pipelines: {known}.")
    verdicts = {kind: _verdict(kind, order.index(kind) > end, wanted) for kind in theirs}
    if unclear := [kind.__name__ for kind, verdict in verdicts.items() if verdict is None]:
        safe = [kind.__name__ for kind, v in verdicts.items() if v and v[0] and not is_media(kind)]
        raise UsageError(
            f"{', '.join(unclear)} may both change items and write elsewhere, so say which pipelines are to "
            f"run on the old items: --pipelines {','.join(safe + unclear)} or --pipelines "
            f"{','.join(safe) or 'none'}. HISTORY_BACKFILL_PIPELINES keeps the choice."
        )
    return [Choice(kind.__name__, path_of(kind), *verdict) for kind, verdict in verdicts.items() if verdict]


def own_paths(order: Sequence[type]) -> list[str]:
    return [path_of(kind) for kind in order if issubclass(kind, _OURS)]


def _verdict(kind: type, late: bool, wanted: Collection[str] | None) -> tuple[bool, str] | None:
    if late:
        return False, "it comes after history"
    if is_media(kind):
        return True, "it downloads nothing, and items get the results that the run stored"
    if wanted is not None:
        return not {"all", kind.__name__, path_of(kind)}.isdisjoint(wanted), "as you chose"
    try:
        unseen = _own_methods_called(kind)
        if not unseen and _only_computes(kind, set()):
            return True, "it only computes"
        return (False, "it doesn't change items") if unseen <= {"save"} and _passes_items_on(kind) else None
    except (OSError, TypeError, SyntaxError, IndexError):  # There is no source to go by.
        return None


def _tree(thing: Any) -> ast.AST:
    """Without the annotations of functions, which name things and use none."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(thing)))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.returns = None
    return tree


def _own_methods_called(kind: type) -> set[str]:
    """The methods of the item's class that it calls, such as Django's `save`, whose code can't be seen."""
    if (method := getattr(kind, "process_item", None)) is None:
        return set()
    item = list(inspect.signature(method).parameters)[1]
    called = [node.func for node in ast.walk(_tree(method)) if isinstance(node, ast.Call)]
    names = {f.attr for f in called if isinstance(f, ast.Attribute) and ast.unparse(f.value) == item}
    return names - {*dir(dict), *dir(Item)}


def _is_computing(module: str) -> bool:
    return module.partition(".")[0] in _COMPUTING or module.startswith(_COMPUTING_PARTS)


def _only_computes(thing: Any, seen: set[int]) -> bool:
    """Whether all that its code names is known to have no effect outside the process."""
    if id(thing) in seen:
        return True
    seen.add(id(thing))
    if isinstance(thing, dict | list | tuple | set | frozenset):
        members = thing.values() if isinstance(thing, dict) else thing
        return all(_only_computes(member, seen) for member in members)
    if isinstance(thing, ModuleType):
        return _is_computing(thing.__name__)
    if _is_computing(getattr(thing, "__module__", None) or type(thing).__module__):
        return True
    if isinstance(thing, type) and (issubclass(thing, Item) or _is_plain_data(thing)):
        return True
    if not isinstance(thing, type | FunctionType):
        return False
    names = vars(sys.modules.get(thing.__module__, builtins))
    for node in ast.walk(_tree(thing)):
        if isinstance(node, ast.Import | ast.ImportFrom) or _reaches_into_crawl(node):
            return False
        if isinstance(node, ast.Attribute) and node.attr == "save":
            return False
        if isinstance(node, ast.Name) and (node.id in _DOORS or not _only_computes(names.get(node.id), seen)):
            return False
    return True


def _is_plain_data(kind: type) -> bool:
    """A dataclass with methods may as well be a pipeline, or a database's client."""
    if not ItemAdapter.is_item_class(kind) or kind.__bases__ != (object,):
        return False
    return not any(isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) for node in ast.walk(_tree(kind)))


def _reaches_into_crawl(node: ast.AST) -> bool:
    """The spider may hold a connection."""
    if not isinstance(node, ast.Attribute) or node.attr in _OF_THE_CRAWL:
        return False
    return ast.unparse(node.value).endswith(("spider", "crawler"))


def _passes_items_on(kind: type) -> bool:
    method = getattr(kind, "process_item", None)
    if method is None:
        return True
    item, tree = list(inspect.signature(method).parameters)[1], _tree(method)
    returns = [node for node in ast.walk(tree) if isinstance(node, ast.Return)]
    if not returns or any(node.value is None or ast.unparse(node.value) != item for node in returns):
        return False
    names = vars(sys.modules.get(method.__module__, builtins))
    for node in ast.walk(tree):
        if isinstance(node, ast.Raise):
            return False
        if isinstance(node, ast.Name | ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            target = ast.unparse(node)
            if target == item or not (isinstance(node, ast.Name) or target.startswith("self.")):
                return False
        if isinstance(node, ast.Call) and _may_change_item(ast.unparse(node.func).split("."), kind, names):
            return False
    return True


def _may_change_item(called: list[str], kind: type, names: dict[str, Any]) -> bool:
    if called[0] == "self":
        return len(called) == 2
    if called[0] == "super()" or called[-1] in _MUTATORS:
        return True
    found = names.get(called[0])
    module = found.__name__ if isinstance(found, ModuleType) else getattr(found, "__module__", "")
    return str(module).partition(".")[0] == kind.__module__.partition(".")[0]


def stored_media(original: Any) -> type:
    """A stand-in for a media pipeline, which gives an item the results that the same addresses had then."""
    prefix = "IMAGES" if hasattr(original, "MIN_WIDTH") else "FILES"

    class StoredMedia:
        def __init__(self, crawler: Crawler) -> None:
            def field(part: str, default: str) -> str:
                name, get = f"{prefix}_{part}_FIELD", crawler.settings.get
                return str(
                    get(f"{original.__name__.upper()}_{name}")
                    or get(name)
                    or getattr(original, name, default)
                )

            self._urls = field("URLS", f"{prefix[:-1].lower()}_urls")
            self._result = field("RESULT", prefix.lower())
            self._results = {
                repr(values.get(self._urls)): values[self._result]
                for values in replay_of(crawler).manifest.records()
                if self._result in values
            }

        @classmethod
        def from_crawler(cls, crawler: Crawler) -> Self:
            return cls(crawler)

        def process_item(self, item: Any) -> Any:
            if is_item(item) and (urls := repr(ItemAdapter(item).get(self._urls))) in self._results:
                ItemAdapter(item)[self._result] = self._results[urls]
            return item

    StoredMedia.__qualname__ = StoredMedia.__name__ = f"Stored{original.__name__}"
    return StoredMedia
