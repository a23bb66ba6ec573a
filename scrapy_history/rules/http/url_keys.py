"""What an address loses on becoming a key or a `url` value.

Stores hold those, so a name added here would give stored items new keys. It is part of their format, and
rules/secrets.py says what must not be stored.
"""

import re
from urllib.parse import unquote_plus

from scrapy_history.rules.values.codec import storable

REDACTED = "REDACTED"

# Names are matched in lower case.
_BLANKED = re.compile(
    r"(?:x[-_])?(?:api[-_]?(?:key|token|secret)|app[-_]?(?:key|secret)|access[-_]?(?:token|key)"
    r"|(?:auth|oauth|refresh|id|private|bearer|session|security)[-_]?token|(?:client|consumer)[-_]?secret"
    r"|secret(?:[-_]?key)?|(?:auth|private|subscription|consumer)[-_]?key|pass(?:word|wd)|pwd|authorization|jwt"
    r"|(?:oauth_)?signature|sig|awsaccesskeyid|(?:amz|goog)-(?:signature|credential|security-token))"
)
_BLANKED_VALUE = re.compile(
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


def _name(parameter: str) -> str:
    return unquote_plus(parameter.partition("=")[0]).lower()


def is_always_blanked(name: str) -> bool:
    """No store has told pages apart by such a parameter."""
    return _BLANKED.fullmatch(name.lower()) is not None


def _blank(match: re.Match[str]) -> str:
    name = _name(match[1])
    goes = _BLANKED.fullmatch(name) or (name in ("key", "token") and _BLANKED_VALUE.fullmatch(match[2]))
    return f"{match[1]}={REDACTED}" if match[2] and goes else match[0]


def blanked(url: str) -> str:
    """This is also how format 1 stored a page's address."""
    if "@" in url:
        url = _PASSWORD.sub(r"\1@", url)
    if "=" in url:
        url = _PARAMETER.sub(_blank, url)
    return storable(url)


def stripped(url: str) -> str:
    """Without its fragment, and the parameters that name no page."""
    path, _, query = blanked(url).partition("#")[0].partition("?")
    kept = [
        parameter
        for parameter in query.split("&")
        if parameter and not _NOISE.fullmatch(name := _name(parameter)) and not _BLANKED.fullmatch(name)
    ]
    return _PATH_SESSION.sub("", path) + ("?" + "&".join(kept) if kept else "")
