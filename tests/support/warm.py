"""Runs `scrapy` commands in processes forked from one that has already paid for the imports."""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
from importlib.metadata import entry_points

LIBRARIES = """
    filelock protego psycopg rich.console rich.progress rich.table scrapy.cmdline
    scrapy.core.scheduler scrapy.dupefilters scrapy.linkextractors scrapy.loader scrapy.logformatter
    scrapy.pipelines scrapy.pqueues
    scrapy.spiderloader scrapy.squeues sqlalchemy sqlalchemy.dialects.postgresql
    sqlalchemy.dialects.sqlite sqlite3 twisted.internet.asyncioreactor zstandard
    scrapy_history.cli.commands scrapy_history.addon scrapy_history.history scrapy_history.store.tables
""".split()  # noqa: SIM905


class Forked:
    """The part of subprocess.Popen's interface that the tests need."""

    def __init__(self, argv, *, cwd, env, stdout, stderr):
        self.returncode = None
        self._channel, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_warm_process()[1], [b"."], [theirs.fileno(), stdout.fileno(), stderr.fileno()])
        self._channel.sendall(json.dumps({"argv": argv, "cwd": str(cwd), "env": env}).encode() + b"\n")
        self.pid = self._receive()

    def _receive(self):
        answer = self._channel.recv(8, socket.MSG_WAITALL)
        assert answer, "the warm process died"
        return int.from_bytes(answer, signed=True)

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._channel], [], [], timeout)[0]:
            self.returncode = self._receive()
            self._channel.close()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired("scrapy", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


@functools.cache
def _warm_process():
    """It ends when its standard input closes, so it can't outlive the tests."""
    ours, theirs = socket.socketpair()
    with theirs:
        return subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, start_new_session=True), ours


def _preload():
    from scrapy import commands
    from scrapy.settings import default_settings

    names = [
        *LIBRARIES,
        *(f"scrapy.commands.{found.name}" for found in pkgutil.iter_modules(commands.__path__)),
        # Scrapy imports every installed plugin's commands, and scrapy-poet's bring all of pytest.
        *(command.module for command in entry_points(group="scrapy.commands")),
    ]
    for setting, value in vars(default_settings).items():
        if setting.endswith("_BASE") and isinstance(value, dict):
            paths = [path for path in (*value, *value.values()) if str(path).startswith("scrapy.")]
            names += [path.rpartition(".")[0] for path in paths]
    for name in names:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    assert "twisted.internet.reactor" not in sys.modules, "each crawl must install its own reactor"
    gc.freeze()


def _next_job():
    """Returns only in a forked process."""
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            requests.detach()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            return _fork_watched(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _fork_watched(channel, stdout, stderr):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    with socket.socket(fileno=channel) as tests:
        with tests.makefile() as lines:
            job = json.loads(lines.readline())
        if pid := os.fork():
            _watch(pid, tests)
    return job


def _watch(pid, tests):
    def kill_if_abandoned():
        with contextlib.suppress(OSError):
            tests.recv(1)
        if not ended.is_set():
            os.kill(pid, signal.SIGKILL)

    ended = threading.Event()
    try:
        tests.sendall(pid.to_bytes(8))
        threading.Thread(target=kill_if_abandoned).start()
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        ended.set()
        tests.sendall(code.to_bytes(8, signed=True))
    except OSError:
        traceback.print_exc()
    finally:
        os._exit(0)


def _run(job):
    from scrapy.cmdline import execute

    os.chdir(job["cwd"])
    os.environ.clear()
    os.environ.update(job["env"])
    # The streams were set up for other files than those now behind them.
    sys.stdout = sys.__stdout__ = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.dont_write_bytecode = False  # or every crawl would compile the add-on again
    sys.argv = ["scrapy", *job["argv"]]
    execute()


def _end_quickly(codes):
    """Threads and the other exit handlers have ended. Taking the modules apart costs a third of a crawl."""
    if codes and isinstance(codes[0], int):
        with contextlib.suppress(OSError, ValueError):  # the interpreter then reports it as ever
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(codes[0])


def _main():
    codes = []
    atexit.register(_end_quickly, codes)  # first, so that it runs last
    _preload()
    try:
        _run(_next_job())
    except SystemExit as ending:
        codes.append(ending.code)
        raise


if __name__ == "__main__":
    _main()
