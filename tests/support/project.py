"""A real Scrapy project, whose every crawl and command runs in a process of its own."""

import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

from tests.support.waiting import TIMEOUT, wait_until
from tests.support.warm import Forked

SETTINGS = """\
import probe

BOT_NAME = "bot"
SPIDER_MODULES = ["bot.spiders"]
ADDONS = {"scrapy_history.Addon": 0}

HISTORY_CLOCK = "probe.now"
STATS_CLASS = "probe.Stats"
LOG_LEVEL = "INFO"
REMOTE_CONTROL_ENABLED = False
TELNETCONSOLE_ENABLED = False

globals().update(probe.settings())
"""
TROUBLE = re.compile(r"^.*(?:\] (?:ERROR|CRITICAL): |DeprecationWarning: |^Traceback \(most).*", re.MULTILINE)


def time_of(day):
    """When a crawl of that day starts: day 3 is 2025-03-03 at 06:00 UTC, and day 3.5 is 12 hours later."""
    return datetime(2025, 3, 1, 6, tzinfo=UTC) + timedelta(days=day - 1)


def day_of(moment):
    """The day of a datetime or an ISO 8601 time. None stays None."""
    if moment is None:
        return None
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return (moment.astimezone(UTC).date() - time_of(1).date()).days + 1


@dataclass(repr=False)
class Result:
    exit_code: int  # negative: the signal that ended it
    output: bytes
    stderr: str
    directory: Path

    def __repr__(self):
        return f"<exit code {self.exit_code}, output in {self.directory}>"

    @property
    def stdout(self):
        return self.output.decode()

    @property
    def log(self):
        return self.stderr

    @cached_property
    def items(self):
        feed = self.directory / "feed.jsonl"
        # What follows the last newline is nothing, or half an item from a killed crawl.
        return [json.loads(line) for line in feed.read_bytes().split(b"\n")[:-1]] if feed.exists() else []

    @property
    def sorted_items(self):
        """For comparing feeds, whose order is that of the responses."""
        return sorted(self.items, key=lambda item: json.dumps(item, sort_keys=True))

    @cached_property
    def stats(self):
        saved = self.directory / "stats.pickle"
        return pickle.loads(saved.read_bytes()) if saved.exists() else {}

    @property
    def errors(self):
        return TROUBLE.findall(self.log)

    @property
    def warnings(self):
        return re.findall(r"\] WARNING: (.*)", self.log)


class Running:
    def __init__(self, process, directory):
        self.process = process
        self.pid = process.pid
        self.directory = directory

    @property
    def log(self):
        return (self.directory / "stderr").read_text(errors="replace")

    @property
    def alive(self):
        return self.process.poll() is None

    def wait_for_log(self, text):
        wait_until(lambda: not self.alive or text in self.log, f"{text!r} in the log")
        assert text in self.log, f"it ended without logging {text!r}:\n{self.log}"

    def signal(self, number=signal.SIGINT):
        self.process.send_signal(number)

    def kill(self):
        self.signal(signal.SIGKILL)
        return self.wait(errors=True)

    def wait(self, errors=False, timeout=TIMEOUT):
        __tracebackhide__ = True
        try:
            code = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running after {timeout} s:\n{self.kill().log}") from None
        result = Result(code, (self.directory / "stdout").read_bytes(), self.log, self.directory)
        if not errors and (code or result.errors):
            raise AssertionError(f"exit code {code}, errors {result.errors[:3]}:\n{result.log}")
        return result


