"""A dataset's guess with its reasons, and how each run adds to it."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from scrapy_history.rules.guessing.candidates import Key, Table, by_order
from scrapy_history.rules.guessing.choosing import Choice, better_key, first_key, show_key
from scrapy_history.rules.guessing.guess import ADDRESS, WHOLE_RECORD, Guess, Path, show_path
from scrapy_history.rules.guessing.noise import Comparison, Noise, evident_noise
from scrapy_history.rules.guessing.samples import Sample
from scrapy_history.rules.values.fields import Schema
from scrapy_history.rules.values.nesting import holders


class Remark(NamedTuple):
    """What a run found out, in words. It names fields, and never quotes a value."""

    run: int
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Guesswork:
    """`key` is None until a run has chosen one. `real` paths were taken for noise, and then held still."""

    key: Key | None = None
    bare: bool = False
    refuted: tuple[Key, ...] = ()
    noise: Mapping[Path, Noise] = field(default_factory=dict)
    real: tuple[Path, ...] = ()
    remarks: tuple[Remark, ...] = ()
    inner_keys: tuple[str, ...] = ()

    @property
    def guess(self) -> Guess:
        key, paths = self.key or Key(), sorted(self.noise)
        unordered = {path[0] for path in paths if self.noise[path] is Noise.ORDER}
        noise = tuple(path for path in paths if self.noise[path] is not Noise.ORDER)
        return Guess(key.fields, key.fragment, self.bare, noise, tuple(sorted(unordered)), self.inner_keys)

    def to_json(self) -> str:
        return json.dumps({**vars(self), "noise": list(self.noise.items())})

    @classmethod
    def from_json(cls, text: str | None) -> "Guesswork":
        if text is None:
            return cls()
        parts = json.loads(text)
        return cls(
            key=parts["key"] and _key(parts["key"]),
            bare=parts["bare"],
            refuted=tuple(map(_key, parts["refuted"])),
            noise={tuple(path): Noise(kind) for path, kind in parts["noise"]},
            real=tuple(map(tuple, parts["real"])),
            remarks=tuple(map(Remark._make, parts["remarks"])),
            inner_keys=tuple(parts.get("inner_keys", ())),
        )


def _key(parts: tuple[list[str], bool]) -> Key:
    return Key(tuple(parts[0]), parts[1])


@dataclass
class Survey:
    """One run's say. `earlier` gives samples of all runs before it, and is None if the key must stay."""

    work: Guesswork
    declared: Schema
    now: Sample
    before: Sample | None = None
    earlier: Callable[[], Iterable[Sample]] | None = None

    def conclude(self) -> Guesswork:
        self._note_noise(evident_noise(self.now))
        self.reconsider_key()
        if self.before is not None:
            known = self.work.noise
            self._compare(self.before)
            if self.work.noise != known:
                self.reconsider_key()
        if self.declared.guesses_key and self.work.key is not None and not self.work.bare:
            self.work = replace(self.work, bare=self._is_bare(self.work.key))
        return self.work

    def _table(self, sample: Sample) -> Table:
        return Table(sample, self.declared, self.work.guess)

    def reconsider_key(self) -> Guesswork:
        key, earlier = self.work.key, self.earlier
        if earlier is None or not self.declared.guesses_key:
            return self.work
        now = self._table(self.now)
        if key is None or any((name,) in self.work.noise for name in key.fields):
            choice = first_key(now)
            self._adopt(choice if key is None else Choice(choice.key, f"{show_key(key)} is noise", True))
            return self.work
        before = now if self.before is None else self._table(self.before)
        if better := better_key(key, now, before, lambda: map(self._table, earlier()), self.work.refuted):
            self._adopt(better)
        return self.work

    def _adopt(self, choice: Choice) -> None:
        old, new, inner = self.work.key, choice.key, self.declared.dotted_keys
        no_key = "No key of the item's own is declared" if inner else "No key is declared"
        if new.fields == (WHOLE_RECORD,):
            text = (
                f"{no_key}, {choice.fault}, and no field or pair of fields is filled and unique. "
                "So the whole record is the key, and a change shows as a removal and a new item. "
                "Give the items a field that identifies them, and declare it as the key."
            )
        elif old is not None and self.before is not None:
            text = (
                f"The key is now {show_key(new)}, because {choice.fault}. History has been derived again "
                "under it, and the events of the old keys are retracted. Declare a key to keep it fixed."
            )
        elif new == Key():
            text = f"{no_key}, so it is the address, which tells the items apart."
        else:
            text = (
                f"{no_key} and {choice.fault}, so the key is {show_key(new)}: "
                f"{why_key(new)}. `scrapy history suggest` prints declarations that fix it."
            )
        if inner and text.startswith(no_key):
            text += (
                f" The dotted key {inner[0]!r} tells the members of a nested value apart, and is no part of "
                "the item's key. To key the items by such a value, give them a field that holds it, "
                "and declare that as the key."
            )
        is_warning = new.fields == (WHOLE_RECORD,) or (old is not None and self.before is not None)
        refuted = (*self.work.refuted, old) if old is not None and choice.refuted else self.work.refuted
        remarks = [r for r in self.work.remarks if r.run != self.now.run or not r.text.startswith("No key")]
        remarks.append(Remark(self.now.run, text, is_warning))
        self.work = replace(self.work, key=new, bare=False, refuted=refuted, remarks=tuple(remarks))

    def _is_bare(self, key: Key) -> bool:
        """A key that isn't made to identify is content too, and some items are no more than an identifier."""
        if key == Key() and not self.work.noise:
            return False
        others = (
            set(self.now.fields) - set(key.fields) - {path[0] for path in self.work.noise if not path[1:]}
        )
        return not (key.is_identifier and others)

    def _compare(self, before: Sample) -> None:
        old, new = self._table(before), self._table(self.now)
        key = Key(self.declared.key_fields) if self.declared.key_fields else self.work.key or Key()
        pairs = [(old.records[a], new.records[b]) for a, b in new.matches(old, key)] or list(
            by_order(old, new)
        )
        comparison = Comparison(before, self.now, pairs)
        for path, kind in self.work.noise.items():
            if comparison.holds_still(path, kind):
                noise = {other: why for other, why in self.work.noise.items() if other != path}
                self.work = replace(self.work, noise=noise, real=(*self.work.real, path))
                self._say(
                    path, "has kept its values, so it is no noise. It is tracked again, from the start."
                )
        self._note_noise(comparison.noise())

    def _note_noise(self, found: Iterator[tuple[Path, Noise]]) -> None:
        for path, kind in found:
            path = path[:1] if kind is Noise.ORDER else path
            if path in self.work.noise or path in self.work.real or self.declared.speaks_of(path):
                continue
            if kind is Noise.ORDER and any(path[0] in holders(key) for key in self.work.inner_keys):
                continue
            self.work = replace(self.work, noise={**self.work.noise, path: kind})
            effect = "is compared in any order" if kind is Noise.ORDER else "opens no version"
            self._say(path, f"{effect}, because {kind.clause}. A declaration overrules that.")

    def _say(self, path: Path, text: str) -> None:
        if self.declared.tracks_undeclared:
            remark = Remark(self.now.run, f"The field {show_path(path)!r} {text}")
            self.work = replace(self.work, remarks=(*self.work.remarks, remark))


def why_key(key: Key) -> str:
    if len(key.fields) > 1:
        return "no single field would do, and together these are filled and unique"
    if key.fields == (ADDRESS,):
        return "it tells the items apart"
    if key.is_identifier:
        return "it is filled, unique, and named like an identifier"
    return "it is filled and unique, and no field that is named like an identifier would do"
