"""Is this the page at all? An answer is compared with its page's last good one and its host's others."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from scrapy_history.rules import likeness
from scrapy_history.rules.absences import SEVERAL
from scrapy_history.rules.likeness import MENU, keeps_frame, read_from, stands_in, texts_of
from scrapy_history.rules.outlines import Outline, masked, tokens
from scrapy_history.rules.terms import Doubt
from scrapy_history.rules.times import DAY

# The doubts that end by themselves, with the runs and the time that this takes. Repetition lifts no other:
# a real captcha has stood for a month.
_EXPIRY = {Doubt.HOLLOW: (2, 0), Doubt.TWIN: (3, 3 * DAY), Doubt.ODD: (3, 3 * DAY)}

Values = Mapping[str, Any]


@dataclass
class Look:
    """One answer of a page, and what the spider made of it.

    `records` are one dataset's, by item, and `tracked` has their filled tracked fields. `items` counts those
    of all datasets.
    """

    load: Callable[[], Outline]
    records: Mapping[int, Values]
    tracked: Mapping[int, Values]
    items: int
    leads: int
    moved_for_good: bool = False

    @cached_property
    def outline(self) -> Outline:
        return self.load()

    @property
    def gave(self) -> bool:
        return bool(self.items or self.leads)

    @cached_property
    def fields(self) -> set[str]:
        return {name for values in self.tracked.values() for name in values}

    @cached_property
    def read(self) -> list[str]:
        return read_from(self.records.values(), self.outline)


class Streak(NamedTuple):
    """A page's doubt, and for how long it has had it."""

    doubt: Doubt
    since: int
    runs: int


def carry_on(doubt: Doubt, at: int, before: Streak | None) -> Streak:
    if before is None or (doubt in _EXPIRY) != (before.doubt in _EXPIRY):
        return Streak(doubt, at, 1)
    # The last of several twins is no more credible than it was among them.
    return Streak(before.doubt if doubt is Doubt.HOLLOW else doubt, before.since, before.runs + 1)


def has_expired(streak: Streak, now: int) -> bool:
    if streak.doubt not in _EXPIRY:
        return False
    runs, wait = _EXPIRY[streak.doubt]
    return streak.runs >= runs and now - streak.since >= wait


def has_lost(now: Look, then: Look) -> bool:
    return now.items < then.items or now.leads < then.leads or not then.fields <= now.fields


def only_numbers_moved(now: Look, then: Look) -> bool:
    """The usual change, which no stand-in for a page gives. A zero may be a default, so it doesn't pass."""
    if has_lost(now, then) or not now.tracked or now.tracked.keys() != then.tracked.keys():
        return False
    return all(
        masked(str(new)) == masked(str(old)) and any(digit in str(new) for digit in "123456789")
        for item, values in then.tracked.items()
        for name in {*values, *now.tracked[item]}
        if (old := values.get(name)) != (new := now.tracked[item].get(name))
    )


def doubt_of(now: Look, then: Look, others: Sequence[Outline] = ()) -> Doubt | None:
    """`then` is the page's last good answer. `others` are believed pages of its host, from this run."""
    new, old = now.outline, then.outline
    if not new.body.strip():
        return Doubt.CUT if old.body.strip() else None
    if likeness.is_cut(new, old):
        # With nothing missing, it may be a redesign that leaves the end tags out.
        return Doubt.ODD if new.ends_at_a_tag and not has_lost(now, then) else Doubt.CUT
    if only_numbers_moved(now, then):
        return None
    walled = bool(new.barriers - old.barriers)
    if new.form == "json" and walled and has_lost(now, then):
        return Doubt.WALL
    if len(now.records) >= SEVERAL and 2 * now.items >= then.items:
        return None
    if not (likeness.resembles(new, old) or any(likeness.is_of_same_site(new, each) for each in others)):
        return _stranger(now, then, walled)
    if new.form == "json":
        return Doubt.ODD if then.gave and not now.gave and new.remarks - old.remarks else None
    if not _is_hollow(now, then):
        return None
    if walled:
        return Doubt.WALL
    if len(old.links) >= MENU and not any(keeps_frame(new, each) for each in (old, *others)):
        return Doubt.STRANGE
    # A catalogue, or suggestions in place of a product.
    return None if now.moved_for_good or len(new.links - old.links) >= MENU else Doubt.HOLLOW


