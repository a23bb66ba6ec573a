"""Which code a run used: the defaults of HISTORY_EXTRACTOR_VERSION and HISTORY_SCRAPER_VERSION."""

import hashlib
import os
import subprocess
from pathlib import Path

from scrapy import Spider
from scrapy.settings import BaseSettings

from scrapy_history.crawl.project_code import ProjectCode, file_of, is_installed


def extractor_version(spider_class: type, settings: BaseSettings) -> str:
    code = ProjectCode(spider_class, settings)
    digests = sorted(source.digest for source in code.sources.values() if source.digest)
    pipelines = [path.rpartition(".")[2] for path in code.pipelines]
    return hashlib.sha256(" ".join(digests + pipelines).encode()).hexdigest()[:12]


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
