"""Is this the page at all? An answer is compared with its page's last good one and its host's others."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from scrapy_history.rules.history import likeness
from scrapy_history.rules.history.absences import SEVERAL
from scrapy_history.rules.history.challenges import email_fields, is_empty_list
from scrapy_history.rules.history.drops import is_much
from scrapy_history.rules.history.likeness import MENU, appears_in, keeps_frame, read_from
from scrapy_history.rules.history.outlines import Outline, masked, tokens
from scrapy_history.rules.history.verdicts import ENOUGH
from scrapy_history.rules.terms import Doubt
from scrapy_history.rules.times import DAY

# The doubts that end by themselves, with the runs and the time that this takes. Repetition lifts no other,
# and none soon that may be a wall: a real captcha has stood for a month.
_EXPIRY = {
    Doubt.HOLLOW: (2, 0),
    **dict.fromkeys((Doubt.TWIN, Doubt.ODD, Doubt.EMPTIED), (3, 3 * DAY)),
    Doubt.LONE: (3, 45 * DAY),
}
BY_THEIR_NUMBER = (Doubt.HOLLOW, Doubt.TWIN, Doubt.EMPTIED, Doubt.STRANGE)

Values = Mapping[str, Any]


@dataclass
class ScrapedPage:
    """One answer of a page, and what the spider made of it.

    `records` are one dataset's, by item, and `tracked` has their filled tracked fields. `items` counts those
    of all datasets.
    """

    load: Callable[[], Outline]
    records: Mapping[int, Values]
    tracked: Mapping[int, Values]
    items: int
    followed_links: int
    extractor: str
    moved_for_good: bool = False

    @cached_property
    def outline(self) -> Outline:
        return self.load()

    @property
    def gave(self) -> bool:
        return bool(self.items or self.followed_links)

    @cached_property
    def fields(self) -> set[str]:
        return {name for values in self.tracked.values() for name in values}

    @property
    def filled(self) -> int:
        return sum(map(len, self.tracked.values()))

    @cached_property
    def read(self) -> list[str]:
        return read_from(self.records.values(), self.outline)


class Streak(NamedTuple):
    """A page's doubt, and for how long it has had it."""

    doubt: Doubt
    since: int
    runs: int


def extend_streak(doubt: Doubt, at: int, before: Streak | None) -> Streak:
    if before is None or (doubt in _EXPIRY) != (before.doubt in _EXPIRY):
        return Streak(doubt, at, 1)
    # The last of several twins is no more credible than it was among them.
    return Streak(before.doubt if doubt is Doubt.HOLLOW else doubt, before.since, before.runs + 1)


def has_expired(streak: Streak, now: int) -> bool:
    if streak.doubt not in _EXPIRY:
        return False
    runs, wait = _EXPIRY[streak.doubt]
    return streak.runs >= runs and now - streak.since >= wait


class DoubtedGroup(NamedTuple):
    """So many pages of one host with like doubts, among all the run's. `host_works`: another gave items."""

    size: int
    pages: int
    host_works: bool

    def weigh(self, doubt: Doubt, gave: bool) -> Doubt:
        """Products are given up one by one. What befalls all of a host's pages at once is a wall."""
        if doubt is Doubt.STRANGE:
            return Doubt.LONE if self.host_works and not (gave or is_much(self.size, self.pages)) else doubt
        if self.size >= ENOUGH and not self.host_works:
            return Doubt.STRANGE
        return Doubt.TWIN if doubt is Doubt.HOLLOW and self.size >= SEVERAL else doubt


def has_lost(now: ScrapedPage, then: ScrapedPage) -> bool:
    return now.items < then.items or now.followed_links < then.followed_links or not then.fields <= now.fields


def only_numbers_moved(now: ScrapedPage, then: ScrapedPage) -> bool:
    """The usual change, which no stand-in for a page gives. A zero may be a default, so it doesn't pass."""
    if has_lost(now, then) or not now.tracked or now.tracked.keys() != then.tracked.keys():
        return False
    return all(
        masked(str(new)) == masked(str(old)) and any(digit in str(new) for digit in "123456789")
        for item, values in then.tracked.items()
        for name in {*values, *now.tracked[item]}
        if (old := values.get(name)) != (new := now.tracked[item].get(name))
    )


