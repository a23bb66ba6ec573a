"""Finds the helpers on an item class, and refuses those that stand where they would do nothing."""

import builtins
import dataclasses
import inspect
import re
import sys
import typing
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import UnionType
from typing import Annotated, Any, ForwardRef

from itemadapter import ItemAdapter

from scrapy_history import declare
from scrapy_history.declare import METADATA_KEY
from scrapy_history.errors import UsageError
from scrapy_history.rules.values.declaration import Declaration, check_declaration

_HELPERS = (declare.key, declare.tracked, declare.overwritten, declare.ignored)
_HELPER_CALL = re.compile(r"Annotated\[.*\b(?:key|tracked|overwritten|ignored)\(", re.DOTALL)
_READ_BY_SCRAPY = ("input_processor", "output_processor", "serializer")
_TRANSPARENT = (typing.Union, UnionType, typing.Final, typing.Required, typing.NotRequired)
_MAX_NESTING = 20
_WHERE = (
    "Write `name = tracked()` on a scrapy.Item, `field(metadata=tracked())` on a dataclass or attrs class, "
    "or `name: Annotated[str, tracked()]` on those and on pydantic models. Dict items use HISTORY_FIELDS."
)


def field_names(item_class: type) -> list[str] | None:
    if not ItemAdapter.is_item_class(item_class):
        return None
    return ItemAdapter.get_field_names_from_class(item_class)


def is_marker(name: str, value: Any) -> bool:
    if any(value is helper for helper in _HELPERS):
        raise UsageError(f"The field {name!r} names a helper without calling it. Write {value.__name__}().")
    return isinstance(value, Mapping) and isinstance(value.get(METADATA_KEY), Declaration)


def declaration_in(name: str, marker: Mapping[str, Any]) -> Declaration:
    declaration: Declaration = marker[METADATA_KEY]
    # Anything else passes as metadata, so these slips would be silent.
    if "normalizer" in marker:
        raise UsageError(f"The field {name!r} has the option normalizer=. Spell it normaliser=.")
    check_declaration(name, declaration)
    return declaration


def declarations_on(item_class: type) -> dict[str, Declaration]:
    names = field_names(item_class) or []
    for name, value in _defaults(item_class):
        # A stray comma after a helper makes a tuple of it.
        if is_marker(name, value[0] if type(value) is tuple and len(value) == 1 else value):
            raise UsageError(
                f"The field {name!r} has a helper as its value, which declares nothing. {_WHERE}"
            )
    markers = {name: _in_metadata(item_class, name) for name in names}
    for name, (annotation, owner) in _annotations(item_class).items():
        for marker in _in_annotation(name, annotation, owner):
            if name not in markers:
                raise UsageError(f"{name!r} has a helper, but is not a field of an item class. {_WHERE}")
            markers[name].append(marker)
    declarations: dict[str, Declaration] = {}
    for name, found in markers.items():
        for marker in found:
            if declarations.setdefault(name, declaration_in(name, marker)) != marker[METADATA_KEY]:
                raise UsageError(f"The field {name!r} is declared twice, in different ways. Keep one helper.")
    return declarations


def annotated_classes(item_class: type) -> dict[str, list[type]]:
    """By field, the item classes that its annotation names, as `list[Variant] | None` does."""
    names = field_names(item_class) or []
    return {
        name: classes
        for name, (annotation, owner) in _annotations(item_class).items()
        if name in names and (classes := list(_classes_in(annotation, owner, set())))
    }


def _classes_in(annotation: Any, owner: type, aliases: set[object]) -> Iterator[type]:
    """`aliases` are those that have been followed, since one may name itself."""
    if isinstance(annotation, ForwardRef):
        annotation = annotation.__forward_arg__
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, str) or type(annotation).__name__ == "TypeAliasType":
        if annotation not in aliases:
            aliases.add(annotation)
            with suppress(NameError):  # an alias is evaluated only now
                parts = (
                    _evaluated(annotation, owner)[0] if isinstance(annotation, str) else annotation.__value__,
                )
    elif origin is Annotated:
        parts = parts[:1]
    elif origin is typing.Literal:
        parts = ()
    elif isinstance(kind := origin or annotation, type) and _has_fields(kind):
        yield kind
    for part in parts:
        yield from _classes_in(part, owner, aliases)


def _has_fields(kind: type) -> bool:
    return not isinstance(kind, _Unresolved) and bool(field_names(kind))


