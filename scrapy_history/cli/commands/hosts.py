"""`hosts` and `why`, and what `status` says of scheduling."""

from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from scrapy_history.cli.commands import Registry
from scrapy_history.cli.context import Context
from scrapy_history.cli.text import cell, size
from scrapy_history.rules.times import DAY, describe_duration

if TYPE_CHECKING:
    from scrapy_history.models import Explanation, Host, ScheduleSavings


def register(registry: Registry) -> None:
    registry.add("hosts", hosts, "list each host's requests, and the signal of change that is relied on")
    parser = registry.add("why", why, "explain why a page was fetched or not, and when it will be")
    parser.add_argument("url", metavar="URL")


def hosts(context: Context, args: Namespace) -> None:
    context.output.rows(
        context.history.hosts(),
        {
            "host": "host",
            "requests": "requests",
            "conditional": "conditional",
            "not modified": "not_modified",
            "received": lambda host: size(host.bytes_received),
            "saved": lambda host: size(host.bytes_saved),
            "validators": "validators",
            "audited": lambda host: str(host.audited_at.date()) if host.audited_at else "not yet",
            "feed": "feed",
            "relies on": "signal",
        },
        "No requests yet.",
    )
    if not context.output.json:
        for host in context.history.hosts():
            if remarks := " ".join(filter(None, (_reason(host), host.suspicion))):
                context.output.say(f"{host.host}: {remarks}")


def _reason(host: "Host") -> str | None:
    """None where the table has said it all."""
    plain = host.validators == "working" or (host.validators == "unknown" and not host.not_modified)
    return None if plain else host.reason


def why(context: Context, args: Namespace) -> None:
    pages = context.history.why(args.url)
    context.output.result(pages, *(line for page in pages for line in _lines(page)))


def _lines(page: "Explanation") -> Iterator[str]:
    yield f"{page.method} {page.url} (spider {page.spider}, policy {page.policy})"
    facts = {
        "last run": page.reason,
        "last check": cell(page.checked_at),
        "change rate": "" if page.rate is None else f"{page.rate:.3g} a day",
        "interval": "" if page.interval_days is None else describe_duration(page.interval_days * DAY),
        "next check": "the next run"
        if page.next_check is None
        else f"the first run from {cell(page.next_check)}",
        "because": page.outlook,
        "host": f"validators {page.validators}, feed {page.feed}",
    }
    yield from (f"  {name:12} {text}" for name, text in facts.items() if text)


def describe_savings(saved: "ScheduleSavings") -> Iterator[str]:
    if saved.requests_saved or saved.callbacks_skipped:
        yield (
            f"The spider {saved.spider} has saved {saved.requests_saved:,} requests "
            f"({size(saved.bytes_saved)}) by scheduling, and {saved.callbacks_skipped:,} callbacks."
        )
    if saved.pages and round(saved.would_save_requests or 0):
        yield (
            f'HISTORY_SCHEDULE = "freshness" would save the spider {saved.spider} about '
            f"{saved.would_save_requests:,.0f} of {saved.pages:,} requests for item pages in each run "
            f"({size(saved.would_save_bytes or 0)}). Their data would be right "
            f"{saved.freshness_scheduled:.1%} of the time, against {saved.freshness_now:.1%} now."
        )
