"""Searching all datasets and states at once."""

from flask import render_template, request

from scrapy_history.errors import UsageError
from scrapy_history.rules.values.search_words import terms_of
from scrapy_history.web.item_rows import lines_of, quoted_fields
from scrapy_history.web.request_context import asked_dataset, asked_number, viewer


def search() -> str:
    if not viewer().datasets():
        return render_template("nothing.html", title="Search")
    if request.args.get("as_of"):
        raise UsageError("This page searches today's values. To search as of a date, use a dataset's items.")
    text = request.args.get("q", "").strip()
    dataset = asked_dataset() if request.args.get("dataset") else None
    found = viewer().queries.search(dataset or viewer().only_dataset, text, asked_number("after"))
    terms = terms_of(text)
    return render_template(
        "search.html",
        text=text,
        dataset=dataset,
        found=found,
        has_words=bool(terms),
        lines=[(line, quoted_fields(line, terms)) for line in lines_of([*found.exact, *found.rows])],
    )
