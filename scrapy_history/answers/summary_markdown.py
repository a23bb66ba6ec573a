"""A summary as Markdown, with GitHub's tables. Nothing scraped can become a tag, a link or a cell."""

import re
from collections.abc import Iterator
from html import escape
from urllib.parse import quote

from scrapy_history.answers import summary_outline as outline
from scrapy_history.answers.summary_types import Summary

# With the places where a bare address would become a link. Inside a word, `_` means nothing.
_MARKUP = re.compile(r"[\\`*\[\]|~#@$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.I)
_OPENS_A_BLOCK = re.compile(r"^(\d*)([-+.)])")


def as_markdown(summary: Summary) -> str:
    return "\n\n".join(_blocks(summary)) + "\n"


def _blocks(summary: Summary) -> Iterator[str]:
    yield f"# {_text(outline.title(summary))}"
    yield f"{outline.period(summary)}: {outline.headline(summary)}."
    if summary.attention:
        yield "## Needs attention"
        yield "\n".join(f"- {_sentence(m.message)} {_with_commands(m.fix)}" for m in summary.attention)
    if left_out := outline.attention_left_out(summary):
        yield outline.more(left_out)
    if summary.datasets:
        yield from _table(outline.runs_table(summary))
    yield from map(_sentence, outline.notes(summary))
    for table in outline.tables(summary):
        yield from _table(table)
    if summary.is_cut:
        yield f"For the whole lists, run:\n\n    {outline.one_line(summary.command)}"


def _table(table: outline.Table) -> Iterator[str]:
    yield f"## {_text(table.heading)}"
    if table.rows:
        rule = ["---:" if column in table.numbers else "---" for column in table.columns]
        lines = [table.columns, rule, *(list(map(_cell, row.cells)) for row in table.rows)]
        yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if left_out := table.total - len(table.rows):
        yield outline.more(left_out)


def _cell(cell: outline.Cell) -> str:
    if not cell.url:
        return _text(cell.text)
    address = re.sub(r"&(?=#?\w+;)", "&amp;", quote(cell.url, safe="%/:?#[]@!$&'*+,;="))
    return f"[{_text(cell.text)}]({address})"


def _text(text: str) -> str:
    return escape(_MARKUP.sub(r"\\\g<0>", outline.one_line(text)), quote=False)


def _sentence(text: str) -> str:
    return _OPENS_A_BLOCK.sub(r"\1\\\2", _text(text))


def _with_commands(text: str) -> str:
    pieces = outline.one_line(text).split("`")
    if len(pieces) % 2 == 0 or not all(pieces[1:-1]):
        return _text(text)
    return "".join(
        f"`{piece}`" if place % 2 else _text(f".{piece}.")[1:-1] for place, piece in enumerate(pieces)
    )