class Project:
    """Its package and BOT_NAME are `bot`. `settings` adds to settings.py for every crawl and command."""

    def __init__(self, path):
        self.path = Path(path)
        self.settings = {}
        self.day = 0  # of the latest crawl
        self._started = []
        self.write("scrapy.cfg", "[settings]\ndefault = bot.settings\n")
        self.write("bot/__init__.py", "")
        self.write("bot/spiders/__init__.py", "")
        self.write("bot/settings.py", SETTINGS)
        shutil.copy(Path(__file__).with_name("probe.py"), self.path)
        (self.path / ".output").mkdir(exist_ok=True)

    @property
    def store(self):
        return str(self.settings.get("HISTORY_STORE", self.path / ".scrapy" / "history" / "bot"))

    @store.setter
    def store(self, address):
        self.settings["HISTORY_STORE"] = str(address)

    def write(self, name, source):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(source), encoding="utf-8")
        return file

    def spider(self, source, module="spider"):
        return self.write(f"bot/spiders/{module}.py", source)

    def module(self, name, source):
        """`module("items", ...)` can be imported as `bot.items`."""
        return self.write(f"bot/{name}.py", source)

    def edit(self, name, old, new):
        source = (self.path / name).read_text(encoding="utf-8")
        assert old in source, f"{old!r} is not in {name}"
        return self.write(name, source.replace(old, new))

    def add_settings(self, source):
        """For settings that must be code. `settings` still has the last word."""
        last_line = SETTINGS.splitlines()[-1]
        self.edit("bot/settings.py", last_line, f"{textwrap.dedent(source)}\n{last_line}")

    def crawl(self, name, day=None, *, errors=False, timeout=TIMEOUT, **options):
        """A whole crawl, with the options of `start`.

        Unless `errors` is true, a logged error, a deprecation warning or a bad exit code fails the test.
        """
        __tracebackhide__ = True
        return self.start(name, day, **options).wait(errors, timeout)

    def start(self, name, day=None, *, settings=None, args=None, addon=True, argv=(), **options):
        """Begin a crawl, by default a day after the latest, with the options of `spawn`."""
        self.day = self.day + 1 if day is None else day
        settings = dict(settings or {}) if addon else {**(settings or {}), "ADDONS": {}}
        pairs = [word for key, value in (args or {}).items() for word in ("-a", f"{key}={value}")]
        return self.spawn("crawl", name, *pairs, *argv, day=self.day, settings=settings, **options)

    def command(self, *argv, **options):
        """`scrapy history ...`, however it ends."""
        return self.scrapy("history", *argv, **options)

    def history(self, *argv, exit_codes=(0,), **options):
        """The rows of `scrapy history ... --json`."""
        __tracebackhide__ = True
        result = self.command(*argv, "--json", **options)
        if result.exit_code not in exit_codes or "Traceback (most" in result.stderr:
            raise AssertionError(f"exit code {result.exit_code}:\n{result.stdout}\n{result.stderr}")
        return json.loads(result.stdout)

    def scrapy(self, *argv, **options):
        return self.spawn(*argv, **options).wait(errors=True)

    def spawn(self, *argv, day=None, settings=None, env=None, fresh=False, python=None):
        """Begin `scrapy ...`, by default an hour after the latest crawl began.

        Forked processes share their imports and hash seed: `fresh` is a new interpreter, `python` another.
        """
        directory = Path(tempfile.mkdtemp(prefix=f"{len(self._started) + 1}-", dir=self.path / ".output"))
        settings = self.settings | (settings or {})
        if argv[:1] == ("crawl",):
            feed = {(directory / "feed.jsonl").as_uri(): {"format": "jsonlines"}}
            settings["FEEDS"] = settings.get("FEEDS", {}) | feed
        (directory / "settings.pickle").write_bytes(pickle.dumps(settings))
        # Bytecode is checked by size and whole seconds, which a quick rewrite leaves the same.
        for cache, _, _ in os.walk(self.path):
            if cache.endswith("__pycache__"):
                shutil.rmtree(cache, ignore_errors=True)
        moment = time_of(max(self.day, 1) + 1 / 24 if day is None else day)
        probe = {"PROBE_DIRECTORY": str(directory), "PROBE_TIME": moment.isoformat()}
        words = [str(word) for word in argv]
        launch = Forked
        if fresh or python:
            launch, words = subprocess.Popen, [python or sys.executable, "-m", "scrapy", *words]
        with open(directory / "stdout", "wb") as stdout, open(directory / "stderr", "wb") as stderr:
            env = environment() | probe | (env or {})
            process = launch(words, cwd=self.path, env=env, stdout=stdout, stderr=stderr)
        self._started.append(Running(process, directory))
        return self._started[-1]

    def close(self):
        for running in self._started:
            if running.alive:
                running.kill()


def environment():
    """Ours, less what would lead a crawl to another project or off this machine."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("SCRAPY", "AWS_"))}
    return kept | {"AWS_EC2_METADATA_DISABLED": "true"}
