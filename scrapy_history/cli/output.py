"""Tables for people and JSON for programs, both streamed; progress bars and questions on standard error."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

from scrapy_history.cli.text import cell, printable
from scrapy_history.errors import UsageError
from scrapy_history.rules.commands import Commands
from scrapy_history.rules.times import iso
from scrapy_history.rules.values.codec import plain

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")
# For each heading, the name of an attribute, or a function of the row.
Columns = Mapping[str, str | Callable[[T], Any]]
# Takes how much is done, and how much there is in all if that is known.
Advance = Callable[[int, int | None], None]

ROWS_IN_A_TABLE = 500
# The members of results that may suggest a command. Others may hold scraped text, which stays as it is.
_ADVISING = ("attention", "message", "fix", "warnings", "advice")


class Output:
    def __init__(self, as_json: bool, commands: Callable[[], Commands]) -> None:
        self.json = as_json
        self._commands = commands

    def completed(self, advice: Any) -> Any:
        """A message or a result, with the commands that it suggests made to name the store."""
        if isinstance(advice, str):
            return self._commands().within(advice) if "`scrapy history " in advice else advice
        if isinstance(advice, list | tuple):
            return [self.completed(each) for each in advice]
        if is_dataclass(advice) and not isinstance(advice, type):
            names = [name for name in _ADVISING if name in advice.__dataclass_fields__]
            changes = {name: self.completed(getattr(advice, name)) for name in names}
            if "command" in advice.__dataclass_fields__:
                changes["command"] = self.completed(f"`{vars(advice)['command']}`")[1:-1]
            return replace(advice, **changes) if changes else advice
        return advice

    def rows(self, rows: Iterable[T], columns: Columns[T], empty: str | None = None) -> None:
        """Dataclasses or dicts: whole with --json, else as a table, or the words `empty` for none."""
        if self.json:
            self.array(rows)
        elif not self.table(rows, columns) and empty:
            self.say(empty)

    def result(self, rows: Iterable[Any], *lines: str) -> None:
        """What a command did: `rows` with --json, else `lines`."""
        if self.json:
            self.array(map(self.completed, rows))
        self.say(*lines)

    def say(self, *lines: str) -> None:
        """For people only: --json leaves it out."""
        if not self.json:
            self._write("".join(f"{printable(self.completed(line))}\n" for line in lines))

    def warn(self, line: str) -> None:
        print(printable(self.completed(line)), file=sys.stderr)

    def array(self, rows: Iterable[Any]) -> None:
        opening = "[\n"
        for row in rows:
            sys.stdout.write(opening + json.dumps(jsonable(row)))
            opening = ",\n"
        sys.stdout.write("[]\n" if opening == "[\n" else "\n]\n")

    def table(self, rows: Iterable[T], columns: Columns[T]) -> int:
        """Returns the number of rows. --json leaves it out."""
        getters = [attrgetter(column) if isinstance(column, str) else column for column in columns.values()]
        lines = ([printable(cell(get(row))) for get in getters] for row in rows)
        count, show = 0, self._print_table if sys.stdout.isatty() else self._print_padded
        while not self.json and (piece := list(islice(lines, ROWS_IN_A_TABLE))):
            show(list(map(printable, columns)), piece)
            count += len(piece)
        return count

    def _print_padded(self, headings: list[str], lines: list[list[str]]) -> None:
        """Lines that go to a file or to grep are never wrapped."""
        from rich.cells import cell_len

        widths = [max(map(cell_len, column)) for column in zip(headings, *lines, strict=True)]
        for line in (headings, *lines):
            cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
            self._write(f"{'  '.join(cells).rstrip()}\n")

    def _print_table(self, headings: list[str], lines: list[list[str]]) -> None:
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, pad_edge=False, header_style="bold")
        for heading in headings:
            table.add_column(Text(heading), overflow="fold")
        for line in lines:
            table.add_row(*map(Text, line))
        # Captured, because rich answers a closed pipe by exiting with status 1.
        with self._console.capture() as capture:
            self._console.print(table)
        self._write("".join(f"{line.rstrip()}\n" for line in capture.get().splitlines()))

    @cached_property
    def _console(self) -> "Console":
        from rich.console import Console

        return Console(markup=False, emoji=False, highlight=False)

    def _write(self, text: str) -> None:
        encoding = sys.stdout.encoding or "utf-8"
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))


def jsonable(value: Any) -> Any:
    if value is None or type(value) is str:
        return value
    if isinstance(value, datetime) and value.tzinfo is UTC:
        return iso(value)
    if is_dataclass(value):
        return {
            name: jsonable(member)
            for name, field in value.__dataclass_fields__.items()
            if (member := getattr(value, name)) is not None or "only_if_set" not in field.metadata
        }
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: jsonable(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(member) for member in value]
    return plain(value)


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


@contextmanager
def logged() -> Iterator[list[logging.LogRecord]]:
    """What the package logs meanwhile, for the command to say in its own way."""
    from logging.handlers import BufferingHandler

    logger, handler = logging.getLogger("scrapy_history"), BufferingHandler(sys.maxsize)
    level, logger.propagate = logger.level, False
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = True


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
