"""How many prices from real pages `price` reads: python -m benchmarks.prices TEST_FILE

TEST_FILE is tests/test_price_parsing.py from price-parser's source package:

    pip download --no-deps --no-binary price-parser price-parser==0.5.1
"""

import re
import runpy
import sys

from scrapy_history.rules.values.prices import read_price

# The lists that were sampled from pages. The others are made up, or are price-parser's known failures.
SAMPLED = ("EXAMPLES", "EXAMPLES_2", "EXAMPLES_3", "EXAMPLES_NO_CURRENCY")
# Made-up entries among them, one for each currency sign.
MADE_UP = re.compile(r"1 \D+")


def main(path):
    suite = runpy.run_path(path)
    entries = [entry for name in SAMPLED for entry in suite[f"PRICE_PARSING_{name}"] if entry.price_raw]
    amounts = {entry.price_raw: entry.amount for entry in entries if not MADE_UP.fullmatch(entry.price_raw)}
    prices = sum(amount is not None for amount in amounts.values())
    right = wrong = 0
    for text, amount in amounts.items():
        if (price := read_price(text)) is None:
            if amount is not None:
                print(f"unread   {text!r}")
        elif price.amount == amount:
            right += 1
        else:
            wrong += 1
            print(f"MISREAD  {text!r} as {price.amount}, not {amount}")
    print(f"{right} of {prices} read ({right / prices:.1%}), {wrong} misread")


if __name__ == "__main__":
    main(sys.argv[1])
