"""What dotted declarations make of a nested value: its members, their names, and the role of each part.

A *branch* is a field that a dotted name leads into, like `variants` in `variants.price`. It holds members,
or is a plain mapping, whose values then count as its holder's own, under their dotted names.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from scrapy_history.rules.values import codec
from scrapy_history.rules.values.declaration import Declaration, Role
from scrapy_history.rules.values.member_finding import Listed, MemberFinder, content_of
from scrapy_history.rules.values.normal_form import is_empty, normal_json
from scrapy_history.rules.values.normalisers import as_text, normalised

# In a normal form, members are a list in the order of their names, and each has its name under this key.
MEMBER_NAME = "$key"
# After a branch's name, it stands for what the branch holds that has none of the declared fields.
STRAYS = ".*"

_TEXT = frozenset({str})
_NO_KEY = "?"
# The one field of a member that is no mapping.
_WHOLE = "value"
_LIKE_OUR_MARKS = re.compile(r'[\[\]]|^"|^\?$|#\d+$')


class Part(NamedTuple):
    """A value in a record or member. A branch has `members`, or `is_spread` among its holder's parts."""

    field: str
    value: Any
    role: Role
    members: "dict[str, Member] | None" = None
    is_spread: bool = False
    has_strays: bool = False

    @property
    def is_compared(self) -> bool:
        return self.role in ("key", "tracked") and not self.is_spread


class Member(NamedTuple):
    """`is_matched` unless its key is lacking or shared."""

    value: Any
    parts: dict[str, Part]
    is_matched: bool

    def part_values(self) -> dict[str, Any]:
        return {name: part.value for name, part in self.parts.items()}


def holders(name: str) -> Iterator[str]:
    """The fields that a dotted name may lie in, outermost first."""
    return (name[:at] for at, letter in enumerate(name) if letter == "." and at)


def holder_of(name: str, names: Container[str]) -> str | None:
    """The one of the names that is this field, or that it lies in."""
    return name if name in names else next((each for each in holders(name) if each in names), None)


def outer_field(name: str) -> str:
    """`variants` for `variants[XL].price`."""
    return name.partition("[")[0]


def lies_in(name: str, fields: Container[str]) -> bool:
    return any(each in fields for each in holders(name))


def is_inside(name: str, values: Mapping[str, Any]) -> bool:
    """Whether the record has a nested value that the dotted name leads into."""
    return any(content_of(values.get(each)) is not None for each in holders(name))


def with_text_names(values: Mapping[Any, Any]) -> Mapping[str, Any]:
    if _TEXT.issuperset(map(type, values)):
        return values
    named: dict[str, Any] = {}
    for name, value in values.items():
        text = name if type(name) is str else as_text(name)
        while type(name) is not str and (text in named or text in values) and text != name:
            text += "_"
        named[text] = value
    return named


def stored_members(normal: Any) -> dict[str, Mapping[str, Any]]:
    """By name. A normal form from before the branch was declared has none."""
    members = normal if isinstance(normal, list) else ()
    return {m[MEMBER_NAME]: m for m in members if isinstance(m, dict) and type(m.get(MEMBER_NAME)) is str}


class _Branch:
    def __init__(self, name: str, fields: Mapping[str, Declaration], inherited: Role) -> None:
        self.own = own = fields.get(name)
        self.inside = inside = {n: d for n, d in fields.items() if n.startswith(f"{name}.")}
        relative = {n[len(name) + 1 :]: d for n, d in inside.items()}
        self.keys = [n for n, d in relative.items() if d.role == "key" and "." not in n]
        # Where members are of several classes, each may have keys of its own.
        self.optional_keys = {key for key in self.keys if relative[key].optional}
        roles = {d.role for d in inside.values()}
        with_a_say = {d.role for d in inside.values() if d.speaks_for(name)}
        # That of the undeclared fields in it.
        self.default: Role = own.role if own else "tracked" if "key" in with_a_say else inherited
        if "tracked" in with_a_say:
            self.default = "overwritten"
        self.is_tracked = "tracked" in roles or self.default == "tracked" or ("key" in roles and not own)
        # Then the value is worth knowing even if none of its declared fields is filled.
        self.counts_whole = "tracked" in (self.default, own.role if own else inherited)
        # A value that can't be opened is compared whole, where nothing else would have it compared.
        self.catches_misfits = self.is_tracked and not own and inherited != "tracked"
        self.finder = MemberFinder(
            names={each for n in relative for each in (n, *holders(n))},
            is_keyed=bool(self.keys),
            needs_names="tracked" in roles and self.default != "tracked",
        )
        self.ignores = "ignored" in roles
        # A key, and a value with a normaliser of its own, are compared whole.
        self.opens = not own or (own.role != "key" and own.normaliser in (None, "unordered"))


