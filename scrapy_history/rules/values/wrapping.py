"""Values as people want to see them, where an ItemLoader left each in a list."""

from typing import Any


def unwrapped(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value
