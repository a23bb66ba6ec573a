"""What retention remembers between its runs, in `meta`, and the small look-ups that it needs."""

from sqlalchemy import Connection

from scrapy_history.store.database import Database

_LAST_UPKEEP = "retention_at"


def read(tx: Connection, name: str) -> str | None:
    value: str | None = tx.value("SELECT value FROM meta WHERE name = ?", name)
    return value


def write(tx: Connection, name: str, value: str) -> None:
    tx.insert("meta", "name, value", [(name, value)], "(name) DO UPDATE SET value = excluded.value")


def claim_upkeep(db: Database, now: int, every: int) -> bool:
    """True for one job in each interval. One that then fails isn't repeated by every crawl of that day."""
    with db.write() as tx:
        last = read(tx, _LAST_UPKEEP)
        if last is not None and abs(now - int(last)) < every:
            return False
        write(tx, _LAST_UPKEEP, str(now))
    return True


def has_pending_settlements(tx: Connection, dataset: int) -> bool:
    return tx.value("SELECT 1 FROM chores WHERE dataset = ? LIMIT 1", dataset) is not None


def count_open_runs(db: Database) -> int:
    with db.read() as tx:
        return int(tx.value("SELECT COUNT(*) FROM runs WHERE ended_at IS NULL"))
