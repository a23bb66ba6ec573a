"""The traffic with each host, and what is relied on there."""

from flask import render_template, request

from scrapy_history.web.request_context import asked_number, viewer

_HOSTS = 100
_LONGEST_NAME = 300


def hosts() -> str:
    text, skip = request.args.get("q", "").strip()[:_LONGEST_NAME], asked_number("after")
    shown, totals = viewer().queries.hosts(text, skip, _HOSTS)
    after = skip + _HOSTS if totals.hosts > skip + _HOSTS else None
    return render_template("hosts.html", text=text, hosts=shown, totals=totals, after=after)
