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
_COMPLAINT_WORDS = (b'"err', b'"ok"', b'"success"', b'"status"')
_NOT_FOUND = re.compile(rb'"(?:code|status|type)"\s*:\s*"?(?:404|410|NOT_FOUND)\b', re.IGNORECASE)
_EMAIL = re.compile(rb"<input[^<>]{0,200}(?:type|name)=[\"']?e-?mail\b")


def wall_markup(body: bytes) -> set[bytes]:
    """A site's own pages have such widgets too, so only those that a page didn't have before count."""
    return set(_WALL.findall(body))


def complains(body: bytes) -> bool:
    """An error that says "not found" is an answer."""
    lowered = body.lower()
    if not any(word in lowered for word in _COMPLAINT_WORDS):  # far quicker than the pattern
        return False
    return _COMPLAINT.search(body) is not None and not (len(body) <= _SMALL and _NOT_FOUND.search(body))


def email_fields(body: bytes) -> int:
    return len(_EMAIL.findall(body))


def is_empty_list(body: bytes) -> bool:
    """JSON whose lists are all empty, with no complaint: an API's page past its last."""
    if len(body) > _SMALL or not re.search(rb"\[\s*\]", body) or re.search(rb"\[\s*[^\]\s]", body):
        return False
    try:
        json.loads(body)
    except (ValueError, RecursionError):
        return False
    return not complains(body)
