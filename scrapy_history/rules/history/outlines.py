"""What a body looks like, in the terms by which two are compared. Each part is worked out when asked for."""

import html
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

from lxml import etree
from w3lib.encoding import html_to_unicode

from scrapy_history.rules.history.challenges import complains, wall_markup
from scrapy_history.rules.terms import Flag

Form = Literal["markup", "json", "other"]

_HEAD, _TAIL = 2048, 2048
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
_FIRST_TAG = re.compile(rb"<([a-z][\w:.-]*)[\s>/]")
_DIGITS = re.compile(r"\d+(?:[.,\s]\d+)*")
_TOKEN = re.compile(r"[^\W_]+")
_IN_EVERY_PAGE = frozenset({"html", "head", "body", "title", "meta"})
_VISIBLE = etree.XPath("//text()[not(parent::script or parent::style)]", smart_strings=False)
_LINKS = etree.XPath("//a/@href", smart_strings=False)
_LAST_WORDS = 4


def masked(text: str) -> str:
    return _DIGITS.sub("#", text)


def tokens(text: str) -> set[str]:
    return set(_TOKEN.findall(text.casefold()))


def flags_of(body: bytes) -> int:
    """What a quick look shows, cheap enough for every response."""
    form = _form_of(body)
    return Flag.OPEN_ENDED * _ends_open(body, form) | Flag.COMPLAINS * (form == "json" and complains(body))


def _form_of(body: bytes) -> Form:
    if _JSON_START.match(body):
        return "json"
    return "markup" if _FIRST_TAG.search(body[:_HEAD].lower()) else "other"


def _ends_open(body: bytes, form: Form) -> bool:
    if form == "json":
        return not body[-_TAIL:].rstrip().endswith((b"]", b"}"))
    if form == "markup":
        return _lacks_end_tag(body[:_HEAD], body[-_TAIL:])
    return not body.endswith(b"\n")


def _lacks_end_tag(head: bytes, rest: bytes) -> bool:
    root, rest = _FIRST_TAG.search(head.lower()), rest.lower()
    return root is not None and b"</" + root[1] not in rest and b"</body" not in rest


class Outline:
    def __init__(self, body: bytes, content_type: str | None = None) -> None:
        self.body = body
        self._content_type = content_type

    @cached_property
    def form(self) -> Form:
        return _form_of(self.body)

    @cached_property
    def _text(self) -> str:
        return html_to_unicode(self._content_type, self.body)[1]

    @cached_property
    def _data(self) -> Any:
        with suppress(ValueError, RecursionError):
            return json.loads(self._text)
        with suppress(ValueError, RecursionError):
            return [json.loads(line) for line in self._text.split("\n") if line.strip()]
        return None

    @cached_property
    def _tree(self) -> Any:
        parser = etree.HTMLParser(encoding="utf-8", huge_tree=True)
        root = etree.fromstring(self._text.replace("\0", "").encode(errors="replace"), parser)
        return etree.Element("html") if root is None else root

    @cached_property
    def _nodes(self) -> list[tuple[str, Any]]:
        return list(_walk(self._data))

    @cached_property
    def is_closed(self) -> bool:
        if self.form == "json":
            return self._data is not None
        return not _ends_open(self.body, self.form) or (
            self.form == "markup" and not _lacks_end_tag(self.body[:_HEAD], self.body)
        )

    @cached_property
    def parts(self) -> Counter[str]:
        """How often it has each `tag.` and `tag.class`, or each path of keys."""
        if self.form == "json":
            return Counter(path for path, _ in self._nodes if path)
        elements = self._tree.iter(etree.Element) if self.form == "markup" else ()
        parts: Counter[str] = Counter()
        for (tag, names), count in Counter((each.tag, each.get("class", "")) for each in elements).items():
            if tag not in _IN_EVERY_PAGE:
                parts.update({f"{tag}.{name}": count for name in ("", *names.split())})
        return parts

    @cached_property
    def attributes(self) -> Counter[str]:
        elements = self._tree.iter(etree.Element) if self.form == "markup" else ()
        return Counter(f"{each.tag}[{name}]" for each in elements for name in each.attrib)

    @cached_property
    def shape(self) -> set[str]:
        return set(self.parts)

    def holders(self, texts: Collection[str]) -> set[str]:
        """The classes and ids of the elements whose own text is one of these."""
        wanted = {" ".join(text.split()) for text in texts}
        elements = self._tree.iter(etree.Element) if self.form == "markup" else ()
        found = (each for each in elements if " ".join((each.text or "").split()) in wanted)
        return {name for each in found for name in f"{each.get('class', '')} {each.get('id', '')}".split()}

    @cached_property
    def _visible(self) -> list[str]:
        if self.form == "json" and self._data is not None:
            parts = [str(value) for _, value in self._nodes if not isinstance(value, dict | list | None)]
        else:
            parts = _VISIBLE(self._tree) if self.form == "markup" else [self._text]
        return " ".join(parts).split()

    @cached_property
    def words(self) -> set[str]:
        return set(self._visible)

    @cached_property
    def wording(self) -> frozenset[str]:
        """Its words, less those that may be an id, a time or an address."""
        return frozenset(word for word in self.words if "/" not in word and not _DIGITS.search(word))

    @cached_property
    def masked_text(self) -> str:
        return masked(" ".join(self._visible))

    @property
    def ends_at_a_tag(self) -> bool:
        return self.body.rstrip().endswith(b">")

    def ends_as(self, other: "Outline") -> bool:
        """Whether its last words are the other's, and mark the end there."""
        last = " ".join(other._visible[-_LAST_WORDS:])
        return self._visible[-_LAST_WORDS:] == last.split() and " ".join(other._visible).count(last) == 1

    @cached_property
    def tokens(self) -> set[str]:
        """Of all that a spider may read, attributes and scripts too."""
        return tokens(" ".join(self._visible) if self.form == "json" else html.unescape(self._text))

    @cached_property
    def links(self) -> set[str]:
        found = _LINKS(self._tree) if self.form == "markup" else ()
        return {link.partition("#")[0] for link in found} - {""}

    @cached_property
    def heading(self) -> str:
        if self.form != "markup":
            return ""
        return " ".join(str(self._tree.xpath("concat(//title, ' ', //h1)")).split())

    @cached_property
    def remarks(self) -> set[str]:
        """What JSON says outside its lists. Counts and cursors differ anyway, so only their place counts."""
        return {
            f"{path} {value}" if isinstance(value, str) and not _DIGITS.search(value) else path
            for path, value in self._nodes
            if value and "[]" not in path and not isinstance(value, dict | list)
        }

    @cached_property
    def barriers(self) -> set[bytes]:
        if self.form == "json":
            return {b"complaint"} if complains(self.body) else set()
        return wall_markup(self.body)


def _walk(data: Any) -> Iterator[tuple[str, Any]]:
    """Each value with its path. A key with a digit is an id, so all those are one."""
    pending = [("", data)]
    while pending:
        path, value = pending.pop()
        yield path, value
        if isinstance(value, dict):
            pending += [(f"{path}.{'*' if _DIGITS.search(k) else k}", v) for k, v in value.items()]
        elif isinstance(value, list):
            pending += [(f"{path}[]", member) for member in value]
