"""What the spider middlewares and the pipelines share about items: the page of each, and its dataset."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scrapy_history.project.declarations import dataset_for, schema_for
from scrapy_history.project.held_classes import describe, held_of, own_path, path_of, updated
from scrapy_history.project.held_items import held_in
from scrapy_history.project.nested_classes import Held, with_helpers
from scrapy_history.recording.item_context import item_variable
from scrapy_history.recording.session import Session
from scrapy_history.rules.guessing.guess import Guess
from scrapy_history.rules.terms import Flag, State
from scrapy_history.rules.values.fields import Schema
from scrapy_history.store.recording.recorder import Fetch, Target

_MOST_UNDECIDED = 1000
# The names in a plain mapping may be data, and each new one makes a schema.
_MOST_HELD = 100


@dataclass(slots=True, eq=False)
class Binding:
    """An item and its page. `item` is the object that the spider yielded, which pipelines may replace."""

    item: Any
    fetch: Fetch
    state: State = State.SEEN
    first_key: Any = None
    target: Target | None = None
    data: str | None = None
    recorded: bool = False


current_binding = item_variable("history_binding", Binding)


class ItemFlow:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.targets: dict[type, Target] = {}
        self.has_pipeline = False  # with none of ours, yielded items would only pile up
        self.binds_first = False  # RawBodyPipeline is on
        self.encoded = 0
        self.keys_change = False  # the project's pipelines rewrite keys
        self._held: dict[type, set[tuple[str, type]]] = defaultdict(set)
        self._yielded: dict[int, deque[Binding]] = {}
        self._dropped_from: list[Fetch] = []

    def add(self, item: Any, fetch: Fetch) -> None:
        """The page's callback has yielded the item."""
        if self.has_pipeline and self._session.recording:
            # A spider may yield one object again and again.
            self._yielded.setdefault(id(item), deque()).append(Binding(item, fetch))

    def is_waiting(self, item: Any) -> bool:
        return id(item) in self._yielded

    def take(self, item: Any) -> Binding | None:
        waiting = self._yielded.get(id(item))
        if not waiting:
            return None
        if len(waiting) == 1:
            del self._yielded[id(item)]
        return waiting.popleft()

    def note_drop(self, fetch: Fetch) -> None:
        self._dropped_from.append(fetch)
        if self.keys_change or len(self._dropped_from) > _MOST_UNDECIDED:
            self.decide_drops()

    def decide_drops(self) -> None:
        """Where pipelines rewrite keys, a dropped item could have been any of its page's."""
        if self.keys_change or not self.encoded:
            for fetch in self._dropped_from:
                fetch.flags |= Flag.LOSSY
                self._session.write_fetch(fetch)
        self._dropped_from.clear()

    def note_held(self, kind: type, values: Mapping[str, Any]) -> None:
        """The helpers on the classes in an item's fields count from the first item that has them."""
        for found in held_in(values):
            if found not in self._held[kind] and len(self._held[kind]) < _MOST_HELD:
                known = self._held_by(kind)
                self._held[kind].add(found)
                if self._held_by(kind) != known:
                    self.targets.pop(kind, None)

    def _held_by(self, kind: type) -> Held:
        wanted, seen = (self._dataset_of(kind), path_of(kind)), self._held[kind]
        held: Held = set()
        for dataset, described in self._session.item_classes:
            if (dataset, own_path(described)) == wanted:
                held = updated(held, held_of(described))
        news = {name for name, _ in seen - held}
        return with_helpers(updated(held, {(name, inner) for name, inner in seen if name in news}))

    def schema_of(self, kind: type) -> Schema:
        guess = self._session.guesses.get(self._dataset_of(kind), Guess())
        return schema_for(kind, self._session.config.fields, self._held_by(kind)).with_guess(guess)

    def target(self, kind: type) -> Target:
        if kind not in self.targets:
            name = describe(kind, self._held_by(kind))
            self.targets[kind] = Target(self._dataset_of(kind), self.schema_of(kind), name)
            for field, declared in self._session.config.fields.items():
                if field not in self.targets[kind].schema.fields and declared.is_expected:
                    self._session.count(f"unmatched/{field}")
        return self.targets[kind]

    def _dataset_of(self, kind: type) -> str:
        return dataset_for(kind, self._session.spider.name, self._session.config.dataset)
