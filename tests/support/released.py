"""The stores that releases wrote."""

import json
import shutil
import subprocess
from pathlib import Path

from scrapy_history import History
from tests.support.servers import program

STORES = Path(__file__).parents[1] / "stores"
DUMP = "dump.sql"


def story(store):
    with History.open(store) as history:
        found = {
            "runs": [(run.id, run.verdict, run.items) for run in history.runs()],
            "current": [(i.key, i.values, i.first_seen, i.last_seen) for i in history.current()],
            "changes": [(change.cursor, change.key, change.kind, change.at) for change in history.changes()],
            "versions": [
                (v.key, v.kind, v.values, v.valid_from, v.valid_to, history.raw(v.body_sha256).decode())
                for v in history.log()
            ],
        }
    return json.loads(json.dumps(found, default=str))


def unpack_store(name, address, scratch):
    """Puts a released store at `address`, and gives the story that its release told."""
    on_postgres = "://" in address
    folder = scratch if on_postgres else Path(address)
    shutil.unpack_archive(STORES / f"{name}{'-postgresql' * on_postgres}.zip", folder)
    if on_postgres:
        restore = [program("psql", "postgresql"), "-q", "-v", "ON_ERROR_STOP=1", "-f", folder / DUMP]
        subprocess.run([*restore, address], check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "story.json").read_text())
