"""`skip_unchanged`. A wrapper is the same kind of function as its callback, since Scrapy tells by that."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial, wraps
from typing import Any, TypeVar, cast, overload

from scrapy_history.errors import UsageError
from scrapy_history.skipping.parts import Part
from scrapy_history.skipping.skipper import Call, decorated

F = TypeVar("F", bound=Callable[..., Any])
Callback = Callable[..., Any]
Begin = Callable[[tuple[Any, ...], dict[str, Any]], Call | None]

_FORMS: dict[str, Callable[[list[Any]], Any]] = {
    "one": lambda members: members[0],
    "list": list,
    "tuple": tuple,
    "iterator": iter,
}


@overload
def skip_unchanged(callback: F, /) -> F: ...
@overload
def skip_unchanged(*, css: str | None = None, xpath: str | None = None) -> Callable[[F], F]: ...
def skip_unchanged(callback: Any = None, /, *, css: str | None = None, xpath: str | None = None) -> Any:
    """Give the callback's stored output again while the text of the chosen part of the page is unchanged."""
    part = Part(css, xpath)

    def decorate(function: F) -> F:
        if not inspect.isfunction(function):
            raise UsageError(f"skip_unchanged got {function!r}, not a callback. Name a selector: css=...")
        name = f"{function.__module__}.{function.__qualname__}"
        decorated.add(name)
        return cast(F, wraps(function)(_wrap(function, partial(Call.of, name, part))))

    return decorate if callback is None else decorate(callback)


def _wrap(callback: Callback, begin: Begin) -> Callback:
    if inspect.isasyncgenfunction(callback):
        return _async_generator(callback, begin)
    if inspect.iscoroutinefunction(callback):
        return _coroutine(callback, begin)
    return (_generator if inspect.isgeneratorfunction(callback) else _function)(callback, begin)


def _function(callback: Callback, begin: Begin) -> Callback:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        if call and (stored := call.stored_output()):
            return _FORMS[stored[0]](stored[1])
        return _noted(call, callback(*args, **kwargs))

    return wrapper


def _coroutine(callback: Callback, begin: Begin) -> Callback:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        if call and (stored := call.stored_output()):
            return _FORMS[stored[0]](stored[1])
        return _noted(call, await callback(*args, **kwargs))

    return wrapper


def _generator(callback: Callback, begin: Begin) -> Callback:
    def wrapper(*args: Any, **kwargs: Any) -> Iterator[Any]:
        call = begin(args, kwargs)
        stored = call and call.stored_output()
        yield from stored[1] if stored else _noted(call, callback(*args, **kwargs))

    return wrapper


def _async_generator(callback: Callback, begin: Begin) -> Callback:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        call = begin(args, kwargs)
        if call and (stored := call.stored_output()):
            for member in stored[1]:
                yield member
        else:
            async for member in callback(*args, **kwargs):
                yield call.note(member) if call else member
            if call:
                call.keep("iterator")

    return wrapper


def _noted(call: Call | None, output: Any) -> Any:
    if call is None:
        return output
    if isinstance(output, Iterator):
        return _noting(call, output)
    several = type(output) in (list, tuple)
    for member in output if several else [output]:
        call.note(member)
    call.keep(type(output).__name__ if several else "one")
    return output


def _noting(call: Call, output: Iterator[Any]) -> Iterator[Any]:
    for member in output:
        yield call.note(member)
    call.keep("iterator")
