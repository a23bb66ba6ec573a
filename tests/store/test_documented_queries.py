"""The examples of docs/queries.md, run as they stand."""

import re
from contextlib import closing
from datetime import date
from pathlib import Path

from scrapy_history import History
from tests.support.recording import Past, Run, Visit, products, schema
from tests.support.sql import ask, connect

PAGE = (Path(__file__).parents[2] / "docs" / "queries.md").read_text(encoding="utf-8")
OTHER = ".org/all"  # after https://shop.example, so another host

ANSWERS = {
    "The price on the first of the month": [("a", 18), ("b", 10), ("c", 5), ("gone", 7), ("x", 3), ("y", 1)],
    "Every drop since June": [("a", 18, 15), ("x", 3, 2)],
    "How long items stay listed": [("gone", 62)],
    "Which sources change most": [("shop.example", 3), ("shop.example.org", 2)],
    "Which records look abandoned": [("c",)],
    "Which pages produced Tuesday's jump": [
        ("https://shop.example.org/all", 4),
        ("https://shop.example/", 1),
    ],
}
CRAWLS = {
    "2025-04-01": ({"a": "$20", "b": "$10", "c": "$5", "gone": "$7"}, {"x": "$3", "y": "$1"}),
    "2025-05-15": ({"a": "$18", "b": "$10", "c": "$5", "gone": "$7"}, {"x": "$3", "y": "$1"}),
    "2025-06-02": ({"a": "$15", "b": "$10", "c": "$5"}, {"x": "$3", "y": "$1"}),
    "2025-06-10": ({"a": "$15", "b": "€9", "c": "$5"}, {"x": "$2", "y": "$4", "n": "$1", "m": "ask"}),
}


def examples(question, language):
    section = PAGE.split(f"### {question}\n")[1].split("\n##")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def python_answer(history, source):
    names = {"history": history}
    exec(source, names)
    # `current` gives values as scraped.
    return [tuple(int(v[1:]) if str(v).startswith("$") else v for v in row) for row in names["answer"]]


def test_the_page_is_right(store_address):
    with closing(Past(store_address, "shop.Product")) as past:
        for when, (here, there) in CRAWLS.items():
            visits = [Visit("/", products(here)), Visit(OTHER, products(there))]
            number = (date.fromisoformat(when) - date(2024, 10, 4)).days
            past.add(Run(number, visits, schema=schema(sku="key", price="tracked:price")))
    not_for_us = "-- SQLite" if "://" in store_address else "-- PostgreSQL"
    with History.open(store_address) as history:
        for question, answer in ANSWERS.items():
            (sql,) = [sql for sql in examples(question, "sql") if not sql.startswith(not_for_us)]
            assert ask(store_address, sql) == answer, question
            assert python_answer(history, *examples(question, "python")) == answer, question

    with closing(connect(store_address)) as connection:
        for view, listed in re.findall(r"^\| `(\w+)` \|.*\| (`.*) \|$", PAGE, re.MULTILINE):
            found = connection.execute(f"SELECT * FROM {view.replace('NAME', 'shop_product')}").description
            fields = ["sku", "price", "price_currency"] if listed.endswith("the fields") else []
            assert [column[0] for column in found] == re.findall(r"`(\w+)`", listed) + fields
