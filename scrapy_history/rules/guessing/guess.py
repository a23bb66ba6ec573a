"""The part of a schema that was found in the data and not declared."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

# A field, or the names that lead to one inside it. Lists on the way have no name.
Path = tuple[str, ...]
# In a guessed key it stands for the item's `url` field, or else the address requested.
ADDRESS = "url"
WHOLE_RECORD = "*"


@dataclass(frozen=True)
class Guess:
    """`bare` says that a record with nothing but its key is an item, and no extraction error.

    `inner_keys` are the dotted keys that tell a field's members apart. Any other is a flat field of the item.
    """

    key: tuple[str, ...] = (ADDRESS,)
    fragment: bool = False
    bare: bool = False
    noise: tuple[Path, ...] = ()
    unordered: tuple[str, ...] = ()
    inner_keys: tuple[str, ...] = ()

    def describe(self) -> dict[str, Any]:
        """Empty for the guess that a dataset starts with."""
        first = asdict(Guess())
        return {name: value for name, value in asdict(self).items() if value != first[name]}

    @classmethod
    def described(cls, parts: Mapping[str, Any]) -> "Guess":
        return cls(**{name: _frozen(value) for name, value in parts.items()})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def without(value: Any, path: Path) -> Any:
    """A copy that lacks what the path leads to."""
    if isinstance(value, list | tuple):
        return [without(member, path) for member in value]
    if not isinstance(value, dict) or path[0] not in value:
        return value
    rest = {name: member for name, member in value.items() if name != path[0]}
    return rest | {path[0]: without(value[path[0]], path[1:])} if path[1:] else rest


def show_path(path: Path) -> str:
    return ".".join(path)
