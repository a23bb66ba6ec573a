"""Reading back a container as Python prints it, which is how Scrapy's CSV holds one. Nothing is run."""

import ast
import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

_START = re.compile(r"[\[{(]|[A-Za-z_][\w.]*\(")
_LONGEST = 1_000_000
_TYPES: dict[str, Any] = {
    kind.__name__: kind for kind in (Decimal, UUID, date, datetime, time, timedelta, timezone, set, frozenset)
}


def read_literal(text: str) -> Any:
    """None where the text is no printed container."""
    if len(text) > _LONGEST or not _START.match(text):
        return None
    try:
        value = _value(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, ArithmeticError, AttributeError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, dict | list | tuple | set | frozenset) else None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.List(members) | ast.Tuple(members):
            return list(map(_value, members))
        case ast.Set(members):
            return set(map(_value, members))
        case ast.Dict(keys, values):
            return {key and _value(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Attribute(attr="utc"):
            return UTC
        case ast.Name("nan" | "inf" as name):
            return float(name)
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), arguments, keywords):
            given = list(map(_value, arguments))
            named = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
            if name in _TYPES:
                return _TYPES[name](*given, **named)
            if not given:
                return named  # a nested item, as in Offer(price=5)
    return ast.literal_eval(node)
