"""What the answer to a probe says about the missing items that its page last held."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from scrapy_history.rules.history import likeness
from scrapy_history.rules.history.absences import GONE, MOVED_FOR_GOOD
from scrapy_history.rules.history.challenges import is_empty_list
from scrapy_history.rules.history.doubts import Values
from scrapy_history.rules.history.likeness import appears_in, read_from
from scrapy_history.rules.history.outlines import Outline, masked
from scrapy_history.rules.terms import Whereabouts


class Reply(NamedTuple):
    """`to_crawled` says that it was redirected to a page which gave this run items or links."""

    status: int | None
    page: Outline
    redirected: bool = False
    to_crawled: bool = False


class Sought(NamedTuple):
    """A missing item, with the body that it was last seen in if that is still kept."""

    key: Sequence[object]
    values: Values
    page: Outline | None
    listed: bool


def shows(reply: Reply, sought: Sought) -> bool:
    """No callback sees a probe, so this goes by the values that the spider once took from the page."""
    if reply.status != 200 or reply.to_crawled or sought.page is None:
        return False
    new, old = reply.page, sought.page
    key, read = read_from(sought.key, old), read_from(sought.values.values(), old)
    if not all(appears_in(text, new) for text in key):
        return False
    kept = sum(appears_in(text, new) for text in read)
    if 2 * kept > len(read):
        return True
    if sought.listed:
        return bool(key) and likeness.resembles(new, old)
    similar = sum(appears_in(text, new) or masked(text) in new.masked_text for text in read)
    return new.heading == old.heading and likeness.resembles(new, old) and 2 * similar >= len(read)


def whereabouts(reply: Reply, sought: Sought, list_ends: Collection[int]) -> Whereabouts:
    """Of an item that no probe shows. `list_ends` are the statuses with which this run's lists ended."""
    status, new, old = reply.status, reply.page, sought.page
    if status in GONE or status in MOVED_FOR_GOOD or reply.to_crawled:
        return Whereabouts.GONE
    if status != 200:
        return Whereabouts.GONE if sought.listed and status in list_ends else Whereabouts.UNANSWERED
    if old is None:
        return Whereabouts.UNANSWERED
    is_broken = not new.body.strip() or likeness.is_cut(new, old)
    if is_broken or new.barriers - old.barriers or not likeness.resembles(new, old):
        return Whereabouts.UNANSWERED
    return Whereabouts.GONE if reply.redirected or is_empty_list(new.body) else Whereabouts.NOT_SHOWN


def is_as_full(new: Outline, old: Outline, items: int) -> bool:
    return all(2 * new.parts[part] >= count for part, count in old.parts.items() if count >= items)


def holds_other_items(new: Outline, old: Outline, items: int, crawled: Sequence[Outline]) -> bool:
    """Whether a list's page that had so many `items` is now filled with what no `crawled` page had.

    A page past a list's end is bare, or repeats its first or its last page.
    """
    seen = set().union(*(page.tokens for page in crawled))
    return 2 * len(new.tokens - seen) >= max(items, len(old.tokens - seen))


def repeats(page: Outline, other: Outline, items: int) -> bool:
    """Whether they have the same so many `items`, though each may name its own number or the time."""
    return 2 * len(page.tokens - other.tokens) < items


def points_on(page: Outline, ends: Sequence[Outline]) -> bool:
    """Whether it has a part, such as a cursor or a button, that none of the list's last pages had."""

    def parts(each: Outline) -> set[str]:
        return {remark.partition(" ")[0] for remark in each.remarks} if each.form == "json" else each.shape

    return not ends or bool(parts(page).difference(*map(parts, ends)))
