"""Comparing two checks of a page. Only what was extracted counts, never the bytes."""

from hashlib import blake2b
from zlib import crc32

from scrapy_history.rules.http.validator_trust import (
    FullFetch,
    ValidatorTrust,
    audit_answer,
    conditional_answer,
    full_answer,
)
from scrapy_history.rules.schedule.known_page import Check

_MASK = 2**62 - 1


def short_hash(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=6).digest())


def item_hash(key: str | None, fingerprint: bytes) -> int:
    return short_hash(fingerprint + (key or "").encode(errors="surrogatepass"))


def lead_hash(url: str) -> int:
    return crc32(url.encode(errors="surrogatepass"))


def extracted_hash(items: int, item_hashes: int, lead_hashes: int) -> int:
    """Both are sums, so order doesn't count. Nor do the links on one item's page ("others bought")."""
    return (item_hashes + (0 if items == 1 else lead_hashes)) & _MASK


def _comparable(before: Check, after: Check) -> bool:
    same_schema = None in (before.schema, after.schema) or before.schema == after.schema
    known = before.extracted is not None and after.extracted is not None
    return known and same_schema and before.extractor == after.extractor


def has_changed(before: Check, after: Check) -> bool | None:
    """None where a change can't be told from a correction."""
    if _comparable(before, after):
        return before.extracted != after.extracted
    same_input = (before.body, before.input) == (after.body, after.input)
    same_output = before.extracted is not None and before.extracted == after.extracted
    return False if same_input or same_output else None


def validator_evidence(
    before: Check, after: Check, now: int, conditional: bool, saved: bool
) -> ValidatorTrust | None:
    """`saved` is whether the answer was a 304."""
    changed = has_changed(before, after)
    found = conditional_answer(now, not_modified=saved, same_record=changed is False) if conditional else None
    if not conditional and changed is not None and before.validator and after.validator:
        found = audit_answer(now)
    if changed and not saved and after.input is not None:
        full = full_answer(now, _full_fetch(before), _full_fetch(after))
        return full if found is None else found + full
    return found


def _full_fetch(check: Check) -> FullFetch:
    return FullFetch(check.validator, None, check.body, check.extracted, check.extractor, check.input)
