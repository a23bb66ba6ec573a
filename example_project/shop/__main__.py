import argparse
import contextlib
import threading

from .catalogue import CATEGORIES
from .server import PORT, Shop

parser = argparse.ArgumentParser(prog="python -m shop", description="Serve one day of the example shop.")
parser.add_argument("--day", type=int, default=1)
parser.add_argument("--size", type=int, default=60, help="the number of products on day 1")
parser.add_argument("--port", type=int, default=PORT, help="0 takes any free port")
parser.add_argument("--fail", nargs="+", default=[], choices=CATEGORIES, help="listings that answer 503")
options = parser.parse_args()

with Shop(options.size, port=options.port) as shop, contextlib.suppress(KeyboardInterrupt):
    shop.show(options.day, options.fail)
    print(f"Day {options.day} of the shop is at {shop.url} (Ctrl-C stops it)", flush=True)
    threading.Event().wait()
