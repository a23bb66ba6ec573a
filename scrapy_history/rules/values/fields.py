"""A dataset's declarations, and what they make of a record: its key, normal form and fingerprint."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from scrapy_history.rules.guessing.guess import ADDRESS, Guess, Path, show_path, without
from scrapy_history.rules.guessing.guess import WHOLE_RECORD as WHOLE_RECORD
from scrapy_history.rules.http.urls import normalise_url
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.callables import identify
from scrapy_history.rules.values.declaration import (
    RULES_VERSION,
    Declaration,
    Role,
    Unavailable,
    check_declaration,
)
from scrapy_history.rules.values.exported import Value, alike
from scrapy_history.rules.values.keys import digest, join_key
from scrapy_history.rules.values.nested_reading import NestedReading
from scrapy_history.rules.values.nesting import (
    Nesting,
    holder_of,
    holders,
    is_inside,
    outer_field,
    with_text_names,
)
from scrapy_history.rules.values.normal_form import TYPE_NAMES, is_empty, normal_json, object_json
from scrapy_history.rules.values.normal_form import load_normal as load_normal
from scrapy_history.rules.values.normalisers import NAMED, apply, as_text, guarded, normalised
from scrapy_history.rules.values.origins import Origin, load_origin
from scrapy_history.rules.values.placing import Placed, place


class Reading(NamedTuple):
    """`nested` are the branches that it has, and `unmatched` those with members whose keys won't do.

    A branch that holds something with none of its declared fields is `unmatched` too, as `variants.*`.
    """

    key: str | None
    normal: str
    fingerprint: bytes
    empty: bool
    tracked_filled: int
    filled: tuple[str, ...]
    unreadable: tuple[str, ...]
    types: tuple[tuple[str, str], ...]
    nested: tuple[str, ...] = ()
    unmatched: tuple[str, ...] = ()


def _is_same_scalar(one: Any, other: Any) -> bool:
    return type(one) is type(other) and type(one) in (str, int, float, bool) and one == other


class Schema:
    """A dataset's declarations.

    `has_undeclared` says that the item class has fields with no declaration. Where those are the tracked
    ones, a record that lacks them all is an extraction error and not an item that is only a key.
    `guess` fills in what the declarations leave open. That includes whether a dotted key is the item's own.
    """

    def __init__(
        self, fields: Mapping[str, Declaration], *, has_undeclared: bool = False, guess: Guess | None = None
    ) -> None:
        for name, declaration in fields.items():
            check_declaration(name, declaration)
        self.fields: Mapping[str, Declaration] = dict(sorted(fields.items()))
        self.guess = guess or Guess()
        self.dotted_keys = tuple(name for name in self._with_role("key") if any(holders(name)))
        own_key = tuple(
            name
            for name in self._with_role("key")
            if not (name in self.guess.inner_keys or fields[name].owner)
        )
        declared_key = (WHOLE_RECORD,) if WHOLE_RECORD in fields else own_key
        self.guesses_key = not declared_key
        self.key_parts = declared_key or self.guess.key
        self.whole_record = self.key_parts == (WHOLE_RECORD,)
        self.uses_address = self.guesses_key and ADDRESS in self.key_parts
        self.key_fields = (
            () if self.whole_record or (self.uses_address and not self.key_parts[1:]) else self.key_parts
        )
        self.declared_tracked = self._with_role("tracked")
        # A nested class's helpers speak only for its own fields.
        self.tracks_undeclared = all(fields[name].owner for name in self.declared_tracked)
        self.needs_survey = self.guesses_key or (self.tracks_undeclared and not self.whole_record)
        self.leaves_open = self.needs_survey or bool(self.dotted_keys)
        self.has_undeclared = has_undeclared and self.tracks_undeclared
        normalisers = {name: d.normaliser for name, d in self.fields.items() if d.normaliser is not None}
        self._named = {name: named for name, d in self.fields.items() if (named := d.named)}
        self._named |= dict.fromkeys(self.guess.unordered, NAMED["unordered"])
        self._named_in_key = self._named | {
            name: n for name, d in self.fields.items() if (n := d.named_in_key)
        }
        self._callables = {name: guarded(n) for name, n in normalisers.items() if callable(n)}
        self._normalisers = self._named | self._callables
        self._unavailable = {name for name, n in normalisers.items() if isinstance(n, Unavailable)}
        self.available = not self._unavailable
        self._ignored = frozenset(self._with_role("ignored"))
        self._optional_in = {fields[name].owner for name in self.declared_tracked if fields[name].optional}
        self._tracked = {name: d.role == "tracked" for name, d in fields.items() if name != WHOLE_RECORD}
        for name in (*self.key_parts, *(path[0] for path in self.guess.noise if not path[1:])):
            self._tracked.setdefault(name, False)
        self._tracked.pop(WHOLE_RECORD, None)
        self._inner_noise = [path for path in self.guess.noise if path[1:]]
        self.nesting: Nesting | None = None
        if any(any(holders(name)) for name in fields):
            default: Role = "tracked" if self.tracks_undeclared else "overwritten"
            self.nesting = Nesting(self.fields, default, self.guess.unordered)
        self.reread_fields = frozenset(name for name, d in fields.items() if d.may_be_reread)
        # Whether another release may have given the same values another fingerprint.
        self.may_be_reread = bool(self.nesting or self.reread_fields)
        self.ignores = bool(self._ignored or (self.nesting and self.nesting.ignores))
        self._json = self._describe()

    def _with_role(self, role: Role) -> tuple[str, ...]:
        return tuple(name for name, declaration in self.fields.items() if declaration.role == role)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self._json == other._json

    def __hash__(self) -> int:
        return hash(self._json)

    def __repr__(self) -> str:
        return f"Schema({self._json})"

    def _describe(self) -> str:
        fields = {}
        for name, declaration in self.fields.items():
            entry = {option: value for option, value in vars(declaration).items() if value}
            if callable(function := declaration.normaliser):
                identity = function.identity if isinstance(function, Unavailable) else identify(function)
                entry["normaliser"] = {"callable": identity}
            fields[name] = entry
        described = {"rules": RULES_VERSION, "fields": fields, "has_undeclared": self.has_undeclared}
        if guessed := self.guess.describe():
            described["guess"] = guessed
        return json.dumps(described, sort_keys=True, separators=(",", ":"))

    def to_json(self) -> str:
        return self._json

    @classmethod
    def from_json(cls, text: str) -> "Schema":
        described = json.loads(text)
        for entry in described["fields"].values():
            if isinstance(entry.get("normaliser"), dict):
                entry["normaliser"] = Unavailable(entry["normaliser"]["callable"])
        fields = {name: Declaration(**entry) for name, entry in described["fields"].items()}
        guess = Guess.described(described.get("guess", {}))
        return cls(fields, has_undeclared=described["has_undeclared"], guess=guess)

    def with_guess(self, guess: Guess) -> "Schema":
        """Only the part of it that the declarations leave open."""
        inner_keys = tuple(name for name in self.dotted_keys if name in guess.inner_keys)
        if inner_keys != self.guess.inner_keys:
            return self._guessing(Guess(inner_keys=inner_keys)).with_guess(guess)
        if not self.guesses_key:
            guess = Guess(noise=guess.noise, unordered=guess.unordered)
        matters = self.needs_survey and (self.tracks_undeclared or guess.key == (WHOLE_RECORD,))
        guess = replace(
            guess,
            bare=guess.bare and self.tracks_undeclared,
            noise=tuple(path for path in guess.noise if matters and not self.speaks_of(path)),
            unordered=tuple(name for name in guess.unordered if matters and name not in self.fields),
            inner_keys=inner_keys,
        )
        return self if guess == self.guess else self._guessing(guess)

    def speaks_of(self, path: Path) -> bool:
        """Whether it is declared, or lies in a field that is. Its second name may be a member's label."""
        ways = (path, (path[0], *path[2:])) if path[2:] else (path,)
        return any(show_path(way[:end]) in self.fields for way in ways for end in range(1, len(way) + 1))

    def _guessing(self, guess: Guess) -> "Schema":
        return Schema(self.fields, has_undeclared=self.has_undeclared, guess=guess)

    @cached_property
    def declared(self) -> "Schema":
        return self.with_guess(Guess())

    @property
    def keying(self) -> tuple[tuple[str, ...], bool, bool]:
        """Equal where two schemas take their keys from the same fields."""
        return self.key_fields, self.whole_record, self.guess.fragment

    def with_whole_record_key(self) -> "Schema":
        return Schema({**self.fields, WHOLE_RECORD: Declaration("key")}, has_undeclared=self.has_undeclared)

    def is_tracked(self, name: str) -> bool:
        """Of a field by its name alone, which may be a dotted one."""
        if self.nesting and (role := self.nesting.role_of(name)):
            top = name.partition(".")[0]
            if not any(key.partition(".")[0] == top for key in self.key_fields):
                return role == "tracked"
        return self._tracks_flat(name)

    def is_compared(self, name: str) -> bool:
        """Whether a change to it opens a version, as one to a member's key does."""
        return self.is_tracked(name) or name in self.guess.inner_keys

    def _tracks_flat(self, name: str) -> bool:
        return self._tracked.get(name, self.tracks_undeclared)

    def tracked_values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        if self.nesting and (parts := self.nesting.open(values)):
            return {
                name: self.nesting.compared_in(parts[name]) if name in parts else value
                for name, value in values.items()
                if (parts[name].role == "tracked" if name in parts else self._tracks_flat(name))
            }
        return {name: value for name, value in values.items() if self._tracks_flat(name)}

    def _stored(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        values = with_text_names(values)
        if self.nesting and self.nesting.ignores:
            values = self.nesting.without_ignored(values)
        if self._ignored:
            return {name: value for name, value in values.items() if name not in self._ignored}
        return values

    def filled_ignored(self, values: Mapping[str, Any]) -> str | None:
        """The name of an ignored field that has a value, however deep it lies."""
        own = next((name for name in sorted(self._ignored) if values.get(name) is not None), None)
        return own or (self.nesting.filled_ignored(values) if self.nesting else None)

    def without_noise(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        for path in self.guess.noise:
            values = without(values, path)
        unordered = {
            name: self._by_name(name, values[name]) for name in self.guess.unordered if name in values
        }
        return {**values, **unordered} if unordered else values

    def _without_inner_noise(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        for path in self._inner_noise:
            values = without(values, path)
        return values

    def encode(self, values: Mapping[str, Any]) -> str:
        if type(values) is dict and not self.ignores and (text := codec.plain_text(values)):
            return text
        return codec.encode(self._stored(values))

    def _by_name(self, name: str, value: Any) -> Any:
        """The value under its named normaliser, if it has one."""
        return normalised(self._named.get(name), value)

    def key_of(self, values: Mapping[str, Any], address: str | None) -> str | None:
        if self.whole_record:
            stored = self.without_noise(self._stored(values))
            texts = {
                name: normal_json(normalised(self._named_in_key.get(name), value))
                for name, value in stored.items()
            }
            filled = {name: text for name, text in texts.items() if text}
            return digest(object_json(filled)) if filled else None
        parts = [
            self.address_of(values, address, self.guess.fragment)
            if name == ADDRESS and self.uses_address
            else as_text(normalised(self._named_in_key.get(name), values.get(name)))
            for name in self.key_parts
            if name in values or not (self.nesting and is_inside(name, values))
        ]
        return join_key(parts) if parts and all(parts) else None

    def address_of(self, values: Mapping[str, Any], requested: str | None, fragment: bool) -> str:
        url = (ADDRESS not in self._ignored and as_text(values.get(ADDRESS))) or requested
        return (normalise_url(url, fragment) or codec.storable(url)) if url else ""

    def read(
        self, values: Mapping[str, Any], address: str | None, known: Mapping[str, Any] | None = None
    ) -> Reading:
        values = self._without_inner_noise(self._stored(values))
        parts = self.nesting.open(values) if self.nesting else None
        tracked, by_default, normalisers = self._tracked, self.tracks_undeclared, self._normalisers
        expects_tracked = self.has_undeclared or not by_default
        normal: dict[str, str] = {}
        types: dict[str, str] = {}
        unreadable = []
        for name in sorted(values.keys() - parts.keys() if parts else values):
            value = values[name]
            is_tracked = tracked.get(name, by_default)
            expects_tracked |= is_tracked
            if is_empty(value):
                continue
            if name in normalisers:
                value, was_read = self._normalised(name, value, known, name)
                if not was_read:
                    unreadable.append(name)
            types[name] = TYPE_NAMES.get(type(value), "other")
            if is_tracked and (text := normal_json(value)):
                normal[name] = text
        filled = len(normal)
        nested: tuple[str, ...] = ()
        unmatched: tuple[str, ...] = ()
        if self.nesting and parts:
            inside = NestedReading(self.nesting, self._normalised, parts, known)
            normal |= inside.normal
            filled += inside.filled
            types = dict(sorted((types | inside.types).items()))
            unreadable += sorted(inside.unreadable)
            nested, unmatched = tuple(sorted(inside.nested)), tuple(sorted(inside.unmatched))
            expects_tracked |= bool(self.declared_tracked)
        text = object_json(normal)
        return Reading(
            key=self.key_of(values, address),
            normal=text,
            fingerprint=hashlib.sha256(text.encode()).digest(),
            empty=expects_tracked and not (filled or self.guess.bare or self._optional_in & {None, *nested}),
            tracked_filled=filled,
            filled=tuple(types),
            unreadable=tuple(unreadable),
            types=tuple(types.items()),
            nested=nested,
            unmatched=unmatched,
        )

    def _normalised(
        self, field: str, value: Any, known: Mapping[str, Any] | None, name: str
    ) -> tuple[Any, bool]:
        """`known` has, under `name`, what a normaliser that can't be called here once gave."""
        if field in self._unavailable:
            return known.get(name, value) if known else value, True
        return apply(self._normalisers[field], value) if field in self._normalisers else (value, True)

    def placed(self, values: Mapping[str, Any], normal: Mapping[str, Any]) -> dict[str, Placed]:
        """The record's tracked values and its members, by names like `variants[XL].price`."""
        if self.nesting and self.nesting.ignores:
            values = self.nesting.without_ignored(values)  # it may be from before they were ignored
        values = self._without_inner_noise(values)
        parts = self.nesting.open(values) if self.nesting else {}
        found = {
            name: Placed(name, value, normal.get(name), name)
            for name, value in values.items()
            if name not in parts and self._tracks_flat(name)
        }
        for name, part in parts.items():
            assert self.nesting
            found.update(place(self.nesting, name, part, normal.get(name), holder_of(name, values) or name))
        return found

    def changed_values(
        self,
        old_values: Mapping[str, Any],
        old_normal: Mapping[str, Any],
        new_values: Mapping[str, Any],
        new_normal: Mapping[str, Any],
        origins: tuple[str | None, str | None] = (None, None),
    ) -> dict[str, tuple[Placed | None, Placed | None]]:
        """The old side may have been read under another schema: a new declaration alone changes nothing.

        Nor does a column that an imported table lacks, or the way in which a file spells a value.
        A member that comes or goes stands for all that is in it.
        """
        was, now = map(load_origin, origins)
        before, after = self.placed(old_values, old_normal), self.placed(new_values, new_normal)
        changed = {}
        for name in sorted(before.keys() | after.keys()):
            old, new = before.get(name), after.get(name)
            either = after[name] if old is None else old
            if old and new and (either.is_member or _is_same_scalar(old.scraped, new.scraped)):
                continue
            if either.within and not (either.within in before and either.within in after):
                continue
            if not (
                was.knows((old or either).holder, old_values)
                and now.knows((new or either).holder, new_values)
            ):
                continue
            if either.is_member or not self._are_same(either.field, old, new, was, now):
                changed[name] = old, new
        return changed

    def _are_same(self, field: str, old: Placed | None, new: Placed | None, was: Origin, now: Origin) -> bool:
        if old and new and old.normal is not None and normal_json(old.normal) == normal_json(new.normal):
            return True
        one, other = (
            Value(each.scraped, origin.format_of(each.holder))
            if each
            else Value(None, origin.format_of(field))
            for each, origin in ((old, was), (new, now))
        )
        return alike(
            one,
            other,
            unordered=self._named.get(field) is NAMED["unordered"],
            clean=lambda value: self._without_inner_noise({field: value})[field],
        ) or normal_json(self._by_name(field, one.content)) == normal_json(
            self._by_name(field, other.content)
        )

    def changed_fields(
        self,
        old_values: Mapping[str, Any],
        old_normal: Mapping[str, Any] | str,
        new_values: Mapping[str, Any],
        new_normal: Mapping[str, Any] | str,
        origins: tuple[str | None, str | None] = (None, None),
    ) -> list[str]:
        """By their names in a normal form, so a change to a member is one to its list."""
        before = load_normal(old_normal) if isinstance(old_normal, str) else old_normal
        after = load_normal(new_normal) if isinstance(new_normal, str) else new_normal
        names = set()
        for name, pair in self.changed_values(old_values, before, new_values, after, origins).items():
            in_list = any(each and (each.within or each.is_member) for each in pair)
            names.add(outer_field(name) if in_list else name)
        return sorted(names)

    def unstable_fields(self, values: Mapping[str, Any]) -> list[str]:
        if self.nesting and self._callables:
            with suppress(codec.TooLarge):
                placed = self.placed(codec.decode(self.encode(values)), {}).values()
                values = {each.field: each.scraped for each in placed if not is_empty(each.scraped)}
        return [
            name
            for name, function in self._callables.items()
            if not is_empty(value := values.get(name))
            and normal_json(apply(function, value)[0]) != normal_json(apply(function, value)[0])
        ]
