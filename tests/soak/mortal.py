"""Copied into the project under test, whose settings import it."""

import atexit
import itertools
import json
import os
import signal
import threading
from pathlib import Path

from sqlalchemy import Engine, event

from scrapy_history.store.recording import batch_writer

batch_writer._BATCH = 60_000  # many small batches
_statements, _process = itertools.count(1), os.getpid()
_kill_at, _delay = int(os.environ["KILL_AT"]), float(os.environ["KILL_DELAY"])


def _die():
    os.kill(_process, signal.SIGKILL)


@event.listens_for(Engine, "before_cursor_execute")
@event.listens_for(Engine, "commit")
def _count(*args):
    if next(_statements) == _kill_at:
        # With a delay, it lands in a statement, a commit, or the writing of a file.
        threading.Timer(_delay, _die).start() if _delay else _die()


atexit.register(lambda: Path(os.environ["PROBE_DIRECTORY"], "statements").write_text(str(next(_statements))))


class Consumer:
    """A later pipeline. Unlike a feed, it has no buffer in which a kill could hide what went out."""

    def process_item(self, item):
        with open("consumed.jsonl", "ab", buffering=0) as file:
            file.write(json.dumps(dict(item)).encode() + b"\n")
        return item
