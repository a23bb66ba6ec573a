"""Differences between two texts, word by word and line by line, in bounded time."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

# A number is one word, so that 20.00 -> 18.00 doesn't read as a change to half a price.
_WORD = re.compile(r"\d+(?:[.,]\d+)*(?!\w)|\w+|\s+|.", re.DOTALL)
_SENTENCE = re.compile(r"(?:[^.!?,;\n。]++|[.!?,;](?! ))*+(?:[.!?,;] |[\n。]|\Z)")
# SequenceMatcher is cubic at worst: it gets small gaps only, and only so many pairs for one page.
_GAP_PAIRS = 2_500
_PAGE_PAIRS = 30_000
_MAX_DEPTH = 4
_SHORT_TEXT = 1000

# Where two sequences differ: old[a:b] became new[c:d].
Gap = tuple[int, int, int, int]


class Piece(NamedTuple):
    """`kind` is "same", "old", "new", or "gap" for text that is left out."""

    kind: str
    text: str


class Line(NamedTuple):
    number: int
    pieces: list[Piece]


@dataclass(frozen=True)
class Row:
    old: Line | None
    new: Line | None
    changed: bool = False
    skipped: int = 0


class Differ:
    """Serves one page. Once its budget is spent, differences get coarser, and stay true."""

    def __init__(self) -> None:
        self._pairs = _PAGE_PAIRS
        self._word_text = 60_000
        self._sentence_text = 1_000_000

    def words(self, old: str, new: str) -> list[Piece]:
        """Long texts are matched by their sentences first, which leaves few words to compare."""
        head, tail = _shared_ends(old, new)
        before, after = old[head : len(old) - tail], new[head : len(new) - tail]
        size = len(before) + len(after)
        if size <= _SHORT_TEXT or size > self._sentence_text:
            middle = self._by_word(before, after)
        else:
            self._sentence_text -= size
            middle = self._by_sentence(_SENTENCE.findall(before), _SENTENCE.findall(after))
        return _joined([Piece("same", old[:head]), *middle, Piece("same", old[len(old) - tail :])])

    def lines(self, old: str, new: str) -> list[Piece]:
        """Short texts by their lines, so that a list's members come and go whole. Long ones by `words`."""
        if len(old) + len(new) > _SHORT_TEXT:
            return self.words(old, new)
        before, after = ([f"{line}\n" for line in text.split("\n")] for text in (old, new))
        pieces, done = [], 0
        for a, b, c, d in self.gaps(before, after):
            gone, come = "".join(before[a:b]), "".join(after[c:d])
            pieces.append(Piece("same", "".join(before[done:a])))
            pieces += self.words(gone, come) if b - a == d - c else [Piece("old", gone), Piece("new", come)]
            done = b
        *pieces, last = _joined([*pieces, Piece("same", "".join(before[done:]))])
        return _joined([*pieces, Piece(last.kind, last.text.removesuffix("\n"))])

    def gaps(self, old: Sequence[str], new: Sequence[str]) -> list[Gap]:
        return list(self._gaps(old, new, (0, len(old), 0, len(new)), _MAX_DEPTH))

    def row(self, old: Sequence[str], new: Sequence[str], i: int | None, j: int | None) -> Row:
        pieces = self.words("" if i is None else old[i], "" if j is None else new[j])
        left = None if i is None else Line(i + 1, shorten([p for p in pieces if p.kind != "new"]))
        right = None if j is None else Line(j + 1, shorten([p for p in pieces if p.kind != "old"]))
        return Row(left, right, changed=True)

    def _by_sentence(self, old: list[str], new: list[str]) -> Iterator[Piece]:
        done = 0
        for a, b, c, d in self.gaps(old, new):
            yield Piece("same", "".join(old[done:a]))
            yield from self._by_word("".join(old[a:b]), "".join(new[c:d]))
            done = b
        yield Piece("same", "".join(old[done:]))

    def _by_word(self, before: str, after: str) -> Iterator[Piece]:
        size = len(before) + len(after)
        if not (before and after) or size > self._word_text:
            yield from (Piece("old", before), Piece("new", after))
            return
        self._word_text -= size
        old, new = _WORD.findall(before), _WORD.findall(after)
        done = 0
        for a, b, c, d in _across_spaces(self.gaps(old, new), old):
            yield Piece("same", "".join(old[done:a]))
            yield Piece("old", "".join(old[a:b]))
            yield Piece("new", "".join(new[c:d]))
            done = b
        yield Piece("same", "".join(old[done:]))

    def _gaps(self, old: Sequence[str], new: Sequence[str], span: Gap, depth: int) -> Iterator[Gap]:
        a, b, c, d = span
        while a < b and c < d and old[a] == new[c]:
            a, c = a + 1, c + 1
        while a < b and c < d and old[b - 1] == new[d - 1]:
            b, d = b - 1, d - 1
        pairs = (b - a) * (d - c)
        if a == b and c == d:
            return
        if 1 < pairs <= min(_GAP_PAIRS, self._pairs):
            self._pairs -= pairs
            codes = SequenceMatcher(None, old[a:b], new[c:d], autojunk=False).get_opcodes()
            yield from ((a + i, a + j, c + k, c + m) for tag, i, j, k, m in codes if tag != "equal")
        elif pairs > 1 and depth and (anchors := _anchors(old[a:b], new[c:d])):
            i, j = a, c
            for x, y in anchors:
                if a + x > i or c + y > j:
                    yield from self._gaps(old, new, (i, a + x, j, c + y), depth - 1)
                i, j = a + x + 1, c + y + 1
            yield from self._gaps(old, new, (i, b, j, d), depth - 1)
        else:
            yield a, b, c, d


