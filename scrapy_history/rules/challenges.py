"""Telling a captcha or block page, served as a 200, from a page that simply has nothing on it."""

import json
import re

_WORDS = (
    rb"captcha|are you (?:a |really )?(?:human|robot|bot)"
    rb"|(?:verify|prove|confirm)[^<]{0,30}(?:human|not a (?:ro)?bot)"
    rb"|robot check|just a moment|access denied|attention required|unusual traffic|checking your browser"
    rb"|pardon our interruption|too many requests|been blocked|security check|(?:down for|under) maintenance"
)
_ANYWHERE = re.compile(_WORDS + rb"|challenge|enable javascript|try again later", re.IGNORECASE)
_HEADING = re.compile(rb"<(?:title|h1)[^>]{0,200}>[^<]{0,80}?(?:" + _WORDS + rb")", re.IGNORECASE)
_LINK = re.compile(rb"<a\s", re.IGNORECASE)
_ADDRESS = re.compile(r"captcha|challenge|blocked|denied|/sorry|log-?in|sign-?in|maintenance", re.IGNORECASE)
_READ = 100_000
# A site's own pages come with its menus; what stands in front of a site does not.
_FEW_LINKS = 8
_SMALL = 4096
_COMPLAINT = re.compile(
    rb'"(?:errors?|err|error_?(?:code|message|msg))"\s*:(?!\s*(?:null|false|0\b|""|\[\]|\{\}))'
    rb'|"(?:ok|success)"\s*:\s*false|"status"\s*:\s*(?:"(?:error|fail)|"?[45]\d\d\b)',
    re.IGNORECASE,
)


def is_challenge(body: bytes) -> bool:
    """Strict, for a page that did give an item: a book may be called "Access Denied"."""
    head = body[:_READ]
    return _HEADING.search(head) is not None and len(_LINK.findall(head)) < _FEW_LINKS


def may_be_challenge(body: bytes) -> bool:
    """Lenient, for a page that gave nothing: a mistake here only delays a removal."""
    head = body[:_READ]
    if not head.strip() or _HEADING.search(head):
        return True
    return len(_LINK.findall(head)) < _FEW_LINKS and _ANYWHERE.search(head) is not None


def is_empty_list(body: bytes) -> bool:
    """JSON whose lists are all empty, with no complaint: an API's page past its last."""
    if len(body) > _SMALL or not re.search(rb"\[\s*\]", body) or re.search(rb"\[\s*[^\]\s]", body):
        return False
    try:
        json.loads(body)
    except (ValueError, RecursionError):
        return False
    return _COMPLAINT.search(body) is None


def is_challenge_address(url: str) -> bool:
    return _ADDRESS.search(url) is not None
