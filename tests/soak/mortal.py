"""Copied into the project under test, whose settings import it."""

import atexit
import itertools
import json
import os
import signal
import threading
from pathlib import Path

from scrapy_history.store import database
from scrapy_history.store.recording import batch_writer

batch_writer._BATCH = 60_000  # many small batches
_statements, _run, _process = itertools.count(1), database.Tx._execute, os.getpid()
_kill_at, _delay = int(os.environ["KILL_AT"]), float(os.environ["KILL_DELAY"])


def _die():
    os.kill(_process, signal.SIGKILL)


def _execute(*args, **kwargs):
    if next(_statements) == _kill_at:
        # With a delay, it lands in a statement, a commit, or the writing of a file.
        threading.Timer(_delay, _die).start() if _delay else _die()
    return _run(*args, **kwargs)


database.Tx._execute = _execute
atexit.register(lambda: Path(os.environ["PROBE_DIRECTORY"], "statements").write_text(str(next(_statements))))


class Consumer:
    """A later pipeline. Unlike a feed, it has no buffer in which a kill could hide what went out."""

    def process_item(self, item):
        with open("consumed.jsonl", "ab", buffering=0) as file:
            file.write(json.dumps(dict(item)).encode() + b"\n")
        return item
