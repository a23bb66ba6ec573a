"""Keeping an extractor's name through an upgrade that counts more of the project's code."""

from sqlalchemy import Connection


def extractor_name(tx: Connection, version: str) -> str:
    return tx.value("SELECT value FROM meta WHERE name = ?", f"extractor-{version}") or version


def carry_name_over(tx: Connection, spider: str, version: str, as_in_format_1: str) -> None:
    """A spider's first crawl after the upgrade is no deploy if the code that format 1 counted is the same."""
    processes = "FROM legs l JOIN runs r ON r.id = l.run WHERE r.spider = ?"
    known = set(tx.column(f"SELECT DISTINCT l.extractor {processes}", spider))
    # Every crawl of format 2 has `plain_arguments`.
    upgraded = tx.value(f"SELECT 1 {processes} AND r.plain_arguments IS NOT NULL LIMIT 1", spider)
    if as_in_format_1 in known and version not in known and not upgraded:
        tx.insert("meta", "name, value", [(f"extractor-{version}", as_in_format_1)], "DO NOTHING")