def doubt_of(now: ScrapedPage, then: ScrapedPage, others: Sequence[Outline] = ()) -> Doubt | None:
    """`then` is the page's last good answer. `others` are believed pages of its host, from this run."""
    new, old = now.outline, then.outline
    if not new.body.strip():
        return Doubt.CUT if old.body.strip() else None
    if likeness.is_cut(new, old):
        return Doubt.ODD if _may_only_end_differently(now, then) else Doubt.CUT
    if only_numbers_moved(now, then):
        return None
    walled, mostly_there = _is_walled(new, old), len(now.records) >= SEVERAL and 2 * now.items >= then.items
    if new.form == "json" and walled and (has_lost(now, then) or now.filled < then.filled):
        return Doubt.ODD if mostly_there else Doubt.WALL
    if mostly_there:
        return None
    if not (likeness.resembles(new, old) or any(likeness.is_of_same_site(new, each) for each in others)):
        return _doubt_of_unlike_page(now, then, walled)
    doubt = _in_its_envelope(now, then) if new.form == "json" else _in_its_frame(now, then, walled, others)
    return doubt or _barren(now, then)


def _may_only_end_differently(now: ScrapedPage, then: ScrapedPage) -> bool:
    """As after a redesign that leaves out the end tags, or a file's last newline."""
    if now.outline.form == "other":
        return not likeness.is_the_start_of(now.outline, then.outline)
    return now.outline.ends_at_a_tag and not has_lost(now, then)


def _is_walled(new: Outline, old: Outline) -> bool:
    """A widget that comes with a field for an e-mail address guards a form, such as "notify me"."""
    gained = new.barriers - old.barriers
    has_form = email_fields(new.body) > email_fields(old.body) and not any(b"password" in n for n in gained)
    return bool(gained) and not has_form


def is_gate(new: Outline, old: Outline) -> bool:
    """Whether it is a login or a captcha, and no home page or catalogue that has one in a corner."""
    return _is_walled(new, old) and len(new.links - old.links) < MENU


def _in_its_envelope(now: ScrapedPage, then: ScrapedPage) -> Doubt | None:
    new, old = now.outline, then.outline
    if now.records and then.read and not now.read and not old.shape <= new.shape:
        return Doubt.STRANGE  # what the spider gave are its defaults
    if then.gave and not now.gave and new.remarks - old.remarks:
        return Doubt.ODD
    if _is_emptied(now, then):
        return Doubt.EMPTIED
    is_blank = not (now.gave or is_empty_list(new.body)) and _is_hollow(now, then)
    return Doubt.HOLLOW if is_blank else None


def _in_its_frame(
    now: ScrapedPage, then: ScrapedPage, walled: bool, others: Sequence[Outline]
) -> Doubt | None:
    new, old = now.outline, then.outline
    hollow, emptied = _is_hollow(now, then), _is_emptied(now, then)
    if walled and (hollow or emptied or (len(then.records) == 1 and has_lost(now, then))):
        return Doubt.WALL
    if not (hollow or emptied):
        return None
    if len(old.links) >= MENU and not any(keeps_frame(new, each) for each in (old, *others)):
        return Doubt.STRANGE
    if emptied:
        return Doubt.EMPTIED
    # A catalogue, or suggestions in place of a product.
    return None if now.moved_for_good or len(new.links - old.links) >= MENU else Doubt.HOLLOW


def _is_emptied(now: ScrapedPage, then: ScrapedPage) -> bool:
    """Whether a listing gives nothing because nothing is listed, and not because a selector has broken."""
    new, old = now.outline, then.outline
    if now.gave or len(new.links - old.links) >= MENU:
        return False
    if then.items >= SEVERAL:
        return 2 * sum(appears_in(text, new) for text in then.read) < len(then.read)
    if then.items or not then.followed_links:
        return False
    return (
        is_empty_list(new.body)
        if new.form == "json"
        else 2 * len(old.links - new.links) > then.followed_links
    )


def _barren(now: ScrapedPage, then: ScrapedPage) -> Doubt | None:
    """A listing that keeps its content gives nothing if its sale has ended, or if a selector has broken."""
    new, old = now.outline, then.outline
    if now.gave or (then.items or then.followed_links) < SEVERAL:
        return None
    if not then.items:
        return Doubt.BARREN if 2 * len(old.links - new.links) <= then.followed_links else None
    if 2 * sum(appears_in(text, new) for text in then.read) < len(then.read):
        return None
    is_readable = now.extractor == then.extractor and likeness.keeps_layout(new, old, SEVERAL)
    return Doubt.EMPTIED if is_readable else Doubt.BARREN


