"""What a user declares about one field, and what is wrong with a declaration."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from scrapy_history.errors import UsageError
from scrapy_history.rules.guessing.guess import WHOLE_RECORD
from scrapy_history.rules.values.normalisers import NAMED, OF_AMOUNTS, OF_DATES, Normaliser, with_options

Role = Literal["key", "tracked", "overwritten", "ignored"]
ROLES: tuple[Role, ...] = get_args(Role)
# Goes up whenever the same record would get another key or fingerprint, but for `may_be_reread` fields.
RULES_VERSION = 1
DECIMAL_MARKS = (".", ",")
_DAY_FIRST = {None: None, "day": True, "month": False}
_FLAGS = {"true": True, "false": False}
_EXAMPLES = "'tracked:price:decimal_mark=,' or 'tracked:date:day_first=true'"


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
    decimal_mark: str | None = None
    # "day" or "month", whichever comes first. A stored schema leaves out options that are False.
    date_order: str | None = None
    # For a helper on a nested class, the dotted field that holds the class.
    owner: str | None = None

    def speaks_for(self, holder: str) -> bool:
        """Whether it has a say on the undeclared fields there. A nested class has none outside itself."""
        return self.owner is None or f"{holder}.".startswith(f"{self.owner}.")

    @property
    def day_first(self) -> bool | None:
        return _DAY_FIRST[self.date_order]

    @property
    def is_expected(self) -> bool:
        """Whether items that never fill the field point to a mistake."""
        return self.role in ("key", "tracked") and not self.optional

    @property
    def named(self) -> Normaliser | None:
        """Its normaliser, unless that is the user's own."""
        return self._named(plain=self.role == "key")

    @property
    def named_in_key(self) -> Normaliser | None:
        """As `named`, for a value that goes into a key: a better reader must not make it another item."""
        return self._named(plain=True)

    def _named(self, plain: bool) -> Normaliser | None:
        if not isinstance(self.normaliser, str):
            return None
        return with_options(self.normaliser, self.decimal_mark, self.day_first, plain)

    @property
    def may_be_reread(self) -> bool:
        """Whether another release, of this package or of a library, may give a value another normal form."""
        return self.role == "tracked" and self.normaliser in ("price", *OF_DATES)

    @property
    def option(self) -> tuple[str, str | bool] | None:
        """Its normaliser's option, as a helper takes it."""
        if self.day_first is not None:
            return "day_first", self.day_first
        return ("decimal_mark", self.decimal_mark) if self.decimal_mark else None


def date_order(day_first: object) -> str | None:
    """A wrong value is kept, to be reported once the field's name is known."""
    if isinstance(day_first, bool):
        return "day" if day_first else "month"
    return None if day_first is None else repr(day_first)


def option_text(option: tuple[str, str | bool] | None) -> str:
    """What follows the normaliser in a declaration's text."""
    return f":{option[0]}={str(option[1]).lower()}" if option else ""


def parse_declaration(name: str, text: str) -> Declaration:
    """`role[:normaliser[:option=value]]`."""
    role, *rest = (part.strip() for part in str(text).split(":"))
    options: dict[str, Any] = {}
    for part in rest[1:]:
        option, equals, value = (word.strip() for word in part.partition("="))
        if option == "decimal_mark":
            options["decimal_mark"] = value
        elif option == "day_first":
            options["date_order"] = date_order(_FLAGS.get(value.lower(), value) if equals else True)
        else:
            raise UsageError(
                f"The field {name!r} has the unknown option {part!r}. Write it like {_EXAMPLES}."
            )
    declaration = Declaration(role, rest[0] if rest else None, **options)  # type: ignore[arg-type]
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
    if isinstance(normaliser, str) and "=" in normaliser:
        return f"has an option where its normaliser should be: {normaliser!r}. Write it like {_EXAMPLES}."
    if normaliser is None:
        return _option_problem(declaration)
    if not callable(normaliser) and not (isinstance(normaliser, str) and normaliser in NAMED):
        return f"has the unknown normaliser {normaliser!r}. Use one of {', '.join(NAMED)}, or a callable."
    if role in ("overwritten", "ignored"):
        return f"is {role}, so it is never compared. Remove its normaliser, or make it tracked."
    if role == "key" and callable(normaliser):
        return (
            "is a key with a callable normaliser, but keys must be derivable without your code. "
            f"Clean the value in the spider, or use one of {', '.join(NAMED)}."
        )
    return _option_problem(declaration)


def _option_problem(declaration: Declaration) -> str | None:
    if declaration.decimal_mark not in (None, *DECIMAL_MARKS):
        return f"has decimal_mark={declaration.decimal_mark!r}. Give '.' or ','."
    if declaration.date_order not in _DAY_FIRST:
        return f"has day_first={declaration.date_order}. Give True or False."
    for option, given, readers in (
        ("decimal_mark", declaration.decimal_mark, OF_AMOUNTS),
        ("day_first", declaration.date_order, OF_DATES),
    ):
        if given and declaration.normaliser not in readers:
            return (
                f"has {option}=, which only the normalisers {readers[0]!r} and {readers[1]!r} take. "
                f"Remove it, or declare the field like tracked({readers[0]!r}, {option}=...)."
            )
    return None