def _pydantic_fields(item_class: type) -> Mapping[str, Any]:
    if not any(base.__module__.partition(".")[0] == "pydantic" for base in item_class.__mro__):
        return {}
    fields: Mapping[str, Any] = getattr(item_class, "model_fields", None) or vars(item_class).get(
        "__fields__", {}
    )
    return fields


def _defaults(item_class: type) -> Iterator[tuple[str, Any]]:
    fields: list[Any] = list(getattr(item_class, "__attrs_attrs__", ()))
    if dataclasses.is_dataclass(item_class):
        fields += dataclasses.fields(item_class)
    yield from ((field.name, field.default) for field in fields)
    yield from ((name, field.default) for name, field in _pydantic_fields(item_class).items())
    for owner in item_class.__mro__:
        yield from ((name, value) for name, value in vars(owner).items() if not name.startswith("_"))


def _in_metadata(item_class: type, name: str) -> list[Mapping[str, Any]]:
    metadata = ItemAdapter.get_field_meta_from_class(item_class, name)
    if is_marker(name, metadata.get("json_schema_extra")):
        raise UsageError(
            f"The field {name!r} has a helper in json_schema_extra, where it breaks model_json_schema(). "
            f"Write `{name}: Annotated[str, tracked()]`."
        )
    return [metadata] if METADATA_KEY in metadata else []


def _annotations(item_class: type) -> dict[str, tuple[Any, type]]:
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):  # Annotations are lazy there, and may name what isn't imported.
        from annotationlib import Format

        options["format"] = Format.FORWARDREF
    found = {
        name: (annotation, owner)
        for owner in reversed(item_class.__mro__)
        for name, annotation in inspect.get_annotations(owner, **options).items()
    }
    # pydantic has resolved its own, also those that name a function's local variables.
    for name, field in _pydantic_fields(item_class).items():
        if not hasattr(field, "metadata"):  # pydantic 1
            continue
        annotation = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
        found[name] = annotation, found.get(name, (None, item_class))[1]
    return found


def _in_annotation(name: str, annotation: Any, owner: type, depth: int = 0) -> list[Mapping[str, Any]]:
    if depth > _MAX_NESTING:
        return []
    if isinstance(annotation, str | ForwardRef):
        text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
        return _in_text(name, text, owner, depth)
    if type(annotation).__name__ == "TypeAliasType":
        return _in_annotation(name, annotation.__value__, owner, depth + 1)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        markers = [_bare(name, extra) for extra in arguments[1:] if is_marker(name, extra)]
        return markers + _in_annotation(name, arguments[0], owner, depth + 1)
    if origin in _TRANSPARENT:
        return [marker for part in arguments for marker in _in_annotation(name, part, owner, depth + 1)]
    # Names and aliases inside a container aren't followed: they may be recursive.
    if any(_in_annotation(name, part, owner, depth + 1) for part in arguments if typing.get_origin(part)):
        raise UsageError(
            f"The field {name!r} has a helper on its members. "
            "Put it on the whole field, as in Annotated[list[str], tracked()]."
        )
    return []


def _bare(name: str, marker: Mapping[str, Any]) -> Mapping[str, Any]:
    for option in _READ_BY_SCRAPY:
        if option in marker:
            raise UsageError(
                f"The field {name!r} has {option}= inside Annotated, where Scrapy never looks. Use "
                "field(metadata=tracked(...)) on a dataclass or attrs class, or set it on the loader."
            )
    return marker


class _Unresolved(type):
    """Stands for a name that is imported only for type checkers."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, _: Any) -> Any:
        return cls

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls


class _Names(ChainMap[str, Any]):
    missed = False

    def __missing__(self, name: str) -> Any:
        self.missed = True
        return _Unresolved(name, (), {})


def _evaluated(text: str, owner: type) -> tuple[Any, bool]:
    """The annotation, and whether it is whole.

    Not typing.get_type_hints(), where one name that isn't imported hides every field's helper.
    """
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    names = _Names(module, vars(builtins), dict(vars(owner)))
    try:
        annotation = eval(text, module, names)
    except Exception:
        annotation = None
    return annotation, not (names.missed or annotation is None)


def _in_text(name: str, text: str, owner: type, depth: int) -> list[Mapping[str, Any]]:
    annotation, is_whole = _evaluated(text, owner)
    markers = _in_annotation(name, annotation, owner, depth + 1)
    if not markers and not is_whole and _HELPER_CALL.search(text):
        raise UsageError(
            f"The field {name!r} has the annotation {text!r}, which can't be evaluated. "
            "Import Annotated and the helper at the top of the module, outside `if TYPE_CHECKING`."
        )
    return markers