def side_by_side(
    old: Sequence[str], new: Sequence[str], start: int, limit: int, cut: bool = False, context: int = 2
) -> tuple[list[Row], int]:
    """Changed rows `start` to `start + limit` with the lines around them, and how many changed in all.

    Texts that were `cut` short seem to differ at their ends, so a difference there is left out.
    """
    differ = Differ()
    gaps = differ.gaps(old, new)
    if cut and len(gaps) > 1 and (gaps[-1][1], gaps[-1][3]) == (len(old), len(new)):
        a, _, c, _ = gaps.pop()
        old, new = old[:a], new[:c]
    rows: list[Row] = []
    count = done = 0

    def same(first: int, last: int, shift: int) -> Iterator[Row]:
        for i in range(first, last):
            pieces = shorten([Piece("same", old[i])])
            yield Row(Line(i + 1, pieces), Line(i + shift + 1, pieces))

    for index, (a, b, c, d) in enumerate(gaps):
        size = max(b - a, d - c)
        first, last = max(start - count, 0), min(start + limit - count, size)
        count += size
        if first >= last:
            continue
        if first == 0:
            lead = max(a - context, gaps[index - 1][1] if index else 0, done)
            if lead > done and rows:
                rows.append(Row(None, None, skipped=lead - done))
            rows.extend(same(lead, a, c - a))
        pairs = zip_longest(range(a, b)[first:last], range(c, d)[first:last])
        rows.extend(differ.row(old, new, i, j) for i, j in pairs)
        if last == size:
            done = min(b + context, gaps[index + 1][0] if index + 1 < len(gaps) else len(old))
            rows.extend(same(b, done, d - b))
    return rows, count


