"""The search index follows whatever changes the items."""

from contextlib import closing

import pytest

from scrapy_history import History
from scrapy_history.rules.values import ranks
from scrapy_history.store.queries import families
from scrapy_history.store.queries.item_search import search_items
from scrapy_history.store.search import upkeep, word_index
from tests.support.recording import Past, Run, Visit, schema
from tests.support.released import unpack_store
from tests.support.retention import faults, history_on, stored_bytes


@pytest.fixture
def past(tmp_path, request):
    both = "store_address" in request.fixturenames
    address = request.getfixturevalue("store_address") if both else tmp_path / "store"
    with closing(Past(address, keep_bodies=True)) as past:
        yield past


def run(number, prices, **more):
    return Run(number, [Visit(f"/{sku}", [{"sku": sku, "price": p, **more}]) for sku, p in prices.items()])


def search(store, query):
    return search_items(store, None, query, 0, 50)


def found(store, query):
    return [row.key for row in search(store, query).rows]


def contents(past):
    return past.rows(
        "SELECT name, state, rank, item FROM search_ranks JOIN search_fields ON id = field ORDER BY 1, 3, 4"
    )


def test_it_follows_changes_overrules_pruning_and_a_backup(past, store_address, tmp_path):
    past.add(run(1, {"a": "copper", "b": "steel"}))
    second = past.add(run(2, {"a": "brass", "b": "steel"}))
    history = history_on(past, 100)
    assert (found(past.store, "copper"), found(past.store, "brass")) == ([], ["a"])
    history.reject(second)
    assert (found(past.store, "copper"), found(past.store, "brass")) == (["a"], [])
    history.accept(second)
    past.add(run(3, {"a": "brass", "b": "steel"}, note="new"), run(90, {"a": "brass", "b": "steel"}))
    history.prune(snapshots="30d")
    past.add(run(101, {"a": "tin", "b": "steel"}))
    kept_up = contents(past)
    history.rebuild()
    assert (contents(past), found(past.store, "tin"), faults(history)) == (kept_up, ["a"], [])
    history.backup(str(tmp_path / "backup"))
    with History.open(tmp_path / "backup") as copy:
        assert found(copy._store, "tin") == ["a"]


def test_forgetting_leaves_no_word(past, store_address):
    # Folded, these are spelled as in no record, so only the index can hold them.
    past.add(run(1, {"a": "QZXWVÄJK", "b": "steel"}), run(2, {"a": "JJQQZÖXW", "b": "steel"}))
    history = history_on(past, 3)
    assert b"qzxwvajk" in stored_bytes(history) or b"jjqqzoxw" in stored_bytes(history)
    history.forget("a")
    left = stored_bytes(history)
    assert b"zxwvajk" not in left and b"jqqzoxw" not in left
    assert (found(past.store, "steel"), faults(history)) == (["b"], [])


def test_an_upgrade_fills_it(store_address, tmp_path):
    unpack_store("format-1", store_address, tmp_path / "dump")
    with History.open(store_address) as history:
        keys = [item.key for item in history.current()]
        assert set(found(history._store, keys[0][0])) >= {key for key in keys if key[0] == keys[0][0]}
        assert not search(history._store, "x").behind


def test_a_new_timestamp_rewrites_no_words(past, monkeypatch):
    past.add(run(1, {"a": 1, "b": 2}, at="2024-10-05T03:00:00Z"))
    written, replace = [], word_index.replace
    monkeypatch.setattr(
        word_index, "replace", lambda tx, old, new: written.extend(new) or replace(tx, old, new)
    )
    past.add(run(2, {"a": 1, "b": 3}, at="2024-10-06T03:00:00Z"))
    assert written == [2]


def test_upkeep_that_was_cut_off_is_told_and_finished(past, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(upkeep, "_write", interrupt)
        past.add(run(1, {"a": "copper"}))
    assert search(past.store, "copper").behind
    past.settle()
    assert (found(past.store, "copper"), search(past.store, "copper").behind) == (["a"], False)


def test_a_release_that_reads_values_otherwise_fills_it_again(past, store_address, monkeypatch):
    past.add(run(1, {"a": "copper", "b": "steel"}))
    monkeypatch.setattr(ranks, "_of_short_text", lambda text: ranks.TEXT + text.upper().encode())
    past.add(run(2, {"a": "brass", "b": "steel"}))
    assert [rank for name, _, rank, _ in contents(past) if name == "price"] == [b"\2BRASS", b"\2STEEL"]
    assert found(past.store, "copper") == []


def test_verify_finds_an_item_that_it_lacks(past):
    past.add(run(1, {"a": "copper"}))
    with past.store.db.write() as tx:
        tx.exec_driver_sql("DELETE FROM search_entries")
    history = history_on(past, 2)
    assert [check.name for check in faults(history)] == ["search index"]
    history.rebuild()
    assert faults(history) == []


def test_without_fts5_all_else_works(past, monkeypatch):
    past.add(run(1, {"a": "QZXWVÄJK", "b": "steel"}))
    history = history_on(past, 3)
    with monkeypatch.context() as patched:
        patched.setattr(word_index, "has_fts5", lambda: False)
        past.add(run(2, {"a": "QZXWVÄJK", "b": "brass"}))
        hits = search(past.store, "b")
        assert "without FTS5" in hits.unusable and [row.key for row in hits.exact] == ["b"]
        history.forget("a")
        assert b"zxwvajk" not in stored_bytes(history)
    assert "rebuild" in search(past.store, "brass").unusable
    past.add(run(4, {"b": "brass"}))
    assert (found(past.store, "brass"), faults(history)) == (["b"], [])


def test_families_join_the_spellings_of_a_code(past, store_address):
    declared = schema(sku="key", price="tracked", **{"variants.size": "key", "variants.price": "tracked"})

    def item(sku, ean, inner, note="x-1"):
        variants = [{"size": "L", "price": 1, "gtin": inner}]
        return {"sku": sku, "price": 1, "ean": ean, "variants": variants, "note": note, "blurb": "Fine pan"}

    items = [
        item("a", "0012345678905", "4006381333931"),
        item("b", 12345678905, "4-006381-333931", "two words"),
        item("c", ["0 12345 67890 5"], "AB 12"),
        item("d", "96385074", 4006381333931),
    ]
    past.add(*(Run(n, [Visit("/", items[n > 1 :])], schema=declared) for n in (1, 2, 3)))
    store, dataset = past.store, past.dataset
    upc, ean = families.family_of("00012345678905"), families.family_of("4006381333931")
    assert families.items_of_family(store, dataset, "ean", upc) == [1, 2, 3]
    assert families.items_of_family(store, dataset, "variants.gtin", ean) == [1, 2, 4]
    assert families.items_of_family(store, dataset, "sku", families.family_of("c")) == [3]
    active = [(families.family_of("96385074"), 4), (upc, 2), (upc, 3)]
    assert families.next_in_families(store, dataset, "ean", "", 9) == active == sorted(active)
    assert families.next_in_families(store, dataset, "ean", active[0][0], 1) == [(upc, 2)]
    assert families.next_in_families(store, dataset, "ean", upc, 9, after_item=2) == [(upc, 3)]
    fields = families.matchable_fields(store, dataset)
    assert (fields["ean"], fields["variants.gtin"], fields["note"], "blurb" in fields) == (
        True,
        True,
        False,
        False,
    )
