"""What crawls have seen each of the project's pipelines do to items."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from zlib import crc32

from scrapy_history.store.store import Store


def field_number(name: object) -> int:
    """Fields' names may be scraped data, so they are kept as numbers."""
    return crc32(str(name).encode(errors="replace"))


@dataclass
class Conduct:
    """Of one version of its code: fields and kinds of value that it `met`, and the fields that it `wrote`."""

    version: str
    altered: bool = False
    met: set[int] = field(default_factory=set)
    wrote: set[int] = field(default_factory=set)

    @property
    def is_passive(self) -> bool:
        return bool(self.met) and not self.altered


def keep_conduct(store: Store, process: int, by_path: Mapping[str, Conduct]) -> None:
    text = json.dumps({path: vars(conduct) for path, conduct in by_path.items()}, default=sorted)
    with store.db.write() as tx:
        tx.run("UPDATE legs SET pipelines = ? WHERE id = ?", text, process)


def load_conduct(store: Store, spider: str, versions: Mapping[str, str]) -> dict[str, Conduct]:
    """Over all of the spider's crawls. What a pipeline wrote counts whatever its version was."""
    found = {path: Conduct(version) for path, version in versions.items()}
    with store.db.read() as tx:
        texts = tx.column(
            "SELECT DISTINCT l.pipelines FROM legs l JOIN runs r ON r.id = l.run "
            "WHERE r.spider = ? AND l.pipelines IS NOT NULL",
            spider,
        )
    for path, seen in (entry for text in texts for entry in json.loads(text).items()):
        if conduct := found.get(path):
            conduct.wrote.update(seen["wrote"])
            if seen["version"] == conduct.version:
                conduct.altered |= seen["altered"]
                conduct.met.update(seen["met"])
    return found
