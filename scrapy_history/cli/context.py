"""What a command works with: the history, the project's settings, and the output."""

import argparse
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from scrapy_history.cli.output import Output
from scrapy_history.errors import UsageError
from scrapy_history.rules.commands import Commands

if TYPE_CHECKING:
    from scrapy.settings import Settings

    from scrapy_history.history import History


class Context:
    def __init__(self, args: argparse.Namespace, prog: str, settings: "Settings | None") -> None:
        self.prog = prog
        self.dataset: str | None = args.dataset
        self.output = Output(args.json, self.commands)
        self._store: str | None = args.store
        self.overrides = pairs([*args.early_settings, *args.late_settings], "-s", "NAME=VALUE")
        self._given_settings = settings
        self._history: History | None = None

    @cached_property
    def has_settings(self) -> bool:
        """If not, a command can do without Scrapy, which is slow to import."""
        here = Path.cwd()
        return (
            self._given_settings is not None
            or bool(self.overrides)
            or any(name.startswith("SCRAPY_") for name in os.environ)
            or any((folder / "scrapy.cfg").exists() for folder in (here, *here.parents))
        )

    @cached_property
    def settings(self) -> "Settings":
        """The project's, or Scrapy's defaults outside one, with -s and --store on top."""
        settings = _load_settings() if self._given_settings is None else self._given_settings
        settings.setdict(self.overrides, priority="cmdline")
        if self._store is not None:
            if not self._store.strip():
                raise UsageError("--store is empty. Give a directory or a PostgreSQL URL.")
            from scrapy_history.full_commands import with_own_password

            settings.set("HISTORY_STORE", with_own_password(self._store, settings), priority="cmdline")
        return settings

    def commands(self, anywhere: bool = False) -> Commands:
        """How to write the commands that are suggested, for this directory or for `anywhere`."""
        if self._store and not self.has_settings:
            from scrapy_history.store.full_address import full_address

            found = Commands(full_address(self._store))
        else:
            from scrapy_history.full_commands import commands_for

            found = commands_for(self.settings, anywhere)
        return replace(found, program=self.prog.split())

    @cached_property
    def project_settings(self) -> "Settings | None":
        """None outside a project."""
        from scrapy.utils.project import inside_project

        settings = self.settings
        return settings if inside_project() else None

    @property
    def history(self) -> "History":
        return self.open_history()

    def open_history(self, create: bool = False) -> "History":
        from scrapy_history.history import History

        if self._history is None and self._store and not self.has_settings:
            self._history = History.open(self._store, create=create)
        if self._history is None:
            from scrapy_history.settings import clock, open_store

            if self.project_settings is None and not self.settings.get("HISTORY_STORE"):
                raise UsageError("This is no Scrapy project. Run the command in one, or give --store.")
            now = clock(self.settings)
            self._history = History(open_store(self.settings, create=create), now)
        return self._history

    def close(self) -> None:
        if self._history is not None:
            self._history.close()


def pairs(words: list[str], option: str, form: str) -> dict[str, str]:
    """The values of a repeated option like `--field NAME=ROLE`."""
    if not all(word.find("=") > 0 for word in words):
        raise UsageError(f"Write each {option} as {option} {form}.")
    return dict(word.split("=", 1) for word in words)


def _load_settings() -> "Settings":
    from scrapy.utils.project import get_project_settings

    try:
        return get_project_settings()
    except Exception as error:
        raise UsageError(
            f"The project's settings can't be loaded ({type(error).__name__}: {error}). "
            "Mend them, or run the command elsewhere with --store."
        ) from None
