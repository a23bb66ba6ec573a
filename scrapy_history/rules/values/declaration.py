"""What a user declares about one field, and what is wrong with a declaration."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from scrapy_history.errors import UsageError
from scrapy_history.rules.guessing.guess import WHOLE_RECORD
from scrapy_history.rules.values.normalisers import NAMED, Normaliser

Role = Literal["key", "tracked", "overwritten", "ignored"]
ROLES: tuple[Role, ...] = get_args(Role)
# Goes up whenever the same record would get another key or fingerprint.
RULES_VERSION = 1


@dataclass(frozen=True)
class Unavailable:
    """Stands for a callable in a stored schema: reading a store never imports code."""

    identity: str

    def __call__(self, value: Any) -> None:
        return None


@dataclass(frozen=True)
class Declaration:
    role: Role
    normaliser: str | Normaliser | None = None
    optional: bool = False
    question: str | None = None

    @property
    def is_expected(self) -> bool:
        """Whether items that never fill the field point to a mistake."""
        return self.role in ("key", "tracked") and not self.optional

    @property
    def named(self) -> Normaliser | None:
        """Its normaliser, unless that is the user's own."""
        return NAMED[self.normaliser] if isinstance(self.normaliser, str) else None


def parse_declaration(name: str, text: str) -> Declaration:
    role, colon, normaliser = (part.strip() for part in str(text).partition(":"))
    declaration = Declaration(role, normaliser if colon else None)  # type: ignore[arg-type]
    check_declaration(name, declaration)
    return declaration


def check_declaration(name: str, declaration: Declaration) -> None:
    if problem := _problem(name, declaration):
        raise UsageError(f"The field {name!r} {problem}")


def _problem(name: str, declaration: Declaration) -> str | None:
    role, normaliser = declaration.role, declaration.normaliser
    if role not in ROLES:
        return (
            f"has the unknown role {role!r}. Use one of {', '.join(ROLES)}, or a form like 'tracked:price'."
        )
    if name == WHOLE_RECORD and declaration != Declaration("key"):
        return "can only be 'key', which makes the whole record the key. Declare other roles by field name."
    if not isinstance(declaration.optional, bool) or not isinstance(declaration.question, str | None):
        return "has a wrong option. Give optional= True or False, and question= a string."
    if normaliser is None:
        return None
    if not callable(normaliser) and not (isinstance(normaliser, str) and normaliser in NAMED):
        return f"has the unknown normaliser {normaliser!r}. Use one of {', '.join(NAMED)}, or a callable."
    if role in ("overwritten", "ignored"):
        return f"is {role}, so it is never compared. Remove its normaliser, or make it tracked."
    if role == "key" and callable(normaliser):
        return (
            "is a key with a callable normaliser, but keys must be derivable without your code. "
            f"Clean the value in the spider, or use one of {', '.join(NAMED)}."
        )
    return None
