"""`scrapy history`. Scrapy imports this module for every command, so it imports nothing else until run."""

import argparse

from scrapy.commands import ScrapyCommand


class Command(ScrapyCommand):
    requires_crawler_process = False

    def short_desc(self) -> str:
        return "Query and look after the history of scraped items"

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        raise NotImplementedError
