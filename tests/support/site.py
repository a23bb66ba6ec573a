"""A web site on loopback whose pages a test sets, and changes between crawls."""

import contextlib
import gzip
import hashlib
import json
import sys
import threading
from dataclasses import dataclass, field
from email.message import Message
from email.utils import parsedate_to_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.waiting import wait_until


@dataclass
class Page:
    body: str | bytes | dict | list = ""  # a dict or a list is sent as JSON
    status: int = 200
    headers: dict = field(default_factory=dict)  # a list as a value repeats the header
    etag: bool | str = True  # True: a hash of the body. A string is sent as it is, so it can lie
    conditional: bool = True  # False: send validators, but never answer 304
    gzip: bool = False
    drop: bool = False  # close the connection without an answer


def redirect(location, status=302):
    return Page(status=status, headers={"Location": location})


@dataclass
class Request:
    method: str
    path: str  # with its query
    headers: Message
    body: bytes
    status: int | None = None  # None until it is answered, and where the connection was dropped
    size: int = 0  # bytes of body sent

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.path).query))

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))

    @property
    def conditional(self):
        return "If-None-Match" in self.headers or "If-Modified-Since" in self.headers


class Gate:
    """Keeps requests for a path waiting, so that a test can act in the middle of a crawl."""

    def __init__(self):
        self._reached = threading.Event()
        self._released = threading.Event()

    def wait(self, crawl=None):
        """Given the running crawl, it fails at once, with the log, if that ends first."""
        wait_until(lambda: self._reached.is_set() or (crawl and not crawl.alive), "the held page's request")
        assert self._reached.is_set(), f"the crawl ended before the held page:\n{crawl.log}"

    def release(self):
        self._released.set()

    def pass_through(self):
        self._reached.set()
        self._released.wait()


class Site(dict):
    """Maps a path to a body, a Page, or a function from a Request to either. Other paths are 404.

    A path with no query also answers for every query that has no page of its own.
    """

    def __init__(self):
        super().__init__()
        self.requests = []
        self._gates = {}
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.site = self
        self.host = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def url(self, path="/"):
        return f"http://{self.host}{path}"

    def statuses(self, path=None):
        return [request.status for request in self.requests if path in (None, request.path)]

    def take_requests(self):
        """The requests since the last call."""
        taken, self.requests = self.requests, []
        return taken

    def hold(self, path):
        return self._gates.setdefault(path, Gate())

    def close(self):
        for gate in self._gates.values():
            gate.release()
        self._server.shutdown()
        self._server.server_close()
        if self._server.errors:
            raise self._server.errors[0]

    def page_for(self, request):
        if gate := self._gates.get(request.path):
            gate.pass_through()
        page = self.get(request.path, self.get(request.path.partition("?")[0], Page("Not found", 404)))
        if callable(page):
            page = page(request)
        return page if isinstance(page, Page) else Page(page)


def _render(page, request):
    body, content_type = page.body, "text/html; charset=utf-8"
    if isinstance(body, dict | list):
        body, content_type = json.dumps(body), "application/json"
    if isinstance(body, str):
        body = body.encode()
    headers = {"Content-Type": content_type}
    if page.gzip and "gzip" in request.headers.get("Accept-Encoding", ""):
        body = gzip.compress(body, mtime=0)
        headers |= {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
    if page.etag and page.status == 200:
        headers["Etag"] = f'"{hashlib.sha256(body).hexdigest()[:16]}"' if page.etag is True else page.etag
    headers |= {name.title(): value for name, value in page.headers.items()}
    cacheable = page.status == 200 and request.method in ("GET", "HEAD")
    if cacheable and page.conditional and _not_modified(request.headers, headers):
        kept = {name: value for name, value in headers.items() if not name.startswith("Content-")}
        return 304, kept, b""
    return page.status, {"Content-Length": len(body)} | headers, body


def _not_modified(asked, current):
    if tags := asked["If-None-Match"]:
        wanted = {tag.strip().removeprefix("W/") for tag in tags.split(",")}
        return current.get("Etag", "").removeprefix("W/") in wanted
    with contextlib.suppress(ValueError):
        since = parsedate_to_datetime(asked["If-Modified-Since"])
        return parsedate_to_datetime(current.get("Last-Modified")) <= since
    return False


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    errors = ()

    def handle_error(self, request, client_address):
        # Killed crawls hang up. Anything else is a fault in the test's handler.
        if not isinstance(error := sys.exception(), ConnectionError):
            self.errors += (error,)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, sent)
        self.server.site.requests.append(request)
        page = self.server.site.page_for(request)
        if page.drop:
            self.close_connection = True
            return
        status, headers, body = _render(page, request)
        body = b"" if self.command == "HEAD" else body
        request.status, request.size = status, len(body)
        self.send_response_only(status)
        for name, values in ({"Date": self.date_time_string()} | headers).items():
            for value in values if isinstance(values, list) else [values]:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _answer
