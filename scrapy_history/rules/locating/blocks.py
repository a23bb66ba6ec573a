"""The elements, JSON objects and arrays that enclose a place in a page."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from scrapy_history.rules.locating.page_text import Span

# Only a tag's start, so that JSON in its attributes is read too.
_TOKEN = re.compile(r"<(/?[A-Za-z][\w:-]*+)(?=[\s/>])|/>|[{}\[\]]")
_CLASS = re.compile(r"""[^<>]{0,300}?\sclass=["']?\s*([^\s"'>]+)""")
_OPENED_BY = {"}": "{", "]": "["}
# By the HTML standard these have no end tag, and those end where the next begins.
_VOID = frozenset({"area", "base", "br", "col", "embed", "hr", "img", "input", "meta", "source", "wbr"})
_CELLS, _TERMS = ("td", "th"), ("dt", "dd")
_ENDS = {"td": _CELLS, "th": _CELLS, "dt": _TERMS, "dd": _TERMS, "tr": (*_CELLS, "tr")}
_ENDS |= {name: (name,) for name in ("li", "option", "p")}


@dataclass(eq=False, slots=True)
class Block:
    """`name` is a tag's, or the bracket that opens it."""

    name: str
    start: int
    end: int
    parent: "Block | None"

    def has(self, at: int) -> bool:
        return self.start <= at < self.end

    @property
    def may_be_entry(self) -> bool:
        """Two objects that are values of a third are its parts, not a list."""
        return self.parent is not None and (self.name != "{" or self.parent.name == "[")


class Blocks:
    """Of some stretches of a text. What opens before a stretch or never closes is forgiven."""

    def __init__(self, text: str, stretches: Iterable[Span]) -> None:
        self._text = text
        self._blocks: list[Block] = []
        self._stretches = list(stretches)
        for stretch in self._stretches:
            self._read(stretch)
        self._starts = [block.start for block in self._blocks]

    def covers(self, at: int) -> bool:
        return any(start <= at < end for start, end in self._stretches)

    def around(self, at: int) -> list[Block]:
        """Innermost first. In a text without markup, such as a CSV file, that is its line."""
        if not self._blocks:
            end = self._text.find("\n", at)
            return [Block("", self._text.rfind("\n", 0, at) + 1, len(self._text) if end < 0 else end, None)]
        index = bisect_right(self._starts, at)
        block, found = self._blocks[index - 1] if index else None, []
        while block:
            if at < block.end:
                found.append(block)
            block = block.parent
        return found

    def way_to(self, at: int, block: Block) -> list[tuple[str, str | None]]:
        """The names and classes from a place out to the block. Entries of one list are built alike."""
        around = self.around(at)
        inside = around[: around.index(block) + 1] if block in around else around
        return [(each.name, self._class(each)) for each in inside]

    def _class(self, block: Block) -> str | None:
        found = None if block.name in "{[" else _CLASS.match(self._text, block.start + 1)
        return found[1] if found else None

    def _read(self, stretch: Span) -> None:
        stack: list[Block] = []
        open_names: Counter[str] = Counter()

        def close(at: int) -> str:
            block = stack.pop()
            block.end = at
            open_names[block.name] -= 1
            return block.name

        for token in _TOKEN.finditer(self._text, *stretch):
            name, at = (token[1] or token[0]).lower(), token.start()
            if name == "/>":
                if stack and self._text.find(">", stack[-1].start, at) < 0:
                    close(at)
            elif name[0] in "/}]":
                name = _OPENED_BY.get(name) or name[1:]
                # A bracket in an element's text closes none that is outside the element.
                if open_names[name] and not (name in "{[" and self._is_in_text(stack[-1], at)):
                    while close(at) != name:
                        pass
            else:
                if name not in "{[":
                    while stack and (stack[-1].name in _VOID or stack[-1].name in _ENDS.get(name, ())):
                        close(at)
                stack.append(Block(name, at, stretch.end, stack[-1] if stack else None))
                open_names[name] += 1
                self._blocks.append(stack[-1])

    def _is_in_text(self, innermost: Block, at: int) -> bool:
        """As opposed to JSON whose last string left a tag open."""
        return innermost.name not in "{[" and self._text.find('"', max(innermost.start, at - 200), at) < 0
