"""`serve`."""

import gc
import os
import shutil
import sysconfig
from argparse import Namespace
from dataclasses import replace
from importlib.util import find_spec

from scrapy_history.cli.commands import Registry
from scrapy_history.cli.context import Context
from scrapy_history.errors import UsageError


def register(registry: Registry) -> None:
    parser = registry.add("serve", serve, "browse the history in a read-only viewer on 127.0.0.1")
    parser.add_argument(
        "--port", type=int, default=8765, metavar="N", help="8765 by default; 0 takes a free one"
    )


def serve(context: Context, args: Namespace) -> None:
    if not 0 <= args.port <= 65535:
        raise UsageError(f"--port is {args.port}. Give a number from 0 to 65535.")
    if find_spec("flask") is None:
        raise UsageError("The viewer needs Flask: pip install Flask.")
    from scrapy_history.web.app import HOST, create_app, open_server

    history = context.history
    if context.dataset is not None:
        history.runs(dataset=context.dataset)  # refuses a name that the store lacks
    commands = context.commands(anywhere=True)
    program, *rest = commands.program
    commands = replace(commands, program=(_runnable(program), *rest), scrapy=_runnable("scrapy"))
    app = create_app(history, commands=commands, dataset=context.dataset)
    # Else a page that reads thousands of changes spends a third of its time in the collector.
    gc.freeze()
    gc.set_threshold(100_000)
    server = open_server(app, args.port)
    url = f"http://{HOST}:{server.port}/"
    print(f'[{{"url": "{url}"}}]' if args.json else f"The viewer is at {url} (Ctrl-C stops it)", flush=True)
    server.serve_forever()


def _runnable(program: str) -> str:
    """Its whole path if its name leads nowhere or elsewhere, as when the environment isn't activated."""
    own, found = shutil.which(program, path=sysconfig.get_path("scripts")), shutil.which(program)
    return program if own is None or (found and os.path.samefile(own, found)) else own
