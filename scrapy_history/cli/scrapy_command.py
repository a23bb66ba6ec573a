"""`scrapy history`. Scrapy imports this module for every command, so it imports nothing else until run."""

import argparse

from scrapy.commands import ScrapyCommand


class Command(ScrapyCommand):
    requires_crawler_process = False

    def short_desc(self) -> str:
        return "Query and look after the history of scraped items"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        # No word can start with a NUL, so Scrapy's parser finds no options and hands all words on, -h too.
        parser.prefix_chars = "\0"
        parser.set_defaults(profile=None)

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        pass

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from scrapy_history.cli.main import main

        self.exitcode = main(args, prog="scrapy history", settings=self.settings)
