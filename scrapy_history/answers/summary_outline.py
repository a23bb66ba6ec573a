"""A summary as headings, tables and sentences, for the terminal, Markdown, HTML and chat to lay out."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from scrapy_history.alerts import chat_text
from scrapy_history.answers.summary_types import (
    AmountChange,
    DatasetSummary,
    FieldSummary,
    Summary,
    SummaryItem,
    ValueChange,
)
from scrapy_history.rules.values.amounts import signed_percent

_LONGEST_NAME = 80
_PRESENCE = {"new": "New", "removed": "Gone", "reappeared": "Came back", "came_and_went": "Came and went"}

Tone = Literal["plain", "faint", "fall", "rise", "warning"]


class Cell(NamedTuple):
    text: str
    url: str | None = None
    tone: Tone = "plain"


class Row(NamedTuple):
    """`line` says the same where there are no tables."""

    cells: list[Cell]
    line: str
    url: str | None = None


class Table(NamedTuple):
    """`total` counts the rows that are left out too. `numbers` are the columns that hold figures."""

    heading: str
    columns: Sequence[str]
    rows: list[Row]
    total: int
    numbers: Sequence[str] = ()


def one_line(text: str) -> str:
    return chat_text.UNSAFE.sub("\ufffd", chat_text.one_line(text))


def title(summary: Summary) -> str:
    names = [each.dataset for each in summary.datasets]
    return f"Summary of {names[0] if len(names) == 1 else _count(len(names), 'dataset')}"


def period(summary: Summary) -> str:
    return f"{_time(summary.since)} to {_time(summary.until)} UTC"


def headline(summary: Summary) -> str:
    totals, problems = summary.totals, sum(matter.problem for matter in summary.attention)
    others = sum(each.others for each in summary.fields)
    parts = [
        *(_count(totals[f"{noun}s"], noun) for noun in ("drop", "rise") if totals[f"{noun}s"]),
        *(f"{totals[kind]:,} {words.lower()}" for kind, words in _PRESENCE.items() if totals[kind]),
        *([_count(others, "other change")] if others else []),
    ]
    news = ", ".join(parts) or ("no net change" if summary.datasets and summary.ok else "no change recorded")
    return f"{_count(problems, 'problem')}; {news}" if problems else news


def notes(summary: Summary) -> Iterator[str]:
    """What the tables leave out on purpose."""
    if not summary.datasets:
        yield "The store has no items yet."
    for each in summary.datasets:
        if each.baseline:
            items = _count(each.baseline, "item")
            yield f"A job's first run saw {items} of {each.dataset}, not counted as new."
        if each.corrected:
            items = _count(each.corrected, "item")
            yield f"A new parser corrected {items} of {each.dataset}, not counted as changes."
    if summary.only_fields:
        yield f"Changes of values are told only for {', '.join(summary.only_fields)}."


def more(count: int) -> str:
    return f"And {count:,} more."


def attention_left_out(summary: Summary) -> int:
    return summary.totals["attention"] - len(summary.attention)


def runs_table(summary: Summary) -> Table:
    figures = ["runs", "good", "changed", "new", "gone"]
    columns = ["dataset", "last good run (UTC)", *figures]
    troubled = {matter.dataset for matter in summary.attention if matter.problem}
    rows = [_dataset(each, each.dataset in troubled) for each in summary.datasets]
    return Table("Datasets", columns, rows, len(rows), figures)


def tables(summary: Summary) -> list[Table]:
    """Prices come first, and other amounts last."""
    prices = [each for each in summary.fields if each.is_price]
    rest = [each for each in summary.fields if not each.is_price]
    found = [
        *(table for each in prices for table in _movements(summary, each)),
        *(_items(summary, kind) for kind in _PRESENCE),
        *(_others(summary, each) for each in summary.fields),
        *(table for each in rest for table in _movements(summary, each)),
    ]
    return [table for table in found if table.total]


def _dataset(about: DatasetSummary, has_problem: bool) -> Row:
    good = _time(about.last_good_run) if about.last_good_run else "never"
    tone: Tone = "plain" if about.good_runs and not has_problem else "warning"
    cells = [Cell(about.dataset), Cell(good, tone=tone)]
    cells += [Cell(f"{count:,}", tone=tone) for count in (about.runs, about.good_runs)]
    cells += [Cell(f"{count:,}") for count in (about.changed, about.new, about.removed)]
    return Row(cells, f"{about.dataset}: {_count(about.runs, 'run')}, last good {good}")


def _movements(summary: Summary, about: FieldSummary) -> Iterator[Table]:
    columns = ["item", "dataset", "was", "now", "change"]
    for name, rows, total in (("Drops", summary.drops, about.drops), ("Rises", summary.rises, about.rises)):
        own = [_movement(row, about.is_price) for row in rows if row.group == about.field]
        yield Table(f"{name} in {about.field} ({total:,})", columns, own, total, columns[2:])


def _movement(row: AmountChange, is_price: bool) -> Row:
    name = _name(row) + (f", {_cut(row.field)}" if row.field != row.group else "")
    old, new, percent = _value(row.old), _value(row.new), signed_percent(row.percent)
    cells = [Cell(name, row.url), Cell(row.dataset, tone="faint"), Cell(old, tone="faint"), Cell(new)]
    # Green for a fall would be wrong for a rating.
    cells.append(Cell(percent, tone=("fall" if row.percent < 0 else "rise") if is_price else "plain"))
    return Row(cells, f"{name}, {row.dataset}: {old} → {new} ({percent})", row.url)


def _items(summary: Summary, kind: str) -> Table:
    total, items = summary.totals[kind], getattr(summary, kind)
    priced = any(item.prices for item in items)
    columns = ["item", "dataset", *["price"] * priced, "date"]
    rows = [_item(item, priced) for item in items]
    return Table(f"{_PRESENCE[kind]} ({total:,})", columns, rows, total, columns[2:])


def _item(item: SummaryItem, priced: bool) -> Row:
    named = len(item.prices) > 1
    prices = ", ".join(f"{_cut(name)} " * named + _value(value) for name, value in item.prices.items())
    cells = [Cell(_name(item), item.url), Cell(item.dataset, tone="faint"), *[Cell(prices)] * priced]
    cells.append(Cell(item.at.date().isoformat(), tone="faint"))
    return Row(cells, f"{_name(item)}, {item.dataset}{prices and ': '}{prices}", item.url)


def _others(summary: Summary, about: FieldSummary) -> Table:
    rows = [_other(row) for row in summary.others if row.field == about.field]
    heading = (
        f"{'Other changes' if about.drops or about.rises else 'Changes'} in {about.field} ({about.others:,})"
    )
    return Table(heading, ["from → to", "count", "such as"], rows, about.groups, ["count"])


def _other(row: ValueChange) -> Row:
    step, first = f"{_value(row.old)} → {_value(row.new)}", row.examples[0]
    names = "; ".join(f"{_name(item)}, {item.dataset}" for item in row.examples)
    examples = Cell(names, first.url) if len(row.examples) == 1 else Cell(names, tone="faint")
    return Row([Cell(step), Cell(f"{row.count:,}"), examples], f"{step}: {row.count:,}")


def _name(item: SummaryItem | AmountChange) -> str:
    """A key that is an address says nothing that the link doesn't."""
    key = item.key if isinstance(item.key, str) else " ".join(item.key)
    if not item.label or item.label == key:
        return _cut(key)
    return _cut(item.label) + ("" if "://" in key else f" ({_cut(key)})")


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"


def _value(value: Any) -> str:
    return chat_text.one_line(value) or chat_text.one_line(None)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _time(moment: datetime) -> str:
    return moment.replace(tzinfo=None).isoformat(" ", "minutes")
