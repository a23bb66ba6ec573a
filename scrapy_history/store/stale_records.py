"""Records whose prices and dates were stored by another reader than today's."""

from scrapy_history.store.datasets import StoredSchema, load_schemas
from scrapy_history.store.queries.paging import pages_of
from scrapy_history.store.records import SELECT_RECORDS, Record, read_again
from scrapy_history.store.store import Store


def refresh_records(store: Store, dataset: int) -> None:
    """Their keys and scraped values stay, so it may stop anywhere."""
    with store.db.read() as tx:
        stored = {
            number: StoredSchema(number, dataset, schema)
            for number, schema in load_schemas(tx, dataset).items()
            if schema.reread_fields
        }
    if not stored:
        return
    for page in pages_of(
        store, f"{SELECT_RECORDS} WHERE schema IN ({', '.join(map(str, stored))})", {"id": 0}
    ):
        read_again(store.db, stored, list(map(Record._make, page)))