def doubt_of_newcomer(now: Look, parent: Look | None, peer: Look | None) -> Doubt | None:
    """For a page that has given nothing so far. `peer` is one of its host that gave items."""
    new, others = now.outline, [each for each in (parent, peer) if each is not None]
    alike = [each.outline for each in others if each.outline.form == new.form]
    if not others or (new.form == "other" and new.body.strip()):
        return None
    if alike and all(likeness.is_cut(new, each) for each in alike):
        return Doubt.ODD
    if now.leads >= MENU or (now.gave and (peer is None or peer.fields <= now.fields)):
        return None
    if new.barriers.difference(*(each.outline.barriers for each in others)):
        return Doubt.WALL
    return None if any(likeness.is_of_same_site(new, each) for each in alike) else Doubt.ODD


def _stranger(now: Look, then: Look, walled: bool) -> Doubt | None:
    """A redesign gives what the page gave. A wall gives nothing, defaults, or its own words."""
    if _has_grown(now, then):
        return None
    lost = not then.fields <= now.fields
    if now.items and then.records and _share_read_again(now, then) >= 0.5:
        return Doubt.ODD if lost else None
    if not then.records and then.gave and now.items + now.leads >= min(MENU, then.items + then.leads):
        return None
    if now.outline.form == then.outline.form == "other" and not has_lost(now, then):
        return None
    if walled:
        return Doubt.WALL
    return Doubt.ODD if now.moved_for_good or not then.gave else Doubt.STRANGE


def _has_grown(now: Look, then: Look) -> bool:
    """Then it is the old answer that was no page, as on a first visit that met a wall."""
    new, old = now.outline, then.outline
    richer = len(new.words) > 2 * len(old.words) and len(new.links) >= 2 * len(old.links) + MENU
    return now.gave and not has_lost(now, then) and (richer or now.fields > then.fields)


def _share_read_again(now: Look, then: Look) -> float:
    """Of the words that the spider took from the old body, the share that it takes from the new one."""
    old, new = ({masked(word) for text in look.read for word in tokens(text)} for look in (then, now))
    if old:
        return len(old & new) / len(old)
    # Its values are spelled in ways of the spider's own, so only their staying the same can tell.
    return float(set(texts_of(now.records.values())) == set(texts_of(then.records.values())))


def _is_hollow(now: Look, then: Look) -> bool:
    """Whether the page's own content has gone, and left at most the site's frame."""
    new, old = now.outline, then.outline
    if not then.gave or len(now.records) >= SEVERAL or now.fields > then.fields or old.shape <= new.shape:
        return False
    if len(then.records) > 1 and now.read and then.fields <= now.fields:
        return False  # a list that has got short
    kept = list(_kept(now, then))
    return 2 * sum(kept) < len(kept)


def _kept(now: Look, then: Look) -> Iterator[bool]:
    yield from (stands_in(text, now.outline) for text in then.read)
    if then.outline.heading:
        yield masked(now.outline.heading) == masked(then.outline.heading)


def may_be_a_twin(now: Look, then: Look) -> bool:
    return len(now.records) < SEVERAL and has_lost(now, then) and now.outline.form == "markup"


def are_twins(one: tuple[Outline, Outline], other: tuple[Outline, Outline]) -> bool:
    """For two pages with one wording, each as (now, then): whether what told them apart has gone."""
    (now, then), (other_now, other_then) = one, other
    own = then.words - other_then.words
    return then.words != other_then.words and own.isdisjoint(now.words - other_now.words)
