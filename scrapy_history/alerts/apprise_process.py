"""A script: reads addresses and perhaps a message, and prints the places of the addresses that failed."""

import json
import sys
from contextlib import redirect_stdout


def _works(url: str, message: dict[str, str]) -> bool:
    import apprise

    notifier = apprise.Apprise()
    if not notifier.add(url):
        return False
    # Told that it is text, Apprise escapes it for the services that take HTML.
    text = apprise.NotifyFormat.TEXT
    return not message or bool(notifier.notify(message["body"], message["title"], body_format=text))


if __name__ == "__main__":
    order = json.load(sys.stdin)
    with redirect_stdout(sys.stderr):
        failed = [place for place, url in enumerate(order["urls"]) if not _works(url, order["message"])]
    print(json.dumps(failed))