class Nesting:
    """`default` is the role of a record's undeclared fields, and the order of `unordered` lists is noise."""

    def __init__(self, fields: Mapping[str, Declaration], default: Role, unordered: Iterable[str]) -> None:
        self._fields = fields
        self._named = {name: named for name, d in fields.items() if (named := d.named)}
        self._unordered = {*unordered, *(name for name, d in fields.items() if d.normaliser == "unordered")}
        self.branches: dict[str, _Branch] = {}
        for name in sorted({holder for field in fields for holder in holders(field)}):
            self.branches[name] = _Branch(name, fields, self._default_for(name) or default)
        self._ignoring = [name for name, branch in self.branches.items() if branch.ignores]
        self.ignores = bool(self._ignoring)

    def _default_for(self, field: str) -> Role | None:
        inner = [self.branches[name] for name in holders(field) if name in self.branches]
        return inner[-1].default if inner else None

    def role_of(self, field: str) -> Role | None:
        """None for a field that has nothing to do with a branch."""
        if (branch := self.branches.get(field)) and branch.opens:
            return "tracked" if branch.is_tracked else "overwritten"
        if (default := self._default_for(field)) and field in self._fields:
            return self._fields[field].role
        return default

    def _leads_into(self, name: str, values: Mapping[str, Any]) -> bool:
        """Not where the record has the dotted names as flat fields."""
        return name in self.branches and not all(each in values for each in self.branches[name].inside)

    def _role_in(self, holder: str, field: str) -> Role:
        """Of a value that isn't opened."""
        if declared := self._fields.get(field):
            return declared.role
        is_caught = field in self.branches and self.branches[field].catches_misfits
        return "tracked" if is_caught else self.branches[holder].default

    def open(self, values: Mapping[str, Any]) -> dict[str, Part]:
        """The record's fields that are branches, and the parts of those that are plain mappings."""
        parts: dict[str, Part] = {}
        for name, value in values.items():
            if self._leads_into(name, values) and not self._open(name, name, value, parts):
                branch = self.branches[name]
                if branch.catches_misfits and not is_empty(value) and values.keys().isdisjoint(branch.inside):
                    parts[name] = Part(name, value, "tracked")
        return {name: part for name, part in parts.items() if name not in values or name in self.branches}

    def _open(self, name: str, field: str, value: Any, parts: dict[str, Part]) -> bool:
        branch = self.branches[field]
        if not branch.opens or (content := content_of(value)) is None:
            return False
        role: Role = "tracked" if branch.is_tracked else "overwritten"
        listed = branch.finder.listed(content)
        strays = branch.finder.has_strays([content] if listed is None else [each.value for each in listed])
        if listed is None:
            parts[name] = Part(field, content, role, is_spread=True, has_strays=strays)
            self._add_parts(f"{name}.", field, content, parts)
        else:
            parts[name] = Part(field, content, role, self._members(field, listed), has_strays=strays)
        return True

    def _add_parts(self, prefix: str, holder: str, values: Mapping[Any, Any], parts: dict[str, Part]) -> None:
        for name, value in with_text_names(values).items():
            field = f"{holder}.{name}"
            role = self._role_in(holder, field)
            if role == "ignored" or (
                field in self.branches and self._open(prefix + name, field, value, parts)
            ):
                continue
            parts[prefix + name] = Part(field, value, role)

    def _members(self, field: str, listed: list[Listed]) -> dict[str, Member]:
        found = [self._member(field, each, False) for each in listed]
        counts = Counter(name for name, _ in found)
        if len(counts) < len(found):
            found = [
                self._member(field, each, True) if each.is_own and counts[name] > 1 else (name, member)
                for each, (name, member) in zip(listed, found, strict=True)
            ]
            counts = Counter(name for name, _ in found)
        if len(counts) == len(found) and "" not in counts:
            return dict(found)
        if self.branches[field].keys or field in self._unordered:
            found.sort(key=lambda entry: self._text(entry[1]))
        return self._numbered(found)

    def _member(self, field: str, listed: Listed, shares_key: bool) -> tuple[str, Member]:
        """Its own label may be a mere position, so its key replaces that, unless it `shares_key`."""
        branch, whole = self.branches[field], f"{field}.{_WHOLE}"
        value, labels = listed.value, list(map(as_text, listed.labels))
        values = value if isinstance(value, dict) else {_WHOLE: value}
        unused = {key for key in branch.optional_keys if is_empty(values.get(key))}
        keys = [key for key in branch.keys if key not in unused] or branch.keys[:1]
        lacking = [key for key in keys if is_empty(values.get(key))]
        if len(labels) == len(lacking) == 1:
            values, labels = {**values, lacking.pop(): listed.labels[0]}, []
        parts: dict[str, Part] = {}
        self._add_parts("", field, values, parts)
        if not isinstance(value, dict) and branch.is_tracked and whole not in self._fields:
            parts[_WHOLE] = Part(whole, value, "tracked")
        if labels and (lacking or not keys):
            return _name(labels), Member(value, parts, True)
        if listed.is_own and not shares_key:
            labels = labels[:-1]
        texts = [as_text(self._read(parts[key])) if key in parts else "" for key in keys]
        spelled = {*texts, *(as_text(values.get(key)) for key in keys)} if labels else ()
        groups = [label for label in labels if label not in spelled]
        return _name([*groups, *texts]), Member(value, parts, not lacking)

    def _numbered(self, found: list[tuple[str, Member]]) -> dict[str, Member]:
        """Members of one name get numbers, unless they are the same member twice."""
        groups: dict[str, dict[object, Member]] = {}
        for place, (name, member) in enumerate(found):
            identity = self._text(member) if name and member.is_matched else place
            groups.setdefault(name, {}).setdefault(identity, member)
        members = {}
        for name, group in groups.items():
            for number, member in enumerate(group.values(), 1):
                is_matched = member.is_matched and (len(group) == 1 or not name)
                numbered = name if name and number == 1 else f"{name}#{number}"
                members[numbered] = member._replace(is_matched=is_matched)
        return members

    def _read(self, part: Part) -> Any:
        """Under its named normaliser. The project's own can't be called wherever a store is read."""
        return normalised(self._named.get(part.field), part.value)

    def _text(self, member: Member) -> str:
        """What orders members that have no names of their own, whatever order they came in."""
        compared: dict[str, Any] = {}
        for name, part in member.parts.items():
            if part.is_compared and part.members is not None:
                compared[name] = {label: self._text(each) for label, each in part.members.items()}
            elif part.is_compared:
                compared[name] = as_text(self._read(part)) if part.role == "key" else self._read(part)
        return normal_json(compared) or ""

    def without_ignored(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """The values may still be the spider's own objects, which stay as they are."""
        kept = {
            name: self._keep(name, codec.as_stored(values[name]), lambda role: role != "ignored")
            for name in self._ignoring
            if name in values and self._leads_into(name, values)
        }
        return {**values, **kept}

    def filled_ignored(self, values: Mapping[str, Any]) -> str | None:
        """Like `variants.*`, for the first field that would lose something with what is ignored in it."""
        kept = self.without_ignored(values)
        losing = (
            name for name in self._ignoring if normal_json(kept.get(name)) != normal_json(values.get(name))
        )
        return next((f"{name}.*" for name in losing), None)

    def compared_in(self, part: Part) -> Any:
        """A branch's value as scraped, with only its keys and its tracked fields."""
        return self._keep(part.field, part.value, lambda role: role in ("key", "tracked"))

    def compared_of(self, field: str, member: Member) -> Any:
        return self._keep_in(field, member.value, lambda role: role in ("key", "tracked"))

    def _keep(self, field: str, value: Any, is_wanted: Callable[[Role], bool]) -> Any:
        if (content := content_of(value)) is None:
            return value
        return self.branches[field].finder.changed(
            content, lambda each: self._keep_in(field, each, is_wanted)
        )

    def _keep_in(self, holder: str, values: Any, is_wanted: Callable[[Role], bool]) -> Any:
        if not isinstance(values, dict):
            return values
        kept = {}
        for name, value in values.items():
            field = f"{holder}.{name}"
            role = self._role_in(holder, field)
            if role != "ignored" and field in self.branches and content_of(value) is not None:
                if is_wanted(self.role_of(field) or role):
                    kept[name] = self._keep(field, value, is_wanted)
            elif is_wanted(role):
                kept[name] = value
        return kept


def _name(parts: list[str]) -> str:
    """A part that could be mistaken for another member's name is put in quotes."""

    def shown(text: str) -> str:
        if _LIKE_OUR_MARKS.search(text) or (", " in text and len(parts) > 1):
            return json.dumps(text, ensure_ascii=False)
        return text or _NO_KEY

    return codec.storable(", ".join(map(shown, parts)))
