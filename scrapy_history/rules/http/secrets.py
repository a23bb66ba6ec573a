"""What a secret is: by the parts of its name, and by the shape of its value."""

import re
from enum import Enum, auto
from functools import lru_cache

from scrapy_history.rules.http.randomness import SHORTEST_TOKEN, is_random, is_readable
from scrapy_history.rules.http.url_keys import is_always_blanked


class Kind(Enum):
    CREDENTIAL = auto()
    POSSIBLE = auto()  # it may as well be what names the page


class _Name(Enum):
    CREDENTIAL = auto()  # api_key
    SESSION = auto()  # PHPSESSID
    TOKEN = auto()  # token, shop_token
    KEY = auto()  # key, shop_key, ticket
    AMBIGUOUS = auto()  # session, token_count
    PAGING = auto()  # nextPageToken, sort_key
    OTHER = auto()


_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# What may follow the part that says what a thing is, as in password_confirmation or X-Jwt-Assertion.
_TRAILING = frozenset("v value hash str string assertion confirm confirmation header param".split())  # noqa: SIM905
# These two read the parts joined, as many names come: apikey, APIKEY.
_PASSWORD = r"pass(?:word|wd|phrase|code)|pwd"
_CREDENTIAL = re.compile(
    rf"(?:{_PASSWORD}|secret|jwt|bearer|[cx]srf|(?:csrfmiddleware|authenticity)token"
    r"|(?:api|app|access|auth|refresh|private|bearer|session|security|secret|subscription|consumer|client"
    r"|licen[cs]e|[cx]srf|jwt|login|verification|developer|master|signing)(?:key|token))$"
    r"|^(?:x|proxy)?(?:authorization|idtoken|(?:set)?cookie|sig|(?:aws)?accesskeyid"
    r"|(?:oauth|amz|goog)?signature|(?:amz|goog)credential)$"
)
_SESSION = re.compile(r"x?(?:(?:php|j|aspnet)?sess(?:ion)?id|aspsessionid\w*|oscsid|zenid|cfid|cftoken)")
# A conference has sessions with ids too. The other names are those of web frameworks.
_ANY_SESSION = re.compile(r"sess(?:ion)?[-_.]?id", re.IGNORECASE)
_TOKEN = re.compile(r"(?:token|cookies?|authorization|authentication|^o?auth|^pass|^pw|^creds|credentials)$")
_KEY_OR_SESSION = re.compile(r"(?:^|[a-z]{3})key|sid|ticket")
_TELLING = re.compile(
    r"secret|password|jwt|[cx]srf|signature|hmac|credential|\w*sess(?:ion)?(?:id)?|(?:api|access)key"
)
# A key or a token of one of these is a place in a list, or a thing in it.
_PAGING = re.compile(
    r"page|paging|pagination|next|prev|previous|cursor|continuation|continue|scroll|skip|after|before|start"
    r"|last|resume|resumption|sync|delta|sort|order|group|partition|row|range|filter|cache|surrogate"
    r"|primary|product|item|category"
)

# What is a credential wherever it stands: a JSON Web Token, the value of an Authorization header, and the
# keys of Google, AWS, GitHub, GitLab, Slack, Stripe and Telegram.
SHAPE = re.compile(
    r"(?<![\w-])(?:eyJ[\w-]{2,}\.[\w-]*\.[\w-]+(?:\.[\w-]+)*"
    r"|(?:Bearer[ +](?=[a-z]*[0-9._-]|\w{10})|bearer[ +](?=\w{16}))[\w.~+/=-]{6,}"
    r"|Basic (?=[A-Z]?[a-z]*[0-9A-Z])[A-Za-z0-9+/]{12,}=*$"
    r"|AIza[\w-]{35}|A[KS]IA[0-9A-Z]{16}\b|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|xox[a-z]-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|bot\d{6,}:[\w-]{30,})",
    re.ASCII,
)
_FLAG = re.compile("true|false|yes|no", re.IGNORECASE)
_SMALL_NUMBER = re.compile(r"\d{1,6}")
_ONE_WORD = re.compile(r"[A-Z]?[a-z]{1,15}|\d{1,6}(?:[-/.]\d{1,4})?")
_SLUG = re.compile(r"[\w .,+-]+")


@lru_cache(maxsize=4096)
def _read(name: str) -> _Name:
    """The last part says what a thing is, and those before it of what: token_count is no token."""
    parts = [part.lower() for part in _PART.findall(name)]
    while parts[1:] and parts[-1] in _TRAILING:
        parts.pop()
    joined = "".join(parts)
    if _SESSION.fullmatch(joined):
        return _Name.SESSION
    if _CREDENTIAL.search(joined):
        return _Name.CREDENTIAL
    if not parts:
        return _Name.OTHER
    if joined.endswith(("key", "token")) and any(
        _PAGING.fullmatch(part.removesuffix("token").removesuffix("key").removeprefix("next") or part)
        for part in parts
    ):
        return _Name.PAGING
    if _TOKEN.search(parts[-1]):
        return _Name.TOKEN
    if any(_TELLING.fullmatch(part) or _TOKEN.search(part) for part in parts) or (
        "apikey" in joined or "accesskey" in joined
    ):
        return _Name.AMBIGUOUS
    return _Name.KEY if _KEY_OR_SESSION.fullmatch(parts[-1][-6:]) else _Name.OTHER


def names_a_session(name: str) -> bool:
    """Its id is a credential that a site also does without."""
    return _read(name) is _Name.SESSION


def kind_in_address(name: str, value: str) -> Kind | None:
    """A parameter may be all that tells two pages apart, so it takes evidence to call it a credential."""
    named = _read(name)
    if not value or named in (_Name.OTHER, _Name.PAGING) or _FLAG.fullmatch(value):
        return None
    if SHAPE.fullmatch(value):
        return Kind.CREDENTIAL
    if named is _Name.SESSION:
        if _SMALL_NUMBER.fullmatch(value):
            return None
        return Kind.POSSIBLE if _ANY_SESSION.fullmatch(name) and not is_random(value) else Kind.CREDENTIAL
    if named is _Name.CREDENTIAL:
        # A password would be guessed from its hash.
        is_sure = is_always_blanked(name) or re.search(_PASSWORD, name.lower()) or is_random(value)
        return Kind.CREDENTIAL if is_sure else Kind.POSSIBLE
    if name.lower() in ("pass", "pw"):
        is_harmless = bool(_SMALL_NUMBER.fullmatch(value))
    elif named is _Name.TOKEN:
        is_harmless = bool(_SLUG.fullmatch(value)) and is_readable(value)
    else:
        is_harmless = len(value) < SHORTEST_TOKEN or is_readable(value)
    return None if is_harmless else Kind.POSSIBLE


def is_secret(name: str, value: object) -> bool:
    """For a request's header, an argument, a setting or data. In doubt, all but a word or a number is."""
    named = _read(name)
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    if named is _Name.PAGING or (isinstance(text, str | bool) and _FLAG.fullmatch(str(text))):
        return False
    if isinstance(text, str) and SHAPE.fullmatch(text.strip()):
        return True
    if named in (_Name.KEY, _Name.AMBIGUOUS):
        # A bare key mostly names a record.
        return is_random(str(text)) if name == "key" else not _ONE_WORD.fullmatch(str(text))
    return named is not _Name.OTHER


def is_secret_in_answer(name: str, value: str) -> bool:
    """For a response's header. Sites also label pages with keys, and say yes or no with a digit."""
    is_label = _read(name) is _Name.KEY and is_readable(value) and not SHAPE.search(value)
    return not (is_label or (len(value) == 1 and value.isdigit())) and is_secret(name, value)
