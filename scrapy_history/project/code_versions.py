"""Which code a run used: the defaults of HISTORY_EXTRACTOR_VERSION and HISTORY_SCRAPER_VERSION."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from scrapy import Spider
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from scrapy_history.project.source_code import ProjectCode, components, file_of, is_installed


class Extractor(NamedTuple):
    """`as_in_format_1` leaves out the middlewares and page objects, as the first release did."""

    version: str
    as_in_format_1: str


def extractor_of(spider_class: type, settings: BaseSettings) -> Extractor:
    code = ProjectCode(spider_class, settings)
    first = _hash(code, code.pipelines)
    middlewares = code.own([*components(settings, "SPIDER_MIDDLEWARES"), *_response_shapers(settings)])
    code.follow([*middlewares, *_page_objects(settings, code)])
    return Extractor(_hash(code, [*code.pipelines, *middlewares]), first)


def pipeline_version(kind: type, spider_class: type, settings: BaseSettings) -> str:
    """A fix to one pipeline leaves the others in its module what they were."""
    code = ProjectCode(spider_class, settings)
    kin = {base.__name__ for base in kind.__mro__}
    neighbours = vars(sys.modules[kind.__module__]).items()
    others = frozenset(name for name, each in neighbours if hasattr(each, "process_item")) - kin
    code.sources.clear()
    code.follow([base.__module__ for base in kind.__mro__], without=others)
    return _hash(code, [])


def _hash(code: ProjectCode, in_order: list[str]) -> str:
    digests = sorted(source.digest for source in code.sources.values() if source.digest)
    names = [path.rpartition(".")[2] for path in in_order]
    return hashlib.sha256(" ".join(digests + names).encode()).hexdigest()[:12]


def _response_shapers(settings: BaseSettings) -> list[str]:
    paths = components(settings, "DOWNLOADER_MIDDLEWARES")
    return [path for path in paths if hasattr(load_object(path), "process_response")]


def _page_objects(settings: BaseSettings, code: ProjectCode) -> list[str]:
    """scrapy-poet finds them by itself, so the spider need not import them."""
    if not any(path.startswith("scrapy_poet.") for path in components(settings, "DOWNLOADER_MIDDLEWARES")):
        return []
    from web_poet import default_registry

    rules = [*settings.getlist("SCRAPY_POET_RULES"), *default_registry.get_rules()]
    packages = [getattr(each, "__name__", each) for each in settings.getlist("SCRAPY_POET_DISCOVER")]
    return [
        *(rule.use.__module__ for rule in rules),
        *(module for package in packages for module in code.modules_in(package)),
        *components(settings, "SCRAPY_POET_PROVIDERS"),
    ]


def scraper_version(spider: Spider) -> str | None:
    if version := getattr(spider, "_version", None) or os.environ.get("SCRAPYD_EGG_VERSION"):
        return str(version)
    file = file_of(type(spider))
    if file is None:
        return None
    # scrapyd names the version only when the job did, but it stores each egg as VERSION.egg.
    if egg := next((parent for parent in file.parents if parent.suffix == ".egg"), None):
        return egg.stem
    # A repository around a virtual environment says nothing of what is installed in it.
    return None if is_installed(file) else _commit(file.parent)


def _commit(directory: Path) -> str | None:
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    try:
        result = subprocess.run(command, cwd=directory, capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return result.stdout.decode().strip()
