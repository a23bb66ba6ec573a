"""A script: reads addresses and perhaps a message, and prints the places of the addresses that failed."""

import json
import sys
from contextlib import redirect_stdout
from typing import Any

# For what Apprise puts around a title.
_SLACK = 20


def _works(url: str, message: dict[str, Any]) -> bool:
    import apprise

    notifier = apprise.Apprise()
    if not notifier.add(url):
        return False
    if not message:
        return True
    service: Any = notifier[0]
    title, body = message["title"], message["bodies"][0]
    if message["page"] and _takes_pages(service):
        # A page that is split or cut is no page.
        service.overflow_mode = apprise.OverflowMode.UPSTREAM
        return bool(notifier.notify(message["page"], title, body_format=apprise.NotifyFormat.HTML))
    # Unless the address chooses, one message goes out: Apprise pauses for seconds between the parts of a
    # split one, and each part of an SMS is paid for.
    if "overflow=" not in url.lower() and service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
        body = next(
            (body for body in message["bodies"] if _fits(service, title, body)), message["bodies"][-1]
        )
    # Told that it is text, Apprise escapes it for the services that take HTML.
    return bool(notifier.notify(body, title, body_format=apprise.NotifyFormat.TEXT))


def _takes_pages(service: Any) -> bool:
    """Mail does, and only mail has blind copies. A chat service that takes HTML knows a few tags at most."""
    return "bcc" in service.template_args and bool(_format_of(service, None) == "html")


def _format_of(service: Any, given: Any) -> Any:
    # Apprise 1 has one format for a service.
    return service.resolve_format(given) if hasattr(service, "resolve_format") else service.notify_format


def _fits(service: Any, title: str, body: str) -> bool:
    """Apprise cuts off the end of what doesn't, and that is the line which says what is left out."""
    from apprise import NotifyFormat
    from apprise.conversion import convert_between

    shares_room = service.title_maxlen <= 0 or getattr(service, "overflow_amalgamate_title", False)
    lines = [*([title] if shares_room else []), *body.splitlines()]
    sent = convert_between(NotifyFormat.TEXT, _format_of(service, NotifyFormat.TEXT), "\r\n".join(lines))  # type: ignore[no-untyped-call]
    return len(sent) + _SLACK <= service.body_maxlen and len(lines) <= (
        service.body_max_line_count or len(lines)
    )


if __name__ == "__main__":
    order = json.load(sys.stdin)
    with redirect_stdout(sys.stderr):
        failed = [place for place, url in enumerate(order["urls"]) if not _works(url, order["message"])]
    print(json.dumps(failed))
