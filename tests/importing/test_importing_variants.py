"""Exports whose records have variants."""

import csv
import json

import pytest

from scrapy_history import History

FIELDS = {"sku": "key", "variants.size": "key", "variants.price": "tracked:price"}


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_members_key_needs_no_column_of_its_own(tmp_path, suffix):
    paths = []
    for day, prices in enumerate(({"M": "$20", "XL": "$25"}, {"XL": "$15", "M": "$20"}), 1):
        record = {"sku": "A", "variants": [{"size": size, "price": price} for size, price in prices.items()]}
        paths.append(tmp_path / f"2025-03-0{day}.{suffix}")
        with paths[-1].open("w", newline="") as file:
            if suffix == "csv":
                csv.writer(file).writerows([record, record.values()])
            else:
                print(json.dumps(record), file=file)
    with History.open(tmp_path / "store", create=True) as history:
        history.import_files(paths, fields=FIELDS)
        found = [(change.key, list(change.fields)) for change in history.changes(kind="changed")]
    assert found == [("A", ["variants[XL].price"])]
