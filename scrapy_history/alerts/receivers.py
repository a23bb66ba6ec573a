"""Where digests and summaries go. An address is a secret: no error, log line or repr holds any of it."""

import base64
import json
import subprocess
import sys
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib import request
from urllib.parse import unquote_to_bytes, urlsplit

from scrapy_history.errors import UsageError

_APPRISE_SCRIPT = Path(__file__).with_name("apprise_process.py")
# For Python to start and import Apprise.
_APPRISE_START = 5.0
_APPRISE_CHECK = 60.0
_TRY_AGAIN = (408, 425, 429)


class Failure(NamedTuple):
    why: str
    temporary: bool = True


class Message(NamedTuple):
    """`data` has an `id` and a `title`. `bodies` are texts, longest first, and `page` is HTML for mail."""

    data: dict[str, Any]
    bodies: list[str]
    page: str | None = None


class Receiver(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def url(self) -> str: ...

    def send(self, message: Message, timeout: float) -> Failure | None: ...


@dataclass(frozen=True)
class Webhook:
    name: str
    url: str = field(repr=False)

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        if not (sound and self.url.isascii() and self.url.isprintable() and " " not in self.url):
            raise UsageError(
                "HISTORY_ALERT_WEBHOOK is not a web address. Set it to one like https://host/path, with "
                "spaces and other special characters percent-encoded."
            )

    def send(self, message: Message, timeout: float) -> Failure | None:
        # A socket's time-out bounds neither a name's look-up nor an answer that trickles in.
        result: Future[Failure | None] = Future()
        threading.Thread(target=lambda: result.set_result(self._post(message, timeout)), daemon=True).start()
        try:
            return result.result(timeout)
        except TimeoutError:
            return Failure("it didn't answer in time")

    def _post(self, message: Message, timeout: float) -> Failure | None:
        parts = urlsplit(self.url)
        user, _, host = parts.netloc.rpartition("@")
        headers = {"Content-Type": "application/json", "User-Agent": "scrapy_history"}
        headers["Idempotency-Key"] = message.data["id"]
        if user:
            secret = unquote_to_bytes(user if ":" in user else f"{user}:")
            headers["Authorization"] = f"Basic {base64.b64encode(secret).decode()}"
        try:
            # No redirects: following one turns the POST into a GET, whose 200 would pass for a delivery.
            opener = request.OpenerDirector()
            opener.add_handler(request.ProxyHandler())
            opener.add_handler(request.HTTPSHandler() if parts.scheme == "https" else request.HTTPHandler())
            post = request.Request(
                parts._replace(netloc=host).geturl(), json.dumps(message.data).encode(), headers
            )
            with opener.open(post, timeout=timeout + 1) as response:
                status = response.status
        except Exception as error:
            cause = getattr(error, "reason", None)
            kind = type(cause if isinstance(cause, OSError) else error)
            return Failure(f"it can't be reached: {kind.__name__}")
        if 200 <= status < 300:
            return None
        return Failure(f"it answered with status {status}", status >= 500 or status in _TRY_AGAIN)


@dataclass(frozen=True)
class Apprise:
    """In a process of its own: Apprise and urllib3 log addresses at DEBUG, Scrapy's default level."""

    name: str
    url: str = field(repr=False)

    def send(self, message: Message, timeout: float) -> Failure | None:
        title = message.data["title"]
        texts = [body or title for body in message.bodies]
        try:
            failed = _run_apprise(
                [self.url], timeout + _APPRISE_START, title=title, bodies=texts, page=message.page
            )
        except subprocess.TimeoutExpired:
            return Failure("it didn't answer in time")
        except (OSError, ValueError):
            return Failure("Apprise can't be run", temporary=False)
        return Failure("Apprise couldn't notify it") if failed else None


def check_apprise(urls: list[str]) -> None:
    if find_spec("apprise") is None:
        raise UsageError("HISTORY_ALERT_APPRISE needs Apprise. Run `pip install apprise`.")
    try:
        failed = _run_apprise(urls, _APPRISE_CHECK)
    except (subprocess.TimeoutExpired, OSError, ValueError):
        return  # no fault of the setting's; delivery will report it
    if failed:
        raise UsageError(
            f"Apprise can't use address number {failed[0] + 1} of HISTORY_ALERT_APPRISE. "
            "`apprise --dry-run -vv -b test ADDRESS` says why."
        )


def _run_apprise(urls: list[str], timeout: float, **message: Any) -> list[int]:
    order = json.dumps({"urls": urls, "message": message}).encode()
    command = [sys.executable, "-P", str(_APPRISE_SCRIPT)]
    done = subprocess.run(command, input=order, capture_output=True, timeout=timeout, check=False)
    failed: list[int] = json.loads(done.stdout)
    return failed
