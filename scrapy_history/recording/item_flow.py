"""An item's way through the pipelines: bound to its page, encoded, and recorded."""

import logging
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from itemadapter import is_item

from scrapy_history.project.declarations import dataset_for, item_values, schema_for
from scrapy_history.recording.session import Session
from scrapy_history.rules.guessing.guess import Guess
from scrapy_history.rules.history.absences import is_failure
from scrapy_history.rules.terms import Flag, State
from scrapy_history.rules.values.codec import TooLarge
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store.interning import Page, digest
from scrapy_history.store.recording.recorder import Fetch, Target

_UNKNOWN_BY_FLAG = (
    (Flag.UNTRACKED, State.UNTRACKED),
    (Flag.CACHED, State.CACHED),
    (Flag.NOT_DUE, State.CARRIED),
)
_STABILITY_SAMPLE = 20
_MOST_UNDECIDED = 1000


@dataclass(slots=True, eq=False)
class Binding:
    """`item` is the object that the spider yielded; pipelines may have made another of it since."""

    item: Any
    fetch: Fetch
    state: State = State.SEEN
    first_key: Any = None
    target: Target | None = None
    data: str | None = None
    recorded: bool = False


# Scrapy takes each item through the pipelines in a context of its own.
_current: ContextVar[Binding | None] = ContextVar("history_binding", default=None)


def current_fetch() -> Fetch | None:
    """That of the item which is on its way through the pipelines."""
    binding = _current.get()
    return binding.fetch if binding else None


class Items:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.targets: dict[type, Target] = {}
        self.wanted = False  # by some pipeline; with none, bindings would only pile up
        self.has_first_pipeline = False
        self._yielded: dict[int, deque[Binding]] = {}
        self._encoded = 0
        self._keys_change = False
        self._dropped_from: list[Fetch] = []

    def bind(self, item: Any, fetch: Fetch) -> None:
        if self.wanted and self._session.recording:
            # A spider may yield one object again and again.
            self._yielded.setdefault(id(item), deque()).append(Binding(item, fetch))

    def bind_to_start(self, item: Any) -> None:
        page = self._session.identities.start_page(self._session.arguments)
        self.bind(item, self._session.visits.made_up(page))

    def enter(self, item: Any) -> Binding:
        binding = self._take(item)
        if binding is None:
            # Only an errback's items get here without passing the spider middlewares.
            fetch = self._session.visits.made_up(
                Page(digest(f"errback {self._session.spider.name}"), "errback")
            )
            binding = Binding(item, fetch, State.FAILED)
        if is_item(item):
            binding.first_key = self._key_values(self._target(type(item)), item_values(item))
        _current.set(binding)
        return binding

    def current(self, item: Any) -> Binding:
        binding = _current.get()
        if binding is None or binding.recorded or (not self.has_first_pipeline and id(item) in self._yielded):
            return self.enter(item)
        return binding

    def encode(self, binding: Binding, item: Any) -> None:
        if not is_item(item):
            # A pipeline that returns nothing has dropped the item, as far as history goes.
            binding.state, item = State.DROPPED, binding.item
            if not is_item(item):
                return
        # A pipeline that turns an item into a dict doesn't make it another kind of item.
        target = binding.target = self._target(type(binding.item if type(item) is dict else item))
        values = item_values(item)
        if binding.state is State.SEEN:
            binding.state = _state(binding.fetch)
            self._learn(binding, target, values)
        try:
            if binding.state is not State.UNTRACKED:
                binding.data = target.schema.encode(values)
                return
        except TooLarge as error:
            binding.state = State.OVERSIZE
            self._session.count("items_not_recorded")
            message = "An item from %s is in your feeds but was not recorded: %s"
            self._session.log(logging.WARNING, message, binding.fetch.page.url, error)
        binding.fetch.flags |= Flag.LOSSY
        binding.data = "{}"
        with suppress(TooLarge):
            names = () if target.schema.whole_record else target.schema.key_fields or ("url",)
            binding.data = target.schema.encode({name: values[name] for name in names if name in values})

    def record(self, binding: Binding) -> None:
        binding.recorded = True
        if binding.target is not None and binding.data is not None:
            self._session.write_observation(binding.target, binding.fetch, binding.data, binding.state)

    def lose(self, item: Any) -> None:
        """A pipeline dropped the item or raised on it."""
        binding = _current.get()
        if binding is None or binding.item is not item:
            binding = self._take(item)
        if binding is None or binding.recorded:
            return
        binding.state = State.DROPPED
        self.encode(binding, item)
        self.record(binding)
        self._dropped_from.append(binding.fetch)
        if self._keys_change or len(self._dropped_from) > _MOST_UNDECIDED:
            self.decide_drops()

    def decide_drops(self) -> None:
        """Where pipelines rewrite keys, a dropped item could have been any of its page's."""
        if self._keys_change or not self._encoded:
            for fetch in self._dropped_from:
                fetch.flags |= Flag.LOSSY
                self._session.write_fetch(fetch)
        self._dropped_from.clear()

    def _take(self, item: Any) -> Binding | None:
        waiting = self._yielded.get(id(item))
        if not waiting:
            return None
        if len(waiting) == 1:
            del self._yielded[id(item)]
        return waiting.popleft()

    def schema_of(self, kind: type) -> Schema:
        config = self._session.config
        dataset = dataset_for(kind, self._session.spider.name, config.dataset)
        return schema_for(kind, config.fields).with_guess(self._session.guesses.get(dataset, Guess()))

    def _target(self, kind: type) -> Target:
        if kind not in self.targets:
            config = self._session.config
            dataset = dataset_for(kind, self._session.spider.name, config.dataset)
            name = None if kind is dict else f"{kind.__module__}:{kind.__qualname__}"
            self.targets[kind] = Target(dataset, self.schema_of(kind), name)
            for field, declared in config.fields.items():
                if field not in self.targets[kind].schema.fields and declared.is_expected:
                    self._session.count(f"unmatched/{field}")
        return self.targets[kind]

    def _key_values(self, target: Target, values: Mapping[str, Any]) -> Any:
        schema = target.schema
        names = values if schema.whole_record else schema.key_fields or ("url",)
        return target.dataset, [values.get(name) for name in names]

    def _learn(self, binding: Binding, target: Target, values: Mapping[str, Any]) -> None:
        self._encoded += 1
        try:
            self._keys_change |= bool(binding.first_key != self._key_values(target, values))
        except Exception:
            self._keys_change = True  # the values can't even be compared
        if self._encoded <= _STABILITY_SAMPLE:
            for name in target.schema.unstable_fields(values):
                self._session.count(f"unstable/{name}")


def _state(fetch: Fetch) -> State:
    for flag, state in _UNKNOWN_BY_FLAG:
        if fetch.flags & flag:
            return state
    return State.FAILED if is_failure(fetch.status) else State.SEEN
