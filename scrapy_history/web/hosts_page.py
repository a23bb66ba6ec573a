"""Hosts: what was asked of each, and what its validators saved."""

from flask import render_template, request

from scrapy_history.web.request_context import asked_number, viewer

_SCREEN = 100


def hosts() -> str:
    history, text, start = viewer().history, request.args.get("q", "").strip(), asked_number("after")
    answer = viewer().slow_counts.ask(
        "hosts", lambda: sorted(history.hosts(), key=lambda host: -host.requests)
    )
    found = [host for host in answer.value or () if text.lower() in host.host]
    totals = {
        name: sum(getattr(host, name) for host in found)
        for name in ("requests", "conditional", "not_modified", "bytes_received", "bytes_saved")
    }
    return render_template(
        "hosts.html",
        answer=answer,
        text=text,
        count=len(found),
        hosts=found[start : start + _SCREEN],
        after=start + _SCREEN if len(found) > start + _SCREEN else None,
        totals=totals,
    )
