"""What holds a value in a page: an element, an attribute or a JSON member, and what the page calls it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from scrapy_history.rules.locating.blocks import Block
from scrapy_history.rules.locating.page_text import Span

_REACH = 400
_WRAPPERS = 4
_MEMBER = re.compile(r"""([\w$@-]+)["']?\s*:\s*(?:\[\s*)?["']?$""")
_IN_ATTRIBUTE = re.compile(r"""\s([\w:-]+)=(?:"([^"]*)|'([^']*)|([^\s"']*))$""")
_ATTRIBUTES = re.compile(
    r"""\s(class|id|itemprop|property|name|data-[\w-]+)=(?:"([^"]*)|'([^']*)|([^\s>]*))"""
)
_TAG = re.compile(r"<[^<>]*>?")
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_REST_OF_DATA = re.compile(r"""[^"',}\]<>]*""")
# By the HTML standard, these leave a line of text unbroken, and those say that their text doesn't hold.
_IN_LINE = re.compile(
    r"</?(?:span|b|strong|i|em|u|ins|mark|small|big|sup|sub|bdi|font|abbr|data|time|label)\b[^<>]*>|<!--.*?-->"
    r"|<(s|del|strike)\b[^<>]*>.*?</\1>|</?(?:s|del|strike)\b[^<>]*>|</(?:dt|th)>\s*<(?:dd|td)\b[^<>]*>",
    re.DOTALL,
)
_STRUCK = ("s", "del", "strike", "template")
_STYLED_OUT = re.compile(
    r"""<[^<>]*?(?:\shidden(?=[\s>=])|\sstyle=[^<>]*?(?:line-through|display:\s*none))"""
)

Words = tuple[str, ...]


class Fit(IntEnum):
    """How well what a page calls a value fits a field, here `price`."""

    NONE = 0
    PARTLY = 1  # class="sale-price", data-price=, or inside class="price"
    SHOWN = 2  # class="price", or after "Price:"
    DATA = 3  # "price": in JSON, itemprop="price" or <price>


@dataclass(frozen=True)
class Slot:
    """`before` and `after` are the other words of its line or value. `opener` finds slots of its sort."""

    is_data: bool
    names: frozenset[tuple[Fit, Words]]
    before: Words
    after: Words
    opener: str

    def fit(self, field: Words) -> Fit:
        fits = [
            best if name == field else Fit.PARTLY
            for best, name in (*self.names, (Fit.SHOWN, self.before))
            if field and (name == field or (name is not self.before and {*field} <= {*name}))
        ]
        return max(fits, default=Fit.NONE)


def words(text: str) -> Words:
    """Without digits, which differ from one card of a list to the next."""
    return tuple(word.lower() for word in _WORDS.findall(text))


def slot_of(text: str, span: Span, around: Sequence[Block], unsaid: Sequence[str]) -> Slot:
    """`around` has its blocks, innermost first. `unsaid` doesn't count as other words."""

    def said(part: str) -> Words:
        for each in unsaid:
            part = re.sub(rf"(?<!\w){re.escape(each)}(?!\w)", " ", part)
        return words(part)

    before, after = text[max(span.start - _REACH, 0) : span.start], text[span.end : span.end + _REACH]
    inner = around[0] if around else Block("", 0, len(text), None)
    rest = _REST_OF_DATA.match(after)
    assert rest
    if inner.name in ("{", "[", "script"):
        if member := _MEMBER.search(before[-80:]):
            opener = rf"""\b{re.escape(member[1])}["']?\s*:\s*["']?"""
            return Slot(True, frozenset({(Fit.DATA, words(member[1]))}), (), said(rest[0]), opener)
        return Slot(True, frozenset(), said(re.split(r"""["'\[,]""", before)[-1]), said(rest[0]), "")
    if not inner.name and "<" not in before + after:  # a column of a line
        return Slot(
            False,
            frozenset(),
            said(re.split("[,;\t\n]", before)[-1]),
            said(re.split("[,;\t\n]", after)[0]),
            "",
        )
    tag = before.rfind("<")
    if tag > before.rfind(">") and (attribute := _IN_ATTRIBUTE.search(before, tag)):
        names = {
            (
                Fit.PARTLY if attribute[1].startswith("data-") else Fit.DATA,
                words(attribute[1].removeprefix("data-")),
            )
        }
        if attribute[1] in ("content", "value"):
            names |= _names(text, inner)
        lead = "".join(attribute.groups("")[1:])
        return Slot(
            True, frozenset(names), said(lead), said(rest[0]), rf"""\s{re.escape(attribute[1])}=["']?"""
        )
    names = _names(text, inner)
    names |= {(Fit.PARTLY, name) for block in around[1:_WRAPPERS] for _, name in _names(text, block)}
    # The value may end or begin inside a tag that splits it.
    line_before = _IN_LINE.sub(" ", before).rpartition(">")[2]
    line_after = _IN_LINE.sub(" ", after).partition("<")[0]
    opener = rf"<{re.escape(inner.name)}(?=[\s>])[^<>]*>" if inner.name else ""
    return Slot(False, frozenset(names), said(line_before), said(line_after), opener)


def is_struck(text: str, around: Sequence[Block]) -> bool:
    """Or hidden."""
    return any(
        block.name in _STRUCK or _STYLED_OUT.match(text, block.start, block.start + _REACH)
        for block in around
    )


def _names(text: str, block: Block) -> set[tuple[Fit, Words]]:
    tag = _TAG.match(text, block.start, block.start + _REACH)
    if not tag:
        return set()
    names = {(Fit.DATA, words(block.name.rpartition(":")[2]))}
    for attribute, *value in _ATTRIBUTES.findall(tag[0]):
        is_for_machines = attribute in ("itemprop", "property")
        names.add((Fit.DATA if is_for_machines else Fit.SHOWN, words("".join(value))))
    return names
