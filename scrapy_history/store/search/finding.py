"""Finding the items that have all of some words, a block of ids at a time."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from sqlalchemy import Connection

from scrapy_history.rules.values import codec
from scrapy_history.rules.values.index_entry import item_words
from scrapy_history.rules.values.search_words import Term, has_terms
from scrapy_history.store import bulk
from scrapy_history.store import tables as t
from scrapy_history.store.datasets import load_schemas
from scrapy_history.store.search import word_index

# Reading so many items is quicker than having the index list a block's for a common word.
_READ = 24
_ENTRIES = bulk.text(
    "SELECT e.item, i.dataset, e.state, i.key, r.schema, r.data, r.normal FROM search_entries e "
    "JOIN items i ON i.id = e.item JOIN records r ON r.id = e.record WHERE e.item IN :keys ORDER BY e.item"
)


def matches(tx: Connection, terms: Sequence[Term], after: int = 0) -> Iterator[int]:
    """The ids above `after`, in order. Each block is first asked for a term that has proved rare."""
    schemas = cache(partial(load_schemas, tx))
    word_index.prepare(tx)

    def read(ids: list[int]) -> Iterator[int]:
        for item, dataset, state, key, schema, data, normal in bulk.among(tx, _ENTRIES, ids):
            words = item_words(schemas(dataset)[schema], key, codec.decode(data), codec.decode(normal))
            if has_terms([*words, word_index.tag(dataset, state).word], terms):
                yield item

    rare: Term | None = None
    untried = list(terms) if len(terms) > 1 else []
    for block in range(after // word_index.BLOCK, (bulk.next_id(tx, t.items) - 1) // word_index.BLOCK + 1):
        while rare or untried:
            rare = rare or untried.pop(0)
            if len(few := word_index.ask(tx, block, [rare], _READ + 1)) <= _READ:
                found = list(read(few))
                break
            rare = None
        else:
            found = word_index.ask(tx, block, terms)
        yield from (item for item in found if item > after)
