"""Running one command, and turning whatever happens into an exit status."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from scrapy_history.errors import HistoryError, UsageError

if TYPE_CHECKING:
    from scrapy.settings import Settings

PROBLEM = 1
WRONG_USE = 2
INTERRUPTED = 130


def main(
    argv: Sequence[str] | None = None, *, prog: str = "scrapy-history", settings: "Settings | None" = None
) -> int:
    if argv is None:
        # The process is ours and has closed all it opened, so its last collections would only take time.
        atexit.register(gc.freeze)
    try:
        status = _run(sys.argv[1:] if argv is None else argv, prog, settings)
        sys.stdout.flush()
        return status
    except SystemExit as stop:  # argparse has shown the help, or the mistake
        return stop.code if isinstance(stop.code, int) else PROBLEM
    except BrokenPipeError:
        _drop_output()
        return 0
    except KeyboardInterrupt:
        return _fail(prog, "interrupted", INTERRUPTED)
    except UsageError as error:
        return _fail(prog, error, WRONG_USE)
    except HistoryError as error:
        return _fail(prog, error, PROBLEM)
    except OSError as error:
        status = _fail(prog, error, PROBLEM)
        try:
            sys.stdout.flush()
        except OSError:
            _drop_output()
        return status


def _run(argv: Sequence[str], prog: str, settings: "Settings | None") -> int:
    # Imported here, so that Ctrl-C during the imports shows no traceback either.
    from scrapy_history.cli.commands import build_registry
    from scrapy_history.cli.context import Context

    parser = build_registry(prog).parser
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help(sys.stderr)
        return WRONG_USE
    with closing(Context(args, prog, settings)) as context:
        try:
            return int(args.handler(context, args) or 0)
        except HistoryError as error:
            status = WRONG_USE if isinstance(error, UsageError) else PROBLEM
            return _fail(prog, context.output.completed(str(error)), status)


def _fail(prog: str, message: object, status: int) -> int:
    from scrapy_history.cli.text import printable

    with suppress(OSError):
        print(f"{prog}: " + "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)
    return status


def _drop_output() -> None:
    """Python flushes standard output once more as it exits, and would report the same failure."""
    with suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
