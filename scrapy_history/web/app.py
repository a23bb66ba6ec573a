"""The Flask application, its server on loopback, and the rules that keep scraped text from doing anything."""

import re
import shlex
import socket
from collections.abc import Callable
from typing import Any

from flask import Flask, Response, render_template, request
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from scrapy_history.errors import HistoryError, NotFoundError, UsageError
from scrapy_history.history import History
from scrapy_history.rules.commands import Commands
from scrapy_history.rules.times import iso
from scrapy_history.rules.values.codec import storable
from scrapy_history.web import (
    advice,
    changes_page,
    compare_page,
    evidence_page,
    hosts_page,
    item_list_page,
    item_page,
    overview_page,
    request_context,
    run_pages,
    search_page,
    values_page,
    words,
)
from scrapy_history.web.viewer_queries import ViewerQueries

HOST = "127.0.0.1"
# Any port, so that a tunnel works. Another name is how a site would reach the viewer by DNS rebinding.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
_PAGES: dict[str, Callable[..., ResponseReturnValue]] = {
    "/": overview_page.overview,
    "/changes": changes_page.changes,
    "/changes.csv": changes_page.changes_file,
    "/compare": compare_page.compare,
    "/items": item_list_page.items,
    "/search": search_page.search,
    "/item": item_page.item,
    "/evidence": evidence_page.evidence,
    "/values": values_page.values,
    "/page": evidence_page.page,
    "/body/<sha256>": evidence_page.body,
    "/runs": run_pages.runs,
    "/run": run_pages.run,
    "/run/figure": run_pages.figure,
    "/run/pages": run_pages.pages,
    "/hosts": hosts_page.hosts,
}
_EXPLANATIONS = {
    404: "The viewer has no page at this address.",
    405: "The viewer only reads. Use the command line to change anything.",
    500: "The viewer failed. The terminal that runs it shows why.",
}


def create_app(
    history: History,
    *,
    commands: Commands | None = None,
    dataset: str | None = None,
) -> Flask:
    """`commands` writes those that pages suggest."""
    commands = commands or Commands(history._store.full_address)
    app = Flask(__name__)
    app.extensions["viewer"] = request_context.Viewer(history, ViewerQueries(history), commands, dataset)
    _set_up_templates(app)
    for path, view in _PAGES.items():
        app.add_url_rule(path, view_func=view)
    app.before_request(_refuse_other_hosts)
    app.after_request(_add_headers)
    app.register_error_handler(HistoryError, _explain)
    app.register_error_handler(HTTPException, _explain)
    return app


def _set_up_templates(app: Flask) -> None:
    app.jinja_options = {
        "finalize": words.visible,
        "undefined": StrictUndefined,
    }
    filters: list[Any] = [words.text_of, words.clip, words.key_words, words.moment, words.duration]
    filters += [
        words.counted,
        words.percent,
        words.notes_on,
        words.is_web_address,
        words.form_time,
        iso,
        storable,
        shlex.quote,
    ]
    app.jinja_env.filters.update({each.__name__: each for each in filters}, commas="{:,}".format)
    functions: list[Any] = [request_context.here, request_context.item_url, overview_page.store_attention]
    functions += [advice.full_command, advice.marked_up]
    app.jinja_env.globals.update({each.__name__: each for each in functions}, viewer=app.extensions["viewer"])
    # Compiled now, so that no page's first visitor waits for it.
    for name in app.jinja_env.list_templates():
        app.jinja_env.get_template(name)


def _refuse_other_hosts() -> Response | None:
    if _OWN_HOST.fullmatch(request.headers.get("Host", "")):
        return None
    return Response("The viewer answers only as 127.0.0.1 or localhost.\n", 403, mimetype="text/plain")


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "static":
        response.headers["Cache-Control"] = "no-store"
    return response


def _explain(error: Exception) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        status = error.code or 500
        message = _EXPLANATIONS.get(status, error.description)
    else:
        status = 404 if isinstance(error, NotFoundError) else 400 if isinstance(error, UsageError) else 503
        message = str(error)
    titles = {400: "That can't be read", 404: "Not found", 405: "Read-only", 503: "The store can't be read"}
    return render_template(
        "error.html", title=titles.get(status, "Something failed"), message=message
    ), status


class _Quiet(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Addresses hold keys and searches, which don't belong in a log."""


def open_server(app: Flask, port: int) -> BaseWSGIServer:
    """Port 0 takes a free one. The socket is bound here, since Werkzeug exits when it can't."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise UsageError(
            f"The viewer can't listen on port {port}: {error.strerror}. "
            "Choose another with --port; --port 0 takes a free one."
        ) from None
    with listener:
        return make_server(HOST, port, app, threaded=True, request_handler=_Quiet, fd=listener.fileno())
