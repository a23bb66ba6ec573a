"""Serving the viewer, on loopback only."""

import socket

from flask import Flask
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from scrapy_history.errors import UsageError

HOST = "127.0.0.1"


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
