"""Helpers for crawls with scheduling on."""

from scrapy_history import History
from tests.support.site import Page

# No page falls due by itself for ten days.
RESTFUL = {"HISTORY_SCHEDULE": "freshness", "HISTORY_MIN_INTERVAL": "10d"}


def ask(project, question, *args):
    with History.open(project.store) as history:
        return list(getattr(history, question)(*args))


def assert_sound(project):
    verified = project.command("verify")
    assert verified.exit_code == 0, verified.stdout


def why(project, site, path):
    [page] = ask(project, "why", site.url(path))
    return page


def savings(project):
    with History.open(project.store) as history:
        return history.status().scheduling


def products(site):
    """The SKUs whose pages were requested since the last call, in order."""
    return [r.path.removeprefix("/product/") for r in site.take_requests() if r.path.startswith("/product/")]


def events(project, kind):
    return sorted(event.key for event in ask(project, "changes") if event.kind == kind)


def sitemap(site, dates):
    entries = "".join(
        f"<url><loc>{site.url(path)}</loc><lastmod>{at}</lastmod></url>" for path, at in dates.items()
    )
    return Page(f"<urlset>{entries}</urlset>", headers={"Content-Type": "application/xml"})
