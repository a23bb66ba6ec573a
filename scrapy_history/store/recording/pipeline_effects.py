"""What crawls have seen each of the project's pipelines do to items."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from zlib import crc32

from sqlalchemy import text

from scrapy_history.store.store import Store


def field_number(name: object) -> int:
    """Fields' names may be scraped data, so they are kept as numbers."""
    return crc32(str(name).encode(errors="replace"))


@dataclass
class PipelineEffects:
    """Of one version of a pipeline: the fields and kinds of value that it `met`, and the fields it `wrote`.

    The store keeps these under their names.
    """

    version: str
    altered: bool = False
    met: set[int] = field(default_factory=set)
    wrote: set[int] = field(default_factory=set)

    @property
    def is_passive(self) -> bool:
        return bool(self.met) and not self.altered


def keep_pipeline_effects(store: Store, process: int, by_path: Mapping[str, PipelineEffects]) -> None:
    pipelines = json.dumps({path: vars(effects) for path, effects in by_path.items()}, default=sorted)
    sql = text("UPDATE legs SET pipelines = :pipelines WHERE id = :process")
    with store.db.write() as tx:
        tx.execute(sql, {"pipelines": pipelines, "process": process})


def load_pipeline_effects(
    store: Store, spider: str, versions: Mapping[str, str]
) -> dict[str, PipelineEffects]:
    """Over all of the spider's crawls. What a pipeline wrote counts whatever its version was."""
    found = {path: PipelineEffects(version) for path, version in versions.items()}
    sql = text(
        "SELECT DISTINCT l.pipelines FROM legs l JOIN runs r ON r.id = l.run "
        "WHERE r.spider = :spider AND l.pipelines IS NOT NULL"
    )
    with store.db.read() as tx:
        stored = tx.scalars(sql, {"spider": spider}).all()
    for path, seen in (entry for pipelines in stored for entry in json.loads(pipelines).items()):
        if effects := found.get(path):
            effects.wrote.update(seen["wrote"])
            if seen["version"] == effects.version:
                effects.altered |= seen["altered"]
                effects.met.update(seen["met"])
    return found
