"""The commands that pages show, each of which names the viewer's store."""

import json
import re
import shlex
from collections.abc import Iterator

from flask import request

from scrapy_history.rules.commands import parts_of
from scrapy_history.web.request_context import asked_key, viewer

# On a terminal a command's name is enough, as the user has just typed the rest. On a page it isn't.
_WHOLE_BY_NAME = ("status", "runs", "current", "current --as-of", "verify", "rebuild", "log", "snapshots")
_OF_AN_ITEM = ("log", "snapshots")
_OF_THE_PAGES_DATASET = ("status", "changes", "current", "current --as-of", "archive", *_OF_AN_ITEM)


def full_command(words: str) -> str:
    """`words` follow `scrapy history`."""
    more = ["DATE"] if words.endswith("--as-of") else []
    if words in _OF_AN_ITEM:
        key = asked_key() if request.args.get("key") else "KEY"
        parts = [key] if isinstance(key, str) else list(map(str, key))
        # As words, these would be read as options or as JSON.
        more += [json.dumps(parts)] if any(part.startswith(("-", "[")) for part in parts) else parts
    dataset = request.args.get("dataset") or viewer().only_dataset
    if dataset and words in _OF_THE_PAGES_DATASET:
        more += ["--dataset", dataset]
    return viewer().commands.complete(f"{words} {shlex.join(more)}")


def marked_up(message: str) -> Iterator[tuple[str, str]]:
    """A message written for the terminal, in pieces of "text", "code" and "command"."""
    for is_command, part in parts_of(message):
        if is_command:
            yield "command", full_command(part)
            continue
        if part.endswith("…") and "`scrapy history" in part:
            # What is left of a clipped command would act on another store.
            part = part.partition("`scrapy history")[0] + "…"
        for place, piece in enumerate(re.split("`([^`]*)`", part)):
            if place % 2 and piece in _WHOLE_BY_NAME:
                yield "command", full_command(piece)
            else:
                yield "code" if place % 2 else "text", piece
