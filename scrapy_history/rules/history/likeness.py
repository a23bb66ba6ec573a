"""Whether two bodies are alike, and whether an item's values stand in one."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from scrapy_history.rules.history.outlines import Outline, tokens
from scrapy_history.rules.values.codec import plain

# Under this share of shared markup and of words, a body is not a version of another. Tuned on real pages.
_LITTLE = 0.3
# Pages of one template share at least this much markup.
_ONE_TEMPLATE = 0.6
# So many links make a menu, or a list.
MENU = 3
_NEARLY_ALL = 0.8


def _overlap(one: set[str], other: set[str]) -> float:
    return len(one & other) / len(one | other) if one or other else 1.0


def keeps_frame(now: Outline, then: Outline) -> bool:
    """Whether it has the site's menus, which what stands in front of a site lacks."""
    known = len(now.links & then.links)
    return known >= MENU and 2 * known >= min(len(now.links), len(then.links))


def resembles(now: Outline, then: Outline) -> bool:
    """Whether it may be a later state of the same page."""
    if now.form != then.form:
        return False
    known = len(now.shape & then.shape)
    if now.form == "json":
        return not now.shape or 2 * known >= len(then.shape) or 2 * known > len(now.shape)
    return (
        (now.form == "markup" and _overlap(now.shape, then.shape) >= _LITTLE)
        or len(now.words & then.words) >= _LITTLE * len(then.words)
        or keeps_frame(now, then)
    )


def keeps_layout(now: Outline, then: Outline, times: int) -> bool:
    """Of what stands so many `times` in it: whether no tag has gone, and no name has replaced another."""
    new, old = now.parts + now.attributes, then.parts + then.attributes
    lost = {part for part, count in old.items() if count >= times and 2 * new[part] < count}
    gained = any(count >= times and part not in old for part, count in new.items())
    is_tag = now.form == "json" or any(part.endswith(".") for part in lost)
    return not (lost and (gained or is_tag))


def is_cut(now: Outline, then: Outline) -> bool:
    """HTML may leave its last end tags out, so there the page must have lost its last words too."""
    if now.form != then.form or now.is_closed:
        return False
    if now.form == "json":
        return then.is_closed
    if now.form == "other":
        return b"\n" in now.body and (then.is_closed or is_the_start_of(now, then))
    return (then.is_closed or (then.ends_at_a_tag and not now.ends_at_a_tag)) and not now.ends_as(then)


def is_the_start_of(now: Outline, then: Outline) -> bool:
    """And it stops in the middle of a line."""
    return then.body.startswith(now.body) and bool(then.body[len(now.body) :][:1].strip())


def is_of_same_site(now: Outline, other: Outline) -> bool:
    if now.form == other.form == "markup":
        return _overlap(now.shape, other.shape) >= _ONE_TEMPLATE or keeps_frame(now, other)
    return resembles(now, other)


def says_the_same(one: Outline, other: Outline) -> bool:
    return one.body == other.body or (one.shape, one.wording) == (other.shape, other.wording)


def texts_of(values: Iterable[Any]) -> Iterator[str]:
    """The texts and numbers among these values, at any depth, as a page might spell them."""
    for value in map(plain, values):
        if isinstance(value, Mapping | list):
            yield from texts_of(value.values() if isinstance(value, Mapping) else value)
        elif isinstance(value, str):
            yield _without_host(value)
        elif value is not None and not isinstance(value, bool):
            yield str(value).removesuffix(".0")


def _without_host(text: str) -> str:
    """Pages link to their own site by paths."""
    if not text.startswith(("http://", "https://")):
        return text
    try:
        return " ".join(urlsplit(text)[2:])
    except ValueError:
        return text


def appears_in(text: str, page: Outline) -> bool:
    words = tokens(text)
    return bool(words) and len(words & page.tokens) >= _NEARLY_ALL * len(words)


def read_from(values: Iterable[Any], page: Outline) -> list[str]:
    """Leaves out what the spider made up itself, such as a default or a time."""
    return [text for text in texts_of(values) if appears_in(text, page)]
