"""The same products across shops: a table of them, or one over time."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from flask import render_template, request

from scrapy_history.answers.compare_screens import Comparer
from scrapy_history.answers.comparing import Comparison, item_name, stale_note
from scrapy_history.answers.offers import Offer
from scrapy_history.errors import UsageError
from scrapy_history.rules.times import iso, maybe_datetime, to_datetime, to_micros
from scrapy_history.store.queries.item_spans import Span
from scrapy_history.web.answer_queries import AnswerQueries
from scrapy_history.web.charts import LARGEST, LINE_STYLES, Chart, Step, lines_chart
from scrapy_history.web.request_context import asked_choice, asked_text, item_url, viewer
from scrapy_history.web.viewer_queries import SCREEN
from scrapy_history.web.words import clip, moment, text_of

MATCHES = {"exact": "Exactly", "gtin": "As GTINs (EAN, UPC)"}
_MOST_LINES = 2 * LINE_STYLES
_MOST_CHARTS = 12


class Move(NamedTuple):
    """A line of the chart takes a value."""

    at: datetime
    line: str
    offer: Offer
    link: str


def compare() -> str | tuple[str, int]:
    queries = AnswerQueries(viewer().history)
    if not viewer().datasets():
        return render_template("nothing.html", title="Compare")
    offered = queries.comparison_choices(asked_text("field"))
    field = asked_text("field") or next(iter(offered.fields), None)
    on = asked_text("on") or next((name for name in offered.on if name != field), None)
    form: dict[str, Any] = {"offered": offered, "matches": MATCHES, "on": on, "field": field}
    match = asked_choice("match", ["gtin", "exact"] if on in offered.gtins else ["exact", "gtin"])
    form |= {"match": match, "mistake": None, "comparer": None}
    if on is None or field is None:
        return render_template("compare.html", **form)
    try:
        comparer = queries.comparer(on, field, "gtin" if match == "gtin" else None)
        if product := asked_text("product"):
            return _product(comparer, product, form)
        rows, after = comparer.screen(request.args.get("after", ""), SCREEN)
        return render_template(
            "compare.html", **form | {"comparer": comparer}, rows=_shown(rows), after=after
        )
    except UsageError as error:
        return render_template("compare.html", **form | {"mistake": str(error)}), 400


def _shown(rows: Sequence[Comparison]) -> list[tuple[Comparison, list[str]]]:
    """Each with its notes. That a value is stale stands beside it instead."""
    shown = []
    for row in rows:
        stale = {
            stale_note(name, source["stale"], to_micros(source["last_seen"]))
            for name, source in row.sources.items()
            if source["stale"]
        }
        notes = [note.replace("--match gtin", "matching as GTINs") for note in row.notes if note not in stale]
        shown.append((row, notes))
    return shown


def _product(comparer: Comparer, value: str, form: dict[str, Any]) -> str:
    history = comparer.product(value)
    lines = _lines(history.offers)
    moves = [
        Move(to_datetime(span.start), name, offer, _link(span, offer))
        for name, own in lines.items()
        for at, (span, offer) in enumerate(own)
        if not at or offer.scraped != own[at - 1][1].scraped or span.start != own[at - 1][0].end
    ]
    charts = _charts(form["field"], lines)
    return render_template(
        "product.html",
        **form | {"comparer": comparer},
        value=value,
        name=next((offer.label for _, offer in reversed(history.offers) if offer.label), None),
        rows=_shown(history.rows),
        charts=charts[:_MOST_CHARTS],
        is_cut=history.is_cut or len(charts) > _MOST_CHARTS,
        moves=sorted(moves, key=lambda move: move.at, reverse=True),
    )


def _lines(offers: Sequence[tuple[Span, Offer]]) -> dict[str, list[tuple[Span, Offer]]]:
    """One for each shop and variant, and for each item where a shop has the product more than once."""
    own: dict[tuple[str, tuple[str, ...]], dict[str, list[tuple[Span, Offer]]]] = defaultdict(dict)
    for span, offer in offers:
        own[offer.dataset, offer.variant].setdefault(item_name(offer), []).append((span, offer))
    return {
        " · ".join([dataset, *([item] if len(items) > 1 else variant)]): line
        for (dataset, variant), items in own.items()
        for item, line in items.items()
    }


def _charts(field: str, lines: dict[str, list[tuple[Span, Offer]]]) -> list[Chart]:
    """Two currencies share no axis. Where the lines are too many to read, each variant has a chart."""
    offers = [offer for line in lines.values() for _, offer in line]
    units = sorted({offer.amount.unit or "" for offer in offers if offer.amount})
    named = [unit for unit in units if unit]
    only_unit = named[0] if len(named) == 1 else ""
    groups: dict[tuple[str, ...], dict[str, list[tuple[Span, Offer]]]] = defaultdict(dict)
    for name, line in lines.items():
        groups[line[0][1].variant if len(lines) > _MOST_LINES else ()][name] = line
    charts = []
    for variant, own in groups.items():
        for unit in [only_unit] if only_unit else units:
            steps = {name: [_step(*each, unit, only_unit) for each in line] for name, line in own.items()}
            if drawn := {n: line for n, line in steps.items() if any(s.value is not None for s in line)}:
                charts.append(lines_chart(", ".join(filter(None, (field, *variant, unit))), drawn))
    return charts


def _step(span: Span, offer: Offer, unit: str, only_unit: str) -> Step:
    amount, start = offer.amount, to_datetime(span.start)
    is_drawn = amount and (amount.unit or only_unit) == unit and abs(amount.amount) < LARGEST
    value = float(amount.amount) if amount and is_drawn else None
    title = f"{clip(text_of(offer.scraped), 40)} from {moment(start)}"
    return Step(
        start, to_datetime(span.end), value, maybe_datetime(span.unsure_from), title, _link(span, offer)
    )


def _link(span: Span, offer: Offer) -> str:
    return item_url("evidence", offer.dataset, offer.key, at=iso(to_datetime(span.start)))
