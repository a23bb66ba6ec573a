"""The project's own modules that a spider uses. They are read, never imported: what happens to be loaded
already must make no difference."""

import ast
import functools
import hashlib
import importlib.util
import inspect
import os
import pkgutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FunctionType
from typing import Any

from scrapy.settings import BaseSettings

from scrapy_history.rules.values.callables import identify

_NEVER_THE_PROJECT = frozenset({"scrapy", "scrapy_history"})
_LAYOUT_FIELDS = frozenset({"kind", "type_comment", "type_ignores"})


@dataclass(frozen=True)
class Source:
    # Empty for a module with no code, such as most __init__.py.
    digest: str
    imports: frozenset[str] = frozenset()


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def file_of(kind: type) -> Path | None:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return Path(file).absolute() if file else None


class ProjectCode:
    """The project is the packages that hold its spiders and settings, and whatever lies beside them."""

    def __init__(self, spider_class: type, settings: BaseSettings) -> None:
        self._settings_module = os.environ.get("SCRAPY_SETTINGS_MODULE", "")
        self._spider_module = spider_class.__module__
        homes = [self._spider_module, self._settings_module, *settings.getlist("SPIDER_MODULES")]
        self._packages = {name.partition(".")[0] for name in homes if name}
        self._root = _import_root(spider_class)
        self._specs: dict[str, ModuleSpec | None] = {}
        self.pipelines = self.own(components(settings, "ITEM_PIPELINES"))
        self.sources = {self._spider_module: _spider_source(spider_class)}
        bases = [base.__module__ for base in spider_class.__mro__]
        self.follow([*self.sources[self._spider_module].imports, *bases, *self.pipelines])

    def own(self, paths: list[str]) -> list[str]:
        return [path for path in paths if self._spec(path.rpartition(".")[0])]

    def modules_in(self, package: str) -> Iterator[str]:
        yield package
        for module in pkgutil.iter_modules(
            getattr(self._spec(package), "submodule_search_locations", None) or []
        ):
            yield from self.modules_in(f"{package}.{module.name}")

    def follow(self, waiting: list[str], without: frozenset[str] = frozenset()) -> None:
        """Adds these modules and those that they import, less the classes named in `without`."""
        seen = set()
        while waiting:
            name = waiting.pop()
            if not name or name in seen or self._is_settings(name):
                continue
            seen.add(name)
            parent = name.rpartition(".")[0]
            waiting.append(parent)
            if name not in self.sources and (spec := self._spec(name)):
                package = parent if spec.submodule_search_locations is None else name
                self.sources[name] = _source(spec.loader, spec.name, package, without)
                waiting.extend(self.sources[name].imports)

    def _is_settings(self, name: str) -> bool:
        return "settings" in name.split(".") or f"{name}.".startswith(f"{self._settings_module}.")

    def _spec(self, name: str) -> ModuleSpec | None:
        if name not in self._specs:
            try:
                self._specs[name] = self._find(name)
            except (ImportError, ValueError):
                self._specs[name] = None
        return self._specs[name]

    def _find(self, name: str) -> ModuleSpec | None:
        parent, _, last = name.rpartition(".")
        if parent:
            places = getattr(self._spec(parent), "submodule_search_locations", None)
            return PathFinder.find_spec(last, list(places)) if places else None
        if name in _NEVER_THE_PROJECT:
            return None
        if name in self._packages:
            return importlib.util.find_spec(name)
        if self._root is None or name in sys.stdlib_module_names:
            return None
        return PathFinder.find_spec(name, [str(self._root)])


def _import_root(spider_class: type) -> Path | None:
    """The directory or egg that holds the spider's top package, unless libraries share it."""
    if (file := file_of(spider_class)) is None:
        return None
    levels = spider_class.__module__.count(".") + (file.stem == "__init__")
    root = file.parents[min(levels, len(file.parents) - 1)]
    return None if root.name in ("site-packages", "dist-packages") else root


def components(settings: BaseSettings, name: str) -> list[str]:
    """The import paths of those that the project or an add-on has switched on, in their order."""
    numbered = [
        (float(number), path if isinstance(path, str) else f"{path.__module__}.{path.__name__}")
        for path, number in settings.getdict(name).items()
        if number is not None
    ]
    return [path for _, path in sorted(numbered)]


def _spider_source(spider_class: type) -> Source:
    module = sys.modules.get(spider_class.__module__)
    if module is not None:
        with suppress(OSError, TypeError, SyntaxError):
            return _parse(inspect.getsource(module), module.__package__ or "")
    # A notebook, or a build without sources: the methods' compiled code is all there is.
    methods = [method for _, method in sorted(vars(spider_class).items()) if isinstance(method, FunctionType)]
    return Source(" ".join(map(identify, methods)))


def _source(loader: Any, name: str, package: str, without: frozenset[str]) -> Source:
    # A module that can't be read can't be imported either, so it has no say in the items.
    with suppress(AttributeError, ImportError, OSError, SyntaxError, ValueError):
        if (text := loader.get_source(name)) is not None:
            return _parse(text, package, without)
        if (code := loader.get_code(name)) is not None:
            return Source(identify(FunctionType(code, {})))
    return Source("")


@functools.lru_cache(maxsize=256)
def _parse(text: str, package: str, without: frozenset[str] = frozenset()) -> Source:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
    tree.body = [node for node in tree.body if not (isinstance(node, ast.ClassDef) and node.name in without)]
    tokens: list[str] = []
    imports: set[str] = set()
    # Not ast.dump(), whose text differs between versions of Python.
    waiting: list[Any] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.AST):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imports.update(_imported(node, package))
            fields = dict(_meaningful_fields(node))
            tokens.append(f"{type(node).__name__}({','.join(fields)})")
            waiting.extend(fields.values())
        elif isinstance(node, list):
            tokens.append(f"[{len(node)}]")
            waiting.extend(node)
        else:
            tokens.append(hex(node) if type(node) is int else ascii(node))
    digest = hashlib.sha256(" ".join(tokens).encode()).hexdigest() if len(tokens) > 1 else ""
    return Source(digest, frozenset(imports))


def _meaningful_fields(node: ast.AST) -> Iterator[tuple[str, Any]]:
    for name, value in ast.iter_fields(node):
        if isinstance(value, list):
            value = [member for member in value if not _does_nothing(member)] or None
        if value is not None and name not in _LAYOUT_FIELDS:
            yield name, value


def _does_nothing(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _imported(node: ast.Import | ast.ImportFrom, package: str) -> Iterator[str]:
    """Every name that may be a module, and the top package of each."""
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    else:
        try:
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        except ImportError:
            return
        names = [base, *(f"{base}.{alias.name}" for alias in node.names)]
    yield from names
    yield from (name.partition(".")[0] for name in names)
