"""Text sitemaps and robots.txt."""

import re

from protego import Protego

from scrapy_history.errors import InputError
from scrapy_history.scheduling.feeds.feed import MAX_ROBOTS_SIZE, MAX_URL_LENGTH, Collector

_DIRECTIVE = re.compile(rb"^(?:user-agent|sitemap|disallow)[ \t]*:", re.IGNORECASE | re.MULTILINE)
_URL = re.compile(rb"(?:^|[\r\n])[ \t]*https?://", re.IGNORECASE)
_LINE = re.compile(rb"\S[^\r\n]*")


def read_text(body: bytes, found: Collector) -> None:
    head = body[: 2**16]
    if found.url.endswith("/robots.txt") or _DIRECTIVE.search(head):
        _read_robots(body, found)
    elif _URL.search(head):
        _read_lines(body, found)
    else:
        raise InputError("It is not a sitemap or a feed." if body else "It is empty.")


def _read_lines(body: bytes, found: Collector) -> None:
    found.kind = "text"
    for line in _LINE.finditer(body):
        if not found.complete and line.end() == len(body):
            break  # half an address is another address
        found.add(line[0][: 4 * MAX_URL_LENGTH + 4].decode(errors="replace"), base="")


def _read_robots(body: bytes, found: Collector) -> None:
    found.kind = "robots"
    if len(body) > MAX_ROBOTS_SIZE:
        found.cut_short(f"Only its first {MAX_ROBOTS_SIZE // 2**20} MiB was read.")
    if not found.complete:
        body = body[:MAX_ROBOTS_SIZE].rpartition(b"\n")[0]
    lines = [line.strip() for line in body.decode(errors="replace").splitlines()]
    # Compiling the rules would be slow, and of no use here.
    wanted = "\n".join(line for line in lines if line[:4].lower() == "site")
    for sitemap in Protego.parse(wanted).sitemaps:
        found.add(sitemap)
    if bare := [line for line in lines if line.startswith(("http://", "https://"))]:
        found.warn(f"Addresses without 'Sitemap:' before them were left out (the first: {bare[0][:80]!r}).")
