"""The traffic with each host, and what is relied on there."""

from flask import render_template, request

from scrapy_history.web.request_context import screen_of, viewer

_HOSTS = 100


def hosts() -> str:
    history, text = viewer().history, request.args.get("q", "").strip()
    answer = viewer().slow_counts.ask(
        "hosts", lambda: sorted(history.hosts(), key=lambda host: -host.requests)
    )
    found = [host for host in answer.value or () if text.lower() in host.host]
    shown, after = screen_of(found, _HOSTS)
    totals = {
        name: sum(getattr(host, name) for host in found)
        for name in ("requests", "conditional", "not_modified", "bytes_received", "bytes_saved")
    }
    return render_template(
        "hosts.html",
        answer=answer,
        text=text,
        count=len(found),
        hosts=shown,
        after=after,
        totals=totals,
    )
