"""The words by which a text is found. They are made here alone, so that both databases find the same.

A word holds letters and digits, and dots between digits. So none can be taken for a database's query syntax.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from typing import NamedTuple
from urllib.parse import unquote

from scrapy_history.rules.values.matching import read_gtin

# Of one item. PostgreSQL takes a megabyte of words.
MOST_TEXT = 50_000
_LONGEST_WORD = 40
# A word in which letters and digits take more turns than this is a hash, whose parts nobody knows.
_MOST_PARTS = 4

# Latin, Greek and Cyrillic accents, the vowel points of Hebrew and Arabic, and selectors of a letter's shape.
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0670\ufe00-\ufe0f]")
_JOINED_LETTERS = {"æ": "ae", "œ": "oe", "ð": "d", "þ": "th"}
_MARKED_LATIN = re.compile(r"LATIN SMALL LETTER (?:DOTLESS (\w)$|(\w) WITH )")
# Thai, Lao, Burmese, Khmer, kana, Chinese characters and Hangul: scripts that put no space after each word.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff]+)"
)
_LOOSE_DOT = re.compile(r"\.(?:(?![0-9])|(?<![0-9]\.))")
_HAS_NO_PARTS = re.compile(r"[1-9][0-9]*(?:\.[0-9]{1,2})?")
_PARTS = re.compile(r"[0-9.]+|[^0-9.]+")
_IN_THOUSANDS = re.compile(r"([0-9]{1,3}(?:\.[0-9]{3})+)(\.[0-9]{1,2})?")


class Term(NamedTuple):
    """A word that is searched for. Unless it `is_whole`, it may be a word's beginning."""

    word: str
    is_whole: bool


class _Folded(dict[int, str]):
    """What each character becomes."""

    def __missing__(self, number: int) -> str:
        plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(number)).casefold())
        self[number] = "".join(map(_fold_character, unicodedata.normalize("NFC", _unmarked(plain))))
        return self[number]


def _unmarked(text: str) -> str:
    return "".join(c for c in text if not (_OPTIONAL_MARKS.match(c) and unicodedata.category(c) == "Mn"))


def _fold_character(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Nd":
        return str(unicodedata.digit(character))
    if category[0] in "LMN":
        marked = _MARKED_LATIN.match(unicodedata.name(character, ""))
        return (marked[1] or marked[2]).lower() if marked else _JOINED_LETTERS.get(character, character)
    if category == "Cf" and character != "\N{ZERO WIDTH SPACE}":
        return ""  # like a soft hyphen
    return "." if character in ".," else " "


_FOLDED = _Folded()
_ASCII = bytes(ord(_FOLDED[number]) if number < 128 else number for number in range(256))
_BEYOND_ASCII = re.compile("[^\x00-\x7f]+")


def fold(text: str) -> str:
    return folded_bytes(text).decode()


def folded_bytes(text: str) -> bytes:
    """Without case and accents, and with a space for each sign. A comma becomes a dot, and dots stay."""
    if "%" in text and "://" in text:
        text = unquote(text)
    if not text.isascii():
        text = _BEYOND_ASCII.sub(_fold_beyond_ascii, text)
    return text.encode().translate(_ASCII)


def _fold_beyond_ascii(found: re.Match[str]) -> str:
    # Or "Kettle™" would be one word.
    return unicodedata.normalize("NFKC", found[0].replace("™", " ")).translate(_FOLDED)


def words_of(text: str) -> set[str]:
    folded = _LOOSE_DOT.sub(" ", fold(text[:MOST_TEXT])[:MOST_TEXT])
    pairs = set()
    if not folded.isascii():
        pieces = _UNSPACED.split(folded)
        folded = " ".join(pieces[::2])
        pairs = {run[at : at + 2] for run in pieces[1::2] for at in range(len(run))}
    words = set(folded.split())
    if words and len(max(words, key=len)) > _LONGEST_WORD:
        words = {word[:_LONGEST_WORD] for word in words}
    for word in list(filterfalse(_HAS_NO_PARTS.fullmatch, filterfalse(str.isalpha, words))):
        words.update(_inner_words(word))
    return words | pairs if pairs else words


def _inner_words(word: str) -> Iterator[str]:
    """How else a code or a number may be asked for: "wh1000xm5" as "1000xm5", and "1.299.00" as "1299"."""
    parts = _PARTS.findall(word)
    if len(parts) > _MOST_PARTS:
        return
    for at, part in enumerate(parts):
        if at:
            yield "".join(parts[at:])
        if "." not in part:
            if part[0] == "0" and len(part) > 2 and (number := part.lstrip("0")):
                yield number
        elif grouped := _IN_THOUSANDS.fullmatch(part):
            yield grouped[1].replace(".", "") + (grouped[2] or "")
        elif part.count(".") > 1:
            yield from part.split(".")


def terms_of(query: str) -> list[Term]:
    """Longest first. In unspaced scripts each two neighbouring characters are a word."""
    terms: set[Term] = set()
    for at, piece in enumerate(_UNSPACED.split(_LOOSE_DOT.sub(" ", fold(query)))):
        if at % 2 and len(piece) > 1:
            terms.update(Term(piece[start : start + 2], True) for start in range(len(piece) - 1))
        else:
            terms.update(Term(_unpadded(word)[:_LONGEST_WORD], False) for word in piece.split())
    return sorted(terms, key=lambda term: (-len(term.word), term))


def _unpadded(word: str) -> str:
    """Shops put different numbers of zeros before one barcode."""
    return word.lstrip("0") if word[0] == "0" and word.isdigit() and read_gtin(word) else word


def has_terms(words: Iterable[str], terms: Iterable[Term]) -> bool:
    """What the index would answer."""
    text = f" {' '.join(words)} "
    return all(f" {term.word}{' ' * term.is_whole}" in text for term in terms)
