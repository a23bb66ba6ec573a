"""Markup that can't be mistaken, whatever the page's language. All else is decided by comparison."""

import json
import re

# The widgets and interstitials of the common bot walls, and a password field.
_WALL = re.compile(
    rb"\b(?:g-recaptcha|h-captcha|cf-turnstile|px-captcha|_cf_chl_opt|captcha-delivery\.com|awswaf\.com)\b"
    rb"|type=[\"']?password\b"
)
_SMALL = 4096
# How GraphQL, JSON:API, JSON-RPC, JSend and their like say that a request failed.
_COMPLAINT = re.compile(
    rb'"(?:errors?|err|error_?(?:code|message|msg))"\s*:(?!\s*(?:null|false|0\b|""|\[\]|\{\}))'
    rb'|"(?:ok|success)"\s*:\s*false|"status"\s*:\s*(?:"(?:error|fail)|"?[45]\d\d\b)',
    re.IGNORECASE,
)


def wall_markup(body: bytes) -> set[bytes]:
    """A site's own pages have such widgets too, so only those that a page didn't have before count."""
    return set(_WALL.findall(body))


def complains(body: bytes) -> bool:
    return _COMPLAINT.search(body) is not None


def is_empty_list(body: bytes) -> bool:
    """JSON whose lists are all empty, with no complaint: an API's page past its last."""
    if len(body) > _SMALL or not re.search(rb"\[\s*\]", body) or re.search(rb"\[\s*[^\]\s]", body):
        return False
    try:
        json.loads(body)
    except (ValueError, RecursionError):
        return False
    return not complains(body)
