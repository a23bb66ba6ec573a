"""Progress bars and questions. Both use standard error, so they never mix with a command's output."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scrapy_history.cli.text import printable
from scrapy_history.errors import UsageError

# Takes how much is done, and how much there is in all if that is known.
Advance = Callable[[int, int | None], None]


@contextmanager
def progress(description: str) -> Iterator[Advance]:
    """Shows only on a terminal, and leaves nothing behind."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def confirm(question: str, yes: bool = False) -> None:
    """Returns only if the user agrees, here or with --yes."""
    if yes:
        return
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer.endswith("\n"):
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise UsageError("Nothing was done. To go ahead, answer y or give --yes.")