def shorten(pieces: Sequence[Piece], keep: int = 120, most: int = 3000) -> list[Piece]:
    """Leaves `keep` characters of unchanged text beside each change, and about `most` in all."""
    short: list[Piece] = []
    for index, (kind, text) in enumerate(pieces):
        if most <= 0:
            return [*short, left_out(sum(len(piece.text) for piece in pieces[index:]))]
        room = keep if kind == "same" else max(keep, most // 4)
        if len(text) > 2 * room + 40:
            head, tail = text[:room], text[-room:]
            head, tail = head[: head.rfind(" ", -20) + 1] or head, tail[max(tail.find(" ", 0, 20), 0) :]
            short += [Piece(kind, head), left_out(len(text) - len(head) - len(tail)), Piece(kind, tail)]
        else:
            short.append(Piece(kind, text))
        most -= min(len(text), 2 * room)
    return short


def left_out(size: int) -> Piece:
    return Piece("gap", f"⋯ {size:,} characters")


def _shared_ends(old: str, new: str) -> tuple[int, int]:
    head = _shared_words(old, new)
    return head, _shared_words(old[head:][::-1], new[head:][::-1])


def _shared_words(old: str, new: str) -> int:
    """Ends after white space, so that no word is cut."""
    low = shared_length(old, new)
    space = max(old.rfind(" ", 0, low), old.rfind("\n", 0, low)) + 1
    return max(space, low - 200)


def shared_length(old: str, new: str) -> int:
    low, high = 0, min(len(old), len(new))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if old[low:middle] == new[low:middle] else (low, middle - 1)
    return low


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The longest rising chain of members that each side has exactly once (patience sorting)."""
    in_old, in_new = Counter(old), Counter(new)
    places = {text: j for j, text in enumerate(new) if in_new[text] == 1}
    pairs = [(i, places[text]) for i, text in enumerate(old) if text in places and in_old[text] == 1]
    tops: list[int] = []
    ends: list[int] = []
    links: list[int] = []
    for index, (_, j) in enumerate(pairs):
        pile = bisect_left(tops, j)
        links.append(ends[pile - 1] if pile else -1)
        tops[pile : pile + 1], ends[pile : pile + 1] = [j], [index]
    chain, index = [], ends[-1] if ends else -1
    while index >= 0:
        chain.append(pairs[index])
        index = links[index]
    return chain[::-1]


def _across_spaces(gaps: list[Gap], old: list[str]) -> list[Gap]:
    """A rewritten phrase reads better as one change than as one for each word."""
    merged: list[Gap] = []
    for a, b, c, d in gaps:
        if merged and a - merged[-1][1] == 1 and old[a - 1].isspace():
            a, _, c, _ = merged.pop()
        merged.append((a, b, c, d))
    return merged


def _joined(pieces: list[Piece]) -> list[Piece]:
    joined: list[Piece] = []
    for kind, text in pieces:
        if joined and joined[-1].kind == kind:
            joined[-1] = Piece(kind, joined[-1].text + text)
        elif text:
            joined.append(Piece(kind, text))
    return joined


def excerpts(old: str, new: str, longest: int) -> tuple[str, str]:
    """Each text in at most `longest` characters: whole if both fit, else the words that differ in context."""
    if max(len(old), len(new)) <= longest:
        return old, new
    pieces = Differ().words(old, new) if old and new else [Piece("old", old), Piece("new", new)]
    context, last = longest // 6, len(pieces) - 1
    pieces = [
        Piece(kind, _ends(text, context * (index > 0), context * (index < last)) if kind == "same" else text)
        for index, (kind, text) in enumerate(pieces)
    ]
    before, after = ("".join(text for kind, text in pieces if kind != other) for other in ("new", "old"))
    # Within one very long word, the difference may lie past the cut.
    if (shared := shared_length(before, after)) > longest - context - 1 and before != after:
        before, after = (f"…{text[shared - context :]}" for text in (before, after))
    return _cut(before, longest), _cut(after, longest)


def _ends(text: str, head: int, tail: int) -> str:
    """Its first and last characters, in whole words if there are any."""
    if len(text) <= head + tail + 1:
        return text
    first, last = text[:head], text[len(text) - tail :]
    return f"{first[: first.rfind(' ') + 1].rstrip() or first}…{last.partition(' ')[2] or last}"


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"
