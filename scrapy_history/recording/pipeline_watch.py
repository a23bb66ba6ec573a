"""Watching which of the project's pipelines alter or drop items, so that a backfill need not guess."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from itemadapter import is_item
from scrapy import signals
from scrapy.pipelines.media import MediaPipeline

from scrapy_history import _compat
from scrapy_history.project.code_versions import pipeline_version
from scrapy_history.project.declarations import item_values
from scrapy_history.recording.item_context import item_variable
from scrapy_history.recording.session import Session
from scrapy_history.rules.values import codec
from scrapy_history.rules.values.normal_form import is_empty
from scrapy_history.store.recording.pipeline_effects import (
    PipelineEffects,
    field_number,
    keep_pipeline_effects,
)

_MOST_SHAPES = 1000


class _Entry(NamedTuple):
    """An item as it entered a pipeline."""

    kind: type
    item_class: type
    data: str | None


_last_entry = item_variable("history_last_entry", _Entry)


def path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def is_media(kind: type) -> bool:
    return issubclass(kind, MediaPipeline)


def shapes_in(values: Mapping[Any, Any]) -> Iterator[tuple[str, str]]:
    """For each filled field. A pipeline that left `11.50` alone may well clean `£11.50`."""
    return ((str(name), _shape(value)) for name, value in values.items() if not is_empty(value))


def _shape(value: Any) -> str:
    if not isinstance(value, str):
        return f"a value of type {type(value).__name__}"
    if value[0].isspace() or value[-1].isspace():
        return "text with white space around it"
    if value[0] == "<":
        return "markup"
    return "a plain number" if value.replace(".", "", 1).isdigit() else "text"


class PipelineWatch:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._effects: dict[type, PipelineEffects] = {}
        self._met: dict[type, set[Any]] = {}

    def attach(self) -> None:
        """Puts a check between each two of the project's pipelines, up to where history takes the values."""
        crawler = self._session.crawler
        kinds = _compat.pipeline_classes(crawler)
        ours = [kind.__module__ == "scrapy_history.pipelines" for kind in kinds]
        end = next((n for n, kind in enumerate(kinds) if ours[n] and kind.__name__ != "RawBodyPipeline"), 0)
        watched = [n for n in range(end) if not ours[n]]
        if not watched:
            return
        _compat.insert_item_step(crawler, end, self._check(None))
        for n in reversed(watched):
            self._effects[kinds[n]], self._met[kinds[n]] = PipelineEffects(""), set()
            _compat.insert_item_step(crawler, n, self._check(kinds[n]))
        crawler.signals.connect(self._item_dropped, signals.item_dropped)

    def _check(self, entering: type | None) -> Callable[[Any], Any]:
        def check(item: Any) -> Any:
            if self._session.recording:
                self._compare(item, entering)
            return item

        return check

    def _compare(self, item: Any, entering: type | None) -> None:
        left = _last_entry.get()
        data = None
        try:
            if is_item(item) and (self._is_undecided(entering) or (left and self._is_undecided(left.kind))):
                values = item_values(item)
                data = codec.encode(values)
                if entering and len(met := self._met[entering]) < _MOST_SHAPES:
                    met.update(shapes_in(values))
        except Exception:
            data = None  # what can't be compared counts as altered
        if left and self._is_undecided(left.kind):
            effects = self._effects[left.kind]
            effects.altered |= data is None or data != left.data or type(item) is not left.item_class
            if is_media(left.kind) and data and left.data and data != left.data:
                old, new = codec.decode(left.data), codec.decode(data)
                effects.wrote.update(field_number(name) for name in new if old.get(name) != new[name])
        _last_entry.set(_Entry(entering, type(item), data) if entering else None)

    def _is_undecided(self, kind: type | None) -> bool:
        """Whether there is still something to find out about it."""
        return kind is not None and (not self._effects[kind].altered or is_media(kind))

    def _item_dropped(self) -> None:
        if left := _last_entry.get():
            self._effects[left.kind].altered = True

    def keep(self) -> None:
        session = self._session
        for kind, effects in self._effects.items():
            effects.version = pipeline_version(kind, type(session.spider), session.crawler.settings)
            effects.met = set(map(field_number, self._met[kind]))
        if self._effects and session.recording:
            keep_pipeline_effects(
                session.store, session.process.id, {path_of(k): c for k, c in self._effects.items()}
            )
