"""Addresses: one spelling for each, and no secrets in any."""

import re
from functools import lru_cache
from hashlib import sha256
from urllib.parse import quote, unquote, unquote_plus, urlsplit

from w3lib.url import canonicalize_url

from scrapy_history.rules.http.randomness import is_random
from scrapy_history.rules.http.secrets import SHAPE, Kind, kind_in_address, names_a_session
from scrapy_history.rules.http.url_keys import REDACTED as REDACTED
from scrapy_history.rules.http.url_keys import blanked, stripped
from scrapy_history.rules.values.codec import storable

_DEFAULT_PORTS = {"http": 80, "https": 443, "ftp": 21}
_USER = re.compile(r"(?:(?<=://)|(?<=^//))([^/?#]*)@")
_WORD = re.compile(r"""(?<![^\s<>])[^\s<>]*[^\s<>'",;.)]""")
_SCHEME = re.compile(r"\s*[\w+.-]*:?//")
_STARTS_AS_QUERY = re.compile(r"[^/?#;=]*=")
_IN_PATH = re.compile("([/;])")
# A password may hold ? or ;, so those end a value only where a name follows.
_IN_QUERY = re.compile(r"(^\?|[&#]|[?;](?=[^=&#?;]+=))")
_MEMBER = re.compile(r"""(["']([\w.-]+)["'][\s+]*:[\s+]*(["']))((?:\\.|(?!\3).)*)""")
_STAND_IN = re.compile(f"{REDACTED}-[0-9a-f]{{12}}")
_MARK = re.compile(f"{_STAND_IN.pattern}|{REDACTED}")
_BLANK_PARAMETER = re.compile(f"([?&;])([^=?&;#/]+)={REDACTED}(?!-)(&?)")
# Of addresses within addresses. What lies deeper is replaced unread.
_DEEPEST = 30
_AUTHORITY = re.compile(r"^([a-z][a-z0-9+.-]*)://([^/?#]*)")
_ALREADY_NORMAL = re.compile(
    r"https?://[a-z0-9-]{1,63}(?:\.[a-z0-9-]{1,63})*(?::(?!80/|443/)\d+)?/[\w/~-]*", re.A
)


def redact_url(url: str) -> str:
    """What is no secret keeps its spelling."""
    return _redact(storable(url), 0)


def redact_text(text: str) -> str:
    """For a header or a sentence, in which an address ends at a space, a bracket or a quote."""
    text = _WORD.sub(lambda found: redact_url(found[0]), _redact_members(text, 0))
    return _redact_shapes(text)


def _redact(text: str, depth: int) -> str:
    if depth > _DEEPEST:
        return _stand_in(text)
    if "@" in text:
        text = _USER.sub(lambda found: _redact_user(found, depth), text)
    text = _redact_members(text, depth)
    if "=" in text or "%" in text:
        text = "".join(_redact_piece(piece, depth) for piece in _pieces(text))
    return _redact_shapes(text)


def _redact_members(text: str, depth: int) -> str:
    """Of JSON, or of a dict as Python prints it."""
    if '"' not in text and "'" not in text:
        return text
    return _MEMBER.sub(lambda found: found[1] + _redact_value(found[2], found[4], depth), text)


def _redact_shapes(text: str) -> str:
    return SHAPE.sub(lambda found: _stand_in(found[0]), text)


def _pieces(text: str) -> list[str]:
    """The segments of the path and the parameters, and what stands between them."""
    path = "" if _STARTS_AS_QUERY.match(text) else re.split("[?#]", text, maxsplit=1)[0]
    return _IN_PATH.split(path) + _IN_QUERY.split(text[len(path) :])


def _redact_user(found: re.Match[str], depth: int) -> str:
    """An API takes its key as the user's name, mostly with an empty password."""
    user, colon, password = found[1].partition(":")
    if (colon and password.lower() in ("", "x")) or is_random(unquote(user)) or SHAPE.search(user):
        return f"{REDACTED}@"
    # Within another address, a mark shows that something must be filled in.
    is_inner = depth or not _SCHEME.fullmatch(found.string, 0, found.start())
    return f"{user}:{REDACTED}@" if colon and is_inner else f"{user}@"


def _redact_piece(piece: str, depth: int) -> str:
    name, equals, value = piece.partition("=")
    if not equals:
        return _redact_within(piece, depth)
    return f"{_redact_within(name, depth)}={_redact_value(name, value, depth)}"


def _redact_value(name: str, value: str, depth: int) -> str:
    # Redacting twice must change nothing, and a stand-in looks like a secret.
    if kind := kind_in_address(unquote_plus(name), _MARK.sub("", unquote(value))):
        return _stand_in(unquote(value)) if kind is Kind.POSSIBLE else REDACTED
    return _redact(value, depth + 1) if "=" in value else _redact_within(value, depth)


def _redact_within(text: str, depth: int) -> str:
    if "%" not in text or (plain := unquote(text, errors="surrogateescape")) == text:
        return text
    redacted = _redact(plain, depth + 1)
    return text if redacted == plain else quote(storable(redacted), safe="")


def _stand_in(value: str) -> str:
    """For what may name its page, so that two pages stay two."""
    return f"{REDACTED}-{sha256(storable(value).encode()).hexdigest()[:12]}"


def has_stand_in(text: str) -> bool:
    return _STAND_IN.search(text) is not None


def with_secrets_of(url: str, other: str) -> str | None:
    """Fills a redacted address in from another of its site. None if that lacks a secret which it needs."""
    if "@" in origin_of(url) and site_of(url) == site_of(other):
        url = origin_of(other) + url[len(origin_of(url)) :]
    if REDACTED not in url:
        return url
    given = {redact_url(piece): piece for piece in _pieces(other)}
    filled = "".join(given.get(piece, piece) if REDACTED in piece else piece for piece in _pieces(url))
    filled = _BLANK_PARAMETER.sub(_without_session, filled)
    return None if REDACTED in filled else filled


def _without_session(found: re.Match[str]) -> str:
    before, name, after = found.groups()
    if not names_a_session(name):
        return found[0]
    return after if before == ";" else before if after else ""


def _without_default_port(match: re.Match[str]) -> str:
    return f"{match[1]}://{match[2].removesuffix(f':{_DEFAULT_PORTS.get(match[1])}')}"


def normalise_url(url: str, keep_fragment: bool = False) -> str:
    if _ALREADY_NORMAL.fullmatch(url):
        return url
    if keep_fragment and (fragment := blanked(url.strip()).partition("#")[2]):
        return f"{normalise_url(url)}#{fragment}"
    url = stripped(url.strip())
    try:
        return _AUTHORITY.sub(_without_default_port, canonicalize_url(url))
    except ValueError:
        return url


def origin_of(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])


def without_user(url: str) -> str:
    origin = origin_of(url)
    return _USER.sub("", origin) + url[len(origin) :] if "@" in origin else url


def site_of(url: str) -> str:
    """The same before and after redaction, as an origin isn't."""
    return without_user(origin_of(url))


def host_of(url: str) -> str:
    """Empty where the address has no readable host."""
    return _host_of(origin_of(url))


@lru_cache(maxsize=1024)
def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return ""
    if ":" in host:
        host = f"[{host}]"
    return storable(host if port in (None, _DEFAULT_PORTS.get(parts.scheme)) else f"{host}:{port}")
