"""A dataset's declarations, and what they make of a record: its key, normal form and fingerprint."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from scrapy_history.rules.guessing.guess import ADDRESS, Guess, without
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
from scrapy_history.rules.values.normal_form import TYPE_NAMES, is_empty, normal_json, object_json
from scrapy_history.rules.values.normal_form import load_normal as load_normal
from scrapy_history.rules.values.normalisers import NAMED, apply, as_text, guarded
from scrapy_history.rules.values.origins import load_origin

_TEXT = frozenset({str})


@dataclass(frozen=True, slots=True)
class Reading:
    key: str | None
    normal: str
    fingerprint: bytes
    empty: bool
    tracked_filled: int
    filled: tuple[str, ...]
    unreadable: tuple[str, ...]
    types: tuple[tuple[str, str], ...]


def _with_text_names(values: Mapping[Any, Any]) -> Mapping[str, Any]:
    if _TEXT.issuperset(map(type, values)):
        return values
    named: dict[str, Any] = {}
    for name, value in values.items():
        text = name if type(name) is str else as_text(name)
        while type(name) is not str and (text in named or text in values) and text != name:
            text += "_"
        named[text] = value
    return named


class Schema:
    """A dataset's declarations.

    `has_undeclared` says that the item class has fields with no declaration. Where those are the tracked
    ones, a record that lacks them all is an extraction error and not an item that is only a key.
    `guess` fills in what the declarations leave open.
    """

    def __init__(
        self, fields: Mapping[str, Declaration], *, has_undeclared: bool = False, guess: Guess | None = None
    ) -> None:
        for name, declaration in fields.items():
            check_declaration(name, declaration)
        self.fields: Mapping[str, Declaration] = dict(sorted(fields.items()))
        self.guess = guess or Guess()
        declared_key = (WHOLE_RECORD,) if WHOLE_RECORD in fields else self._with_role("key")
        self.guesses_key = not declared_key
        self.key_parts = declared_key or self.guess.key
        self.whole_record = self.key_parts == (WHOLE_RECORD,)
        self.uses_address = self.guesses_key and ADDRESS in self.key_parts
        self.key_fields = (
            () if self.whole_record or (self.uses_address and not self.key_parts[1:]) else self.key_parts
        )
        self.declared_tracked = self._with_role("tracked")
        self.leaves_open = self.guesses_key or not (self.declared_tracked or self.whole_record)
        self.has_undeclared = has_undeclared and not self.declared_tracked
        normalisers = {name: d.normaliser for name, d in self.fields.items() if d.normaliser is not None}
        self._named = {name: named for name, d in self.fields.items() if (named := d.named)}
        self._named |= dict.fromkeys(self.guess.unordered, NAMED["unordered"])
        self._callables = {name: guarded(n) for name, n in normalisers.items() if callable(n)}
        self._normalisers = self._named | self._callables
        self._unavailable = {name for name, n in normalisers.items() if isinstance(n, Unavailable)}
        self.available = not self._unavailable
        self._ignored = frozenset(self._with_role("ignored"))
        self._has_optional = any(fields[name].optional for name in self.declared_tracked)
        self._tracked = {name: d.role == "tracked" for name, d in fields.items() if name != WHOLE_RECORD}
        for name in (*self.key_parts, *(path[0] for path in self.guess.noise if not path[1:])):
            self._tracked.setdefault(name, False)
        self._tracked.pop(WHOLE_RECORD, None)
        self._inner_noise = [path for path in self.guess.noise if path[1:]]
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
        if not self.guesses_key:
            guess = Guess(noise=guess.noise, unordered=guess.unordered)
        matters = self.leaves_open and (not self.declared_tracked or guess.key == (WHOLE_RECORD,))
        guess = replace(
            guess,
            bare=guess.bare and not self.declared_tracked,
            noise=tuple(path for path in guess.noise if matters and path[0] not in self.fields),
            unordered=tuple(name for name in guess.unordered if matters and name not in self.fields),
        )
        if guess == self.guess:
            return self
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
        return self._tracked.get(name, not self.declared_tracked)

    def tracked_values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if self.is_tracked(name)}

    def _stored(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        values = _with_text_names(values)
        if self._ignored:
            return {name: value for name, value in values.items() if name not in self._ignored}
        return values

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
        if type(values) is dict and not self._ignored and (text := codec.plain_text(values)):
            return text
        return codec.encode(self._stored(values))

    def _by_name(self, name: str, value: Any) -> Any:
        """The value under its named normaliser, if it has one."""
        if name in self._named and not is_empty(value):
            return apply(self._named[name], value)[0]
        return value

    def key_of(self, values: Mapping[str, Any], address: str | None) -> str | None:
        if self.whole_record:
            stored = self.without_noise(self._stored(values))
            texts = {name: normal_json(self._by_name(name, value)) for name, value in stored.items()}
            filled = {name: text for name, text in texts.items() if text}
            return digest(object_json(filled)) if filled else None
        parts = [
            self.address_of(values, address, self.guess.fragment)
            if name == ADDRESS and self.uses_address
            else as_text(self._by_name(name, values.get(name)))
            for name in self.key_parts
        ]
        return join_key(parts) if all(parts) else None

    def address_of(self, values: Mapping[str, Any], requested: str | None, fragment: bool) -> str:
        url = (ADDRESS not in self._ignored and as_text(values.get(ADDRESS))) or requested
        return (normalise_url(url, fragment) or codec.storable(url)) if url else ""

    def read(
        self, values: Mapping[str, Any], address: str | None, known: Mapping[str, Any] | None = None
    ) -> Reading:
        values = self._without_inner_noise(self._stored(values))
        tracked, by_default, normalisers = self._tracked, not self.declared_tracked, self._normalisers
        expects_tracked = self.has_undeclared or not by_default
        normal: dict[str, str] = {}
        types: dict[str, str] = {}
        unreadable = []
        for name in sorted(values):
            value = values[name]
            is_tracked = tracked.get(name, by_default)
            expects_tracked |= is_tracked
            if is_empty(value):
                continue
            if name in self._unavailable:
                value = known.get(name, value) if known else value
            elif name in normalisers:
                value, was_read = apply(normalisers[name], value)
                if not was_read:
                    unreadable.append(name)
            types[name] = TYPE_NAMES.get(type(value), "other")
            if is_tracked and (text := normal_json(value)):
                normal[name] = text
        text = object_json(normal)
        return Reading(
            key=self.key_of(values, address),
            normal=text,
            fingerprint=hashlib.sha256(text.encode()).digest(),
            empty=expects_tracked and not normal and not (self._has_optional or self.guess.bare),
            tracked_filled=len(normal),
            filled=tuple(types),
            unreadable=tuple(unreadable),
            types=tuple(types.items()),
        )

    def changed_fields(
        self,
        old_values: Mapping[str, Any],
        old_normal: Mapping[str, Any] | str,
        new_values: Mapping[str, Any],
        new_normal: Mapping[str, Any] | str,
        origins: tuple[str | None, str | None] = (None, None),
    ) -> list[str]:
        """The old side may have been read under another schema: a new declaration alone changes nothing.

        Nor does a column that an imported table lacks, or the way in which a file spells a value.
        """
        was, now = map(load_origin, origins)
        before = load_normal(old_normal) if isinstance(old_normal, str) else old_normal
        after = load_normal(new_normal) if isinstance(new_normal, str) else new_normal
        old_values, new_values = map(self._without_inner_noise, (old_values, new_values))

        def same(name: str) -> bool:
            old, new = old_values.get(name), new_values.get(name)
            if type(old) is str and old == new:
                return True
            if name in before and name in after and normal_json(before[name]) == normal_json(after[name]):
                return True
            if not (was.knows(name, old_values) and now.knows(name, new_values)):
                return True
            return alike(
                Value(old, was.format_of(name)),
                Value(new, now.format_of(name)),
                unordered=self._named.get(name) is NAMED["unordered"],
                clean=lambda value: self._without_inner_noise({name: value})[name],
            ) or normal_json(self._by_name(name, old)) == normal_json(self._by_name(name, new))

        return [
            name for name in sorted({*old_values, *new_values}) if self.is_tracked(name) and not same(name)
        ]

    def unstable_fields(self, values: Mapping[str, Any]) -> list[str]:
        return [
            name
            for name, function in self._callables.items()
            if not is_empty(value := values.get(name))
            and normal_json(apply(function, value)[0]) != normal_json(apply(function, value)[0])
        ]
