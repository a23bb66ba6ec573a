"""Choosing a key, and giving it up when a later run proves it wrong."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from scrapy_history.rules.guessing.candidates import Key, Table
from scrapy_history.rules.guessing.guess import ADDRESS, WHOLE_RECORD
from scrapy_history.rules.guessing.noise import NEARLY_ALL
from scrapy_history.rules.history.verdicts import ENOUGH

_RIVALS = 12


class Choice(NamedTuple):
    """`fault` is what was wrong with the key before, and `refuted` says that time proved it wrong."""

    key: Key
    fault: str
    refuted: bool = False


def show_key(key: Key) -> str:
    if key.fields == (WHOLE_RECORD,):
        return "the whole record"
    address = "the address" + " with what follows its #" * key.fragment
    return " and ".join(address if name == ADDRESS else repr(name) for name in key.fields)


def first_key(now: Table) -> Choice:
    """For a dataset that has no history yet."""
    return Choice(next(now.candidates(), Key((WHOLE_RECORD,))), _fault(now, Key()))


def _fault(now: Table, key: Key) -> str:
    fit = now.fit(key)
    if fit.clashes:
        return f"{show_key(key)} doesn't tell the items apart"
    if fit.keyless == fit.total and key == Key():
        return "the items have no address"
    return f"some items lack {show_key(key)}" if fit.keyless else "the addresses are routes of a web app"


def better_key(
    key: Key, now: Table, before: Table, earlier: Callable[[], Iterable[Table]], refuted: Collection[Key]
) -> Choice | None:
    """None to keep it. Items that lack the key point to a broken selector, which the verdict deals with."""
    if key.fields == (WHOLE_RECORD,):
        usable = _usable(
            [each for each in islice(now.candidates(), _RIVALS) if each not in refuted], key, earlier
        )
        return next((Choice(rival, "it tells the items of every run apart") for rival in usable), None)
    fit, matched = now.fit(key), len(now.matches(before, key))
    # No selector broke where an imported file has no addresses.
    unaddressed = ADDRESS in key.fields and not any(now.column(ADDRESS))
    if not (fit.is_tolerable or unaddressed) and fit.keyless > fit.clashes:
        if any(table.fit(key).is_tolerable for table in earlier()):
            return None
        return Choice(first_key(now).key, f"no run has {show_key(key)} any more")
    is_counter = not now.counters.isdisjoint(before.counters.intersection(key.fields))
    # A new value of an identifier or a link is a new item, unless that happens to most.
    lenient = (key.is_identifier or now.are_links(key)) and not is_counter
    size = min(fit.total - fit.keyless, before.fit(key).total)
    settled = not is_counter and (2 * matched if lenient else matched) >= size
    fails = fit.clashes or unaddressed
    if not fails and now.sample.extractor != before.sample.extractor:
        return None
    moved = f"the same items came with other values of {show_key(key)}"
    if not fails and settled:
        if matched == size or not now.are_links(key):
            return None
        own = [each for each in islice(now.candidates(), _RIVALS) if _finds_moved(now, before, key, each)]
        usable = _usable([each for each in own if each not in refuted], key, earlier)
        return next((Choice(rival, moved, refuted=True) for rival in usable), None)
    rivals = sorted(dict.fromkeys(islice(now.candidates(), _RIVALS)), key=refuted.__contains__)
    # Random ids that are all new say less than any field whose values came again.
    made_up = not matched and now.are_tokens(key)
    # So does an id of something else, such as a latest episode, beside a field that finds nearly all again.
    foreign = not (matched or key.is_own_identifier or now.are_links(key)) and size >= ENOUGH

    def is_trusted(each: Key) -> bool:
        return made_up or (foreign and len(now.matches(before, each)) >= NEARLY_ALL * size)

    scores = {each: _agreement(now, before, each, is_trusted(each)) for each in (key, *rivals)}
    best = max(scores.values())
    for rival in _usable(rivals, key, earlier):
        if fails:
            if rival == key:
                return None
            if 2 * scores[rival] >= best:
                return Choice(rival, _fault(now, key))
        elif rival in refuted or not scores[rival] == best > scores[key]:
            continue
        elif 2 * scores[key] < best or (not lenient and _finds_renamed(now, before, key, rival)):
            return Choice(rival, moved, refuted=True)
    return None


def _finds_moved(now: Table, before: Table, key: Key, rival: Key) -> bool:
    """Whether it knows all that the address does, and an item that has a new one, as after a new title."""
    if not rival.is_own_identifier or rival.fields[0] in now.counters | before.counters:
        return False
    kept, found = set(now.matches(before, key)), set(now.matches(before, rival))
    others = now.varying - {*key.fields, *rival.fields}
    return kept < found and any(others - now.differing(before, *pair) for pair in found - kept)


def _finds_renamed(now: Table, before: Table, key: Key, rival: Key) -> bool:
    """One item is enough, if it differs only in the key and in fields that changed for most."""
    kept = now.matches(before, key)
    changes = Counter(name for pair in kept for name in now.differing(before, *pair))
    steady = {name for name in now.varying if 2 * changes[name] <= len(kept)} - set(key.fields)
    found = set(now.matches(before, rival)) - set(kept)
    return len(steady) > 1 and any(steady.isdisjoint(now.differing(before, *pair)) for pair in found)


def _usable(rivals: list[Key], own: Key, earlier: Callable[[], Iterable[Table]]) -> Iterator[Key]:
    """History is derived again from the start, so a key must serve every run."""

    def serves(rival: Key, table: Table) -> bool:
        return table.fit(rival).is_tolerable or not table.fit(own).is_tolerable

    return (each for each in rivals if each == own or all(serves(each, table) for table in earlier()))


def _agreement(now: Table, before: Table, key: Key, trusting: bool) -> int:
    """The values that stayed the same within the items that this key finds in both runs.

    Records that agree in under half of their fields may be two items with one value in common.
    """
    names, total = now.varying | before.varying, 0
    for old, new in now.matches(before, key):
        same = sum(name in names for name, _ in before.contents[old] & now.contents[new])
        filled = sum(name in names for name, _ in now.contents[new])
        total += same if 2 * same >= filled or key.is_identifier or trusting else 0
    return total
