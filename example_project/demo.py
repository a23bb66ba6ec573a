"""Crawls a week of the example shops, and shows their history. Run it with `make demo`."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

from rich.console import Console

from example_project.shop import CATEGORIES, OUTFITTERS, Shop

SOURCE = Path(__file__).resolve().parent
BAD_NIGHT = 3
TODAY = 7  # crawled by the real clock, so that no date is in the future and no crawl is overdue
RIGHT_SELECTOR = '".price .now::text"'
WRONG_SELECTOR = '".price ::text"'  # takes the struck-out list price, where a page shows one

console = Console(highlight=False, markup=False)


class Demo:
    """Works on a copy of the project, since it has to break and mend the parser."""

    def __init__(self, directory, shop):
        self.directory, self.shop = directory, shop
        shutil.copytree(SOURCE / "pricewatch", directory / "pricewatch", ignore=lambda *_: ["__pycache__"])
        for name in ("scrapy.cfg", "demo_clock.py"):
            shutil.copy(SOURCE / name, directory)

    def scrapy(self, *words, day=TODAY, exit_codes=(0,), **options):
        command = [sys.executable, "-m", "scrapy", *words, "-s", "HISTORY_CLOCK=demo_clock.now"]
        env = os.environ | {"DEMO_DAYS_AGO": str(TODAY - day), "no_proxy": "127.0.0.1"}
        done = subprocess.run(command, cwd=self.directory, env=env, check=False, **options)
        if done.returncode not in exit_codes:
            sys.exit(f"`scrapy {' '.join(words)}` failed. The crawls' log is {self.directory / 'crawl.log'}.")
        return done.stdout

    def crawl(self, day, failing=(), spider="products"):
        self.shop.show(day, failing)
        started = time_of(day)
        self.scrapy("crawl", spider, "-a", f"url={self.shop.url}", "--logfile", "crawl.log", day=day)
        if spider != "products":
            console.print(f"  {started:%a %d %b %H:%M}  {spider}")
            return
        statuses = self.shop.statuses
        console.print(
            f"  {started:%a %d %b %H:%M}  {statuses[200]:3} pages sent, {statuses[304]:3} not modified, "
            f"{statuses[503]:2} errors, {self.shop.bytes_sent / 1000:3.0f} kB"
        )

    def show(self, *words):
        console.print(f"\n$ scrapy history {' '.join(words)}", style="bold cyan", soft_wrap=True)
        # Exit status 1 says that something needs attention, as it does after a bad night.
        self.scrapy("history", *words, exit_codes=(0, 1))

    def events(self, *words):
        return json.loads(self.scrapy("history", "changes", *words, "--json", stdout=subprocess.PIPE))

    def edit_parser(self, old, new):
        parser = self.directory / "pricewatch" / "parsing.py"
        source = parser.read_text()
        assert old in source, f"{old} is no longer in {parser}"
        parser.write_text(source.replace(old, new))


def time_of(day):
    return datetime.now(UTC) - timedelta(days=TODAY - day)


def chapter(title, text):
    console.print()
    console.rule(title, align="left")
    console.print(text)


def crawl_a_week(demo):
    chapter(
        "A week of crawls",
        f"One crawl a day, as the shop's server saw it. Three listings fail on {time_of(BAD_NIGHT):%A}.",
    )
    for day in range(1, TODAY + 1):
        demo.crawl(day, failing=CATEGORIES[-3:] if day == BAD_NIGHT else ())


def show_the_week(demo):
    chapter("A price's history", "The copper kettle went on sale, left for two days, came back and went up.")
    demo.show("log", "P000001")

    chapter(
        "A removal", "This product was missing from two complete runs in a row. The first dates its removal."
    )
    demo.show("log", "P000002")

    chapter(
        "A failed run removes nothing",
        f"{time_of(BAD_NIGHT):%A}'s crawl could not reach half of the catalogue.",
    )
    demo.show("runs")
    removed = [event for event in demo.events() if (event["kind"], event["run"]) == ("removed", BAD_NIGHT)]
    console.print(f"Removals in run {BAD_NIGHT}: {len(removed)}")


def fix_the_parser(demo):
    chapter(
        "A parser fix", "All week the spider took the struck-out list price where a page has one. The fix:"
    )
    console.print(f"  - price=response.css({WRONG_SELECTOR}).get()", style="red")
    console.print(f"  + price=response.css({RIGHT_SELECTOR}).get()\n", style="green")
    cursor = str(demo.events()[-1]["cursor"])
    demo.edit_parser(WRONG_SELECTOR, RIGHT_SELECTOR)
    demo.crawl(TODAY)
    demo.show("changes", "--after", cursor)
    kinds = Counter(event["kind"] for event in demo.events("--after", cursor))
    console.print(
        f"The pages are the same, so: {kinds['corrected']} corrections, {kinds['changed']} price changes."
    )


def show_the_savings(demo):
    chapter(
        "What was saved",
        "Unchanged pages were answered with 304s, and replayed to the spider from the store.",
    )
    demo.show("status")


def watch_two_more_shops(demo):
    chapter("Two shops with variants", "Both sell the same clothes in several sizes, and are crawled twice.")
    for day in (1, TODAY):
        for spider in OUTFITTERS:
            demo.crawl(day, spider=spider)

    chapter("The week in all three shops", "With --send, this is the weekly mail.")
    demo.show("summary", "--since", "6d")

    chapter("Which shop is lowest", "Each size has its own barcode, which the two shops spell differently.")
    demo.show("compare", *OUTFITTERS, "--on", "variants.gtin", "--match", "gtin", "--field", "variants.price")


def run(directory):
    with Shop(opening=time_of(1)) as shop:
        demo = Demo(directory, shop)
        demo.edit_parser(RIGHT_SELECTOR, WRONG_SELECTOR)
        crawl_a_week(demo)
        show_the_week(demo)
        fix_the_parser(demo)
        show_the_savings(demo)
        watch_two_more_shops(demo)
    chapter("See it in a browser", "This starts the viewer on that week, and prints its address:")
    serve = shlex.join([sys.executable, "-m", "scrapy", "history", "serve"])
    console.print(f"\n  cd {shlex.quote(str(directory))} && {serve}", style="bold cyan", soft_wrap=True)


if __name__ == "__main__":
    shutil.rmtree(SOURCE.parent / ".demo", ignore_errors=True)
    run(SOURCE.parent / ".demo")
