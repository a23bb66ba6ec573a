"""Addresses: one spelling for each, and no secrets in any."""

import re
from functools import lru_cache
from urllib.parse import unquote_plus, urlsplit

from w3lib.url import canonicalize_url

from scrapy_history.rules.codec import storable

REDACTED = "REDACTED"

_DEFAULT_PORTS = {"http": 80, "https": 443, "ftp": 21}
# Names are matched in lower case. Bare "token", "key" and "sid" often name a page or a product, so they stay.
_SECRET = re.compile(
    r"(?:x[-_])?(?:api[-_]?(?:key|token|secret)|app[-_]?(?:key|secret)|access[-_]?(?:token|key)"
    r"|(?:auth|oauth|refresh|id|private|bearer|session|security)[-_]?token|(?:client|consumer)[-_]?secret"
    r"|secret(?:[-_]?key)?|(?:auth|private|subscription|consumer)[-_]?key|pass(?:word|wd)|pwd|authorization|jwt"
    r"|(?:oauth_)?signature|sig|awsaccesskeyid|(?:amz|goog)-(?:signature|credential|security-token))"
)
# Under those bare names: Google's, GitHub's, Slack's and Stripe's keys, and JSON Web Tokens.
_SECRET_VALUE = re.compile(
    r"AIza[\w-]{35}|gh[pousr]_\w{30,}|xox[a-z]-[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|eyJ[\w-]+\.eyJ[\w-]+\.[\w-]+"
)
_NOISE = re.compile(
    r"utm_\w+|(?:g|d|fb|ms|y|tt|tw)clid|msclkid|gclsrc|[gw]braid|gad_(?:source|campaignid)|srsltid|igshid"
    r"|mc_[ce]id|_ga|_gl|_hsenc|_hsmi|mkt_tok|(?:pk|mtm)_(?:campaign|source|medium|kwd|keyword|content)"
    r"|phpsessid|jsessionid|aspsessionid\w*|session_?id|sessid|oscsid|zenid|cfid|cftoken"
)
_PASSWORD = re.compile(r"^(\s*(?:[A-Za-z][A-Za-z0-9+.-]*:)?//[^/?#:]*):[^/?#]*@")
_PARAMETER = re.compile(r"(?<=[?&;#])([^=?&;#]+)=([^&#?;]*)")
_PATH_SESSION = re.compile(r";(?:jsessionid|phpsessid)=[^/;?#]*", re.IGNORECASE)
_AUTHORITY = re.compile(r"^([a-z][a-z0-9+.-]*)://([^/?#]*)")
_ALREADY_NORMAL = re.compile(
    r"https?://[a-z0-9-]{1,63}(?:\.[a-z0-9-]{1,63})*(?::(?!80/|443/)\d+)?/[\w/~-]*", re.A
)


def _name(parameter: str) -> str:
    return unquote_plus(parameter.partition("=")[0]).lower()


def _redact(match: re.Match[str]) -> str:
    name = _name(match[1])
    secret = _SECRET.fullmatch(name) or (name in ("key", "token") and _SECRET_VALUE.fullmatch(match[2]))
    return f"{match[1]}={REDACTED}" if match[2] and secret else match[0]


def redact_url(url: str) -> str:
    if "@" in url:
        url = _PASSWORD.sub(r"\1@", url)
    if "=" in url:
        url = _PARAMETER.sub(_redact, url)
    return storable(url)


def with_secrets_of(url: str, other: str) -> str | None:
    """Fills a redacted address in from another of its site. None if that lacks a secret which it needs."""
    given = dict(_PARAMETER.findall(other))

    def fill(match: re.Match[str]) -> str:
        return f"{match[1]}={given.get(match[1], REDACTED)}" if match[2] == REDACTED else match[0]

    filled = _PARAMETER.sub(fill, url)
    return None if f"={REDACTED}" in filled else filled


def _without_default_port(match: re.Match[str]) -> str:
    return f"{match[1]}://{match[2].removesuffix(f':{_DEFAULT_PORTS.get(match[1])}')}"


def normalise_url(url: str, keep_fragment: bool = False) -> str:
    if _ALREADY_NORMAL.fullmatch(url):
        return url
    if keep_fragment and (fragment := redact_url(url.strip()).partition("#")[2]):
        return f"{normalise_url(url)}#{fragment}"
    path, _, query = redact_url(url.strip()).partition("#")[0].partition("?")
    url = _PATH_SESSION.sub("", path)
    kept = [
        parameter
        for parameter in query.split("&")
        if parameter and not _NOISE.fullmatch(name := _name(parameter)) and not _SECRET.fullmatch(name)
    ]
    if kept:
        url += "?" + "&".join(kept)
    try:
        return _AUTHORITY.sub(_without_default_port, canonicalize_url(url))
    except ValueError:
        return url


def origin_of(url: str) -> str:
    return "/".join(url.split("/", 3)[:3])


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