def doubt_of_new_page(now: ScrapedPage, parent: ScrapedPage | None, peer: ScrapedPage | None) -> Doubt | None:
    """For a page that has given nothing so far. `peer` is one of its host that gave items."""
    new, others = now.outline, [each for each in (parent, peer) if each is not None]
    alike = [each.outline for each in others if each.outline.form == new.form]
    if not others or (new.form == "other" and new.body.strip()):
        return None
    if alike and all(likeness.is_cut(new, each) for each in alike):
        return Doubt.ODD
    if new.form == "json" and alike and new.barriers.difference(*(each.barriers for each in alike)):
        return Doubt.ODD if now.gave else Doubt.WALL
    if now.followed_links >= MENU or (now.gave and (peer is None or peer.fields <= now.fields)):
        return None
    if new.barriers.difference(*(each.outline.barriers for each in others)):
        return Doubt.WALL
    return None if any(likeness.is_of_same_site(new, each) for each in alike) else Doubt.ODD


def _doubt_of_unlike_page(now: ScrapedPage, then: ScrapedPage, walled: bool) -> Doubt | None:
    """A redesign gives what the page gave. A wall gives nothing, defaults, or its own words."""
    if _has_grown(now, then):
        return None
    lost = not then.fields <= now.fields
    if walled and (has_lost(now, then) or now.outline.form == "json"):
        return Doubt.WALL
    if not lost and now.outline.holders(now.read) & then.outline.holders(then.read):
        return None  # the spider reads its values in the places that the site made for them
    if now.items and then.records and _share_read_again(now, then) >= 0.5:
        if not lost:
            return None
        return Doubt.ODD if len(now.outline.links) >= min(MENU, len(then.outline.links)) else Doubt.STRANGE
    if (
        not then.records
        and then.gave
        and now.items + now.followed_links >= min(MENU, then.items + then.followed_links)
    ):
        return None
    if now.outline.form == then.outline.form == "other" and not has_lost(now, then):
        return None
    if walled:
        return Doubt.WALL
    return Doubt.ODD if now.moved_for_good or not then.gave else Doubt.STRANGE


def _has_grown(now: ScrapedPage, then: ScrapedPage) -> bool:
    """Then it is the old answer that was no page, as on a first visit that met a wall."""
    new, old = now.outline, then.outline
    richer = len(new.words) > 2 * len(old.words) and len(new.links) >= 2 * len(old.links) + MENU
    return now.gave and not has_lost(now, then) and (richer or now.fields > then.fields)


def _share_read_again(now: ScrapedPage, then: ScrapedPage) -> float:
    """Of the words that the spider took from the old body, the share that it takes from the new one."""
    old, new = ({masked(word) for text in look.read for word in tokens(text)} for look in (then, now))
    if old:
        return len(old & new) / len(old)
    # Its values are spelled in ways of the spider's own, so only their staying the same can tell.
    return float(now.tracked == then.tracked)


def _is_hollow(now: ScrapedPage, then: ScrapedPage) -> bool:
    """Whether the page's own content has gone, and left at most the site's frame."""
    new, old = now.outline, then.outline
    if not then.gave or len(now.records) >= SEVERAL or now.fields > then.fields or old.shape <= new.shape:
        return False
    only_text_changed = all(part.endswith(".") for part in old.shape - new.shape)
    if now.read and then.fields <= now.fields and (len(then.records) > 1 or only_text_changed):
        return False  # a list that has got short, or a text that was rewritten
    kept = list(_kept(now, then))
    return 2 * sum(kept) < len(kept)


def _kept(now: ScrapedPage, then: ScrapedPage) -> Iterator[bool]:
    yield from (appears_in(text, now.outline) for text in then.read)
    if then.outline.heading:
        yield masked(now.outline.heading) == masked(then.outline.heading)


def may_be_a_twin(now: ScrapedPage, then: ScrapedPage) -> bool:
    return len(now.records) < SEVERAL and has_lost(now, then) and now.outline.form == "markup"


def are_twins(one: tuple[Outline, Outline], other: tuple[Outline, Outline]) -> bool:
    """For two pages with one wording, each as (now, then): whether what told them apart has gone."""
    (now, then), (other_now, other_then) = one, other
    own = then.words - other_then.words
    return then.words != other_then.words and own.isdisjoint(now.words - other_now.words)
