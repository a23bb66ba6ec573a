"""A name for a user's normaliser that changes when its code does, and only then."""

import dis
import functools
import hashlib
import re
from types import CodeType, FunctionType, MethodType
from typing import Any

from scrapy_history.rules.values.objects import attributes_of, stable_text

_MAX_DEPTH = 8
_LAYOUT_ONLY = frozenset({"NOP", "EXTENDED_ARG", "NOT_TAKEN"})


def identify(function: Any) -> str:
    named = function.func if isinstance(function, functools.partial) else function
    if not hasattr(named, "__qualname__"):
        named = type(named)
    module = getattr(named, "__module__", None) or "builtins"
    digest = hashlib.sha256(ascii(_describe(function, module, _MAX_DEPTH)).encode()).hexdigest()
    return f"{module}.{named.__qualname__}#{digest[:12]}"


def _describe(value: Any, home: str, depth: int) -> Any:
    def inner(part: Any) -> Any:
        return _describe(part, home, depth - 1)

    if depth == 0:
        return type(value).__name__
    if isinstance(value, str | bytes | float | None):
        return value
    if isinstance(value, CodeType):
        return _instructions(value, home)
    if isinstance(value, list | tuple):
        return [inner(member) for member in value]
    if isinstance(value, set | frozenset):
        return sorted(ascii(inner(member)) for member in value)
    if isinstance(value, dict):
        return sorted(ascii(inner(pair)) for pair in value.items())
    if isinstance(value, re.Pattern):
        return value.pattern, value.flags
    if isinstance(value, functools.partial):
        return inner(value.func), inner(value.args), inner(value.keywords)
    if isinstance(value, MethodType):
        return inner(value.__func__), inner(value.__self__)
    if isinstance(value, type):
        return value.__qualname__
    if callable(value) and hasattr(value, "__wrapped__") and not isinstance(value, FunctionType):
        return inner(value.__wrapped__)
    if isinstance(value, FunctionType):
        return inner(_parts(value, home))
    if callable(value) and isinstance(call := type(value).__call__, FunctionType):
        return inner(call), inner({k: v for k, v in attributes_of(value).items() if not k.startswith("_")})
    return getattr(value, "__name__", None) or stable_text(value)


def _instructions(code: CodeType, home: str) -> list[Any]:
    """By value and in order: a docstring shifts the constants' numbers, and layout the jumps' offsets."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _LAYOUT_ONLY]
    jumps = {*dis.hasjrel, *dis.hasjabs}
    return [
        (
            step.opname,
            sum(other.offset < step.argval for other in steps)
            if step.opcode in jumps
            else _describe(step.argval, home, _MAX_DEPTH),
        )
        for step in steps
    ] + [_describe(constant, home, 2) for constant in code.co_consts if isinstance(constant, tuple)]


def _parts(function: FunctionType, home: str) -> list[Any]:
    """Lists, sets and dicts that it reaches by name are left out: they may be caches that fill as it runs."""
    reached = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
    if function.__module__ == home:
        for name in _names(function.__code__):
            value = function.__globals__.get(name)
            if isinstance(value, str | int | float | tuple | frozenset | re.Pattern) or (
                isinstance(value, FunctionType) and value.__module__ == home
            ):
                reached.append(value)
    fixed = [part for part in reached if part is not function and not isinstance(part, list | set | dict)]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *fixed]


def _names(code: CodeType) -> list[str]:
    nested = [name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)]
    return [*code.co_names, *nested]


def _is_filled(cell: Any) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return False
    return True
