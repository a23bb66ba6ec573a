"""A summary as one HTML page. Mail clients drop style sheets, so it is all tables and inline styles."""

from collections.abc import Iterator
from html import escape

from scrapy_history.answers import summary_outline as outline
from scrapy_history.answers.summary_types import Summary

_FONT = "font-family:-apple-system,'Segoe UI',Helvetica,Arial,sans-serif"
_FAINT = "color:#656d76"
_TONES: dict[outline.Tone, str] = {
    "plain": "",
    "faint": f";{_FAINT}",
    "fall": ";color:#1a7f37;font-weight:bold",
    "rise": ";color:#b42318;font-weight:bold",
    "warning": ";color:#b42318;font-weight:bold",
}
_CELL = "padding:6px;border-top:1px solid #e4e7eb"
# A price or a date reads badly on two lines, and a long word must not widen the page.
_SHORT = 16


def as_html(summary: Summary) -> str:
    body = "\n".join(_blocks(summary))
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<title>{_text(outline.title(summary))}</title>
</head>
<body style="margin:0;background:#f3f4f6">
<table role="presentation" width="100%" cellspacing="0" cellpadding="8" bgcolor="#f3f4f6">
<tr><td align="center">
<table role="presentation" width="100%" cellspacing="0" cellpadding="16" bgcolor="#ffffff"
 style="max-width:720px;border:1px solid #e4e7eb;border-radius:8px">
<tr><td align="left" style="{_FONT};font-size:14px;line-height:1.45;color:#1f2328">
{body}
</td></tr></table>
</td></tr></table>
</body>
</html>
"""


def _blocks(summary: Summary) -> Iterator[str]:
    headline = outline.headline(summary)
    yield f'<h1 style="margin:6px 6px 0;font-size:22px">{_text(outline.title(summary))}</h1>'
    yield _note(outline.period(summary))
    yield f'<p style="margin:12px 6px;font-size:16px">{headline[0].upper()}{headline[1:]}.</p>'
    if summary.attention:
        yield _heading("Needs attention")
    for matter in summary.attention:
        edge, ground = ("#b42318", "#fef3f2") if matter.problem else ("#b7791f", "#fffaeb")
        style = f"margin:6px;padding:8px 12px;border-left:4px solid {edge};background:{ground}"
        yield (
            f'<div style="{style};word-break:break-word">{_text(matter.message)}<br>'
            f'<span style="font-size:13px;{_FAINT}">{_with_commands(matter.fix)}</span></div>'
        )
    if left_out := outline.attention_left_out(summary):
        yield _note(outline.more(left_out))
    if summary.datasets:
        yield from _table(outline.runs_table(summary))
    yield from map(_note, outline.notes(summary))
    for table in outline.tables(summary):
        yield from _table(table)
    if summary.is_cut:
        style = f"margin:24px 6px 6px;font-size:13px;{_FAINT}"
        yield f'<p style="{style}">For the whole lists, run <code>{_text(summary.command)}</code></p>'


def _table(table: outline.Table) -> Iterator[str]:
    yield _heading(table.heading)
    sides = ["right" if column in table.numbers else "left" for column in table.columns]
    if table.rows:
        yield '<table width="100%" cellspacing="0" style="border-collapse:collapse;font-size:14px"><tr>'
        for column, side in zip(table.columns, sides, strict=True):
            style = f"padding:4px 6px;font-size:12px;font-weight:normal;{_FAINT}"
            width = ' width="38%"' * (column == table.columns[0])
            yield f'<th align="{side}"{width} style="{style}">{column}</th>'
        yield "</tr>"
        for row in table.rows:
            yield f'<tr valign="top">{"".join(map(_cell, row.cells, sides))}</tr>'
        yield "</table>"
    if left_out := table.total - len(table.rows):
        yield _note(outline.more(left_out))


def _cell(cell: outline.Cell, side: str) -> str:
    text = _text(cell.text)
    if cell.url:
        text = f'<a href="{escape(cell.url)}" style="color:#0b5cad;text-decoration:none">{text}</a>'
    style = _CELL + _TONES[cell.tone]
    if len(cell.text) > _SHORT:
        style += ";word-break:break-word"
    elif side == "right":
        style += ";white-space:nowrap"
    aligned = ' align="right"' * (side == "right")
    return f'<td{aligned} style="{style}">{text}</td>'


def _heading(text: str) -> str:
    return f'<h2 style="margin:24px 6px 4px;font-size:16px">{_text(text)}</h2>'


def _note(text: str) -> str:
    return f'<p style="margin:6px;font-size:13px;{_FAINT}">{_text(text)}</p>'


def _with_commands(text: str) -> str:
    pieces = _text(text).split("`")
    return "".join(f"<code>{piece}</code>" if place % 2 else piece for place, piece in enumerate(pieces))


def _text(text: str) -> str:
    return escape(outline.one_line(text))
