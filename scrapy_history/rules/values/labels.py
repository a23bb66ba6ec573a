"""What to call an item, and where to see it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from scrapy_history.rules.values.normalisers import as_text

# No value shows that it is a name, so the field's own name must. The first that is filled wins.
LABEL_FIELDS = (
    "title",
    "name",
    "producttitle",
    "productname",
    "itemtitle",
    "itemname",
    "jobtitle",
    "headline",
)
_LINK_FIELDS = ("url", "link", "producturl", "itemurl", "href")
_LONGEST_LABEL = 200
_WEB_ADDRESS = re.compile(r"https?://[^\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]+", re.I)


def label_of(values: Mapping[str, Any]) -> str | None:
    label = _first_filled(values, LABEL_FIELDS)
    return label if label is None or len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"


def link_of(values: Mapping[str, Any], page: str | None) -> str | None:
    """The item's own address, else that of the page that gave it. It is always http or https."""
    own = None
    if text := _first_filled(values, _LINK_FIELDS):
        with suppress(ValueError):
            own = urljoin(page or "", text).replace(" ", "%20")
    return next((url for url in (own, page) if url and _WEB_ADDRESS.fullmatch(url)), None)


def plain_name(field: str) -> str:
    """`product_name`, `productName` and "Product Name" are alike."""
    return field.lower().replace("_", "").replace(" ", "")


def _first_filled(values: Mapping[str, Any], names: Sequence[str]) -> str | None:
    spelled = {plain_name(name): value for name, value in values.items()}
    for name in names:
        value = spelled.get(name)
        members = value if isinstance(value, list) else [value]  # as an ItemLoader leaves it
        if text := next((as_text(each) for each in members if isinstance(each, str) and each.strip()), None):
            return text
    return None
