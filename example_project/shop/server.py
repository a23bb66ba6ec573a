import contextlib
import hashlib
import threading
from collections import Counter
from email.utils import format_datetime, parsedate_to_datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .catalogue import OPENING, Catalogue
from .pages import Pages

PORT = 8700  # of `python -m shop`; the viewer has 8765


class Shop(ThreadingHTTPServer):
    """Serves a Catalogue on loopback inside a `with` block.

    `statuses` and `bytes_sent` (headers included) count the answers since the last `show`.
    """

    request_queue_size = 128

    def __init__(self, size=60, *, port=0, opening=OPENING, **options):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.opening = opening
        self.catalogue = Catalogue(size, **options)
        self._counting = threading.Lock()
        self.show(1)

    def show(self, day, failing=()):
        """Turn to a day. On a bad night, the listings of the categories in `failing` answer 503."""
        self.pages = Pages(self.catalogue, day, self.url, failing, self.opening)
        self.statuses = Counter()
        self.bytes_sent = 0

    def count(self, status, size):
        with self._counting:
            self.statuses[status] += 1
            self.bytes_sent += size

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        page = self.server.pages.get(self.path.partition("?")[0])
        status, body, headers = page.status, page.text.encode(), {"Date": self.date_time_string()}
        if status == 200:
            headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()[:16]}"'
            if page.modified:
                headers["Last-Modified"] = format_datetime(page.modified, usegmt=True)
        if status == 200 and self._is_current(headers["ETag"], page.modified):
            status, body = 304, b""
        else:
            headers |= {"Content-Type": page.content_type, "Content-Length": len(body)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        answer = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{lines}\r\n".encode() + body
        self.server.count(status, len(answer))
        self.wfile.write(answer)

    def _is_current(self, etag, modified):
        if tags := self.headers["If-None-Match"]:
            return etag in tags
        with contextlib.suppress(TypeError, ValueError):
            return modified <= parsedate_to_datetime(self.headers["If-Modified-Since"])
        return False
