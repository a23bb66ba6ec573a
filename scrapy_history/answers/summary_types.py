"""What a summary holds. Its lists are cut at a limit, and its counts never are."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from scrapy_history.health.attention import Attention
from scrapy_history.store.queries.lookups import Key

# In place of a group's value, where its items have different amounts.
AMOUNTS = "(amounts)"


@dataclass(frozen=True)
class SummaryItem:
    """`prices` are the first few that it last had, by field."""

    dataset: str
    key: Key
    label: str | None
    url: str | None
    at: datetime
    prices: dict[str, Any]


@dataclass(frozen=True)
class AmountChange:
    """For the `field` `variants[XL].price`, the `group` is `variants.price`. A fall is negative."""

    dataset: str
    key: Key
    label: str | None
    url: str | None
    field: str
    group: str
    old: Any
    new: Any
    difference: float
    percent: float


@dataclass(frozen=True)
class ValueChange:
    """`count` values went from `old` to `new`. A variant that came or went has its name on one side."""

    field: str
    old: Any
    new: Any
    count: int
    examples: list[SummaryItem]


@dataclass(frozen=True)
class FieldSummary:
    """How many of a field's values changed. The `others` fall into `groups` by from and to."""

    field: str
    is_price: bool
    drops: int
    rises: int
    others: int
    groups: int


@dataclass(frozen=True)
class DatasetSummary:
    """`last_good_run` is when the last complete one began. `baseline` counts jobs' first items."""

    dataset: str
    spiders: list[str]
    runs: int
    good_runs: int
    last_good_run: datetime | None
    baseline: int
    new: int
    removed: int
    reappeared: int
    came_and_went: int
    changed: int
    corrected: int


@dataclass(frozen=True)
class Summary:
    """A period by net change. It is `ok` unless something in `attention` is a problem.

    `totals` has the whole length of each list. `command` gives this summary with no list cut.
    """

    since: datetime
    until: datetime
    ok: bool
    attention: list[Attention]
    datasets: list[DatasetSummary]
    fields: list[FieldSummary]
    drops: list[AmountChange]
    rises: list[AmountChange]
    others: list[ValueChange]
    new: list[SummaryItem]
    removed: list[SummaryItem]
    reappeared: list[SummaryItem]
    came_and_went: list[SummaryItem]
    totals: dict[str, int]
    only_fields: list[str]
    is_cut: bool
    command: str

    def to_markdown(self) -> str:
        from scrapy_history.answers.summary_markdown import as_markdown

        return as_markdown(self)

    def to_html(self) -> str:
        """One page that needs nothing else, made for mail clients."""
        from scrapy_history.answers.summary_html import as_html

        return as_html(self)
