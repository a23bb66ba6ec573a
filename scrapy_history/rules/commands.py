"""Completing the commands that messages suggest, so that a pasted one acts on the store that was meant."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

# Messages put commands in backticks. A quoted name in one may hold a backtick itself.
_SUGGESTED = re.compile(r"""`scrapy history ((?:[^`'"]|'[^']*'|"[^"\\]*")+)`""")


@dataclass(frozen=True)
class Commands:
    """How to write a command for one store. `store` is None where the bare command finds it.

    `lead` is shell text that goes first, such as a `cd`. `settings` are given with -s.
    """

    store: str | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    lead: str = ""
    program: Sequence[str] = ("scrapy", "history")
    scrapy: str = "scrapy"

    def complete(self, words: str) -> str:
        """`words` follow `scrapy history`. They are quoted anew, since a scraped key may pose as them."""
        store = () if self.store is None else ("--store", self.store)
        return self.lead + shlex.join([*self.program, *shlex.split(words), *store, *_options(self.settings)])

    def crawl(self, spider: str) -> str:
        store = {} if self.store is None else {"HISTORY_STORE": self.store}
        return self.lead + shlex.join([self.scrapy, "crawl", spider, *_options({**store, **self.settings})])

    def within(self, message: str) -> str:
        return "".join(
            f"`{self.complete(part)}`" if is_command else part for is_command, part in parts_of(message)
        )


def parts_of(message: str) -> Iterator[tuple[bool, str]]:
    """Its text and its commands by turns. A command comes as the words after `scrapy history`."""
    start = 0
    for found in _SUGGESTED.finditer(message):
        try:
            words = shlex.split(found[1])
        except ValueError:
            continue
        if "--store" not in words:
            yield False, message[start : found.start()]
            yield True, found[1]
            start = found.end()
    yield False, message[start:]


def _options(settings: Mapping[str, str]) -> list[str]:
    return [word for name, value in settings.items() for word in ("-s", f"{name}={value}")]
