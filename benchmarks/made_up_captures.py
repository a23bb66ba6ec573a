"""Daily captures of sites whose shapes differ from the real archive's. The text is Python's documentation."""

import hashlib
import random
import re
from collections.abc import Iterator
from functools import partial

from benchmarks.bodies import Days, measure
from benchmarks.crawls import PYTHON_DOCS
from benchmarks.measure import Bench, Figure
from scrapy_history.store.bodies import NewBody


def _capture(text: str, host: str, page: object, day: int) -> NewBody:
    data = text.encode()
    return NewBody(hashlib.sha256(data).digest(), len(data), data, f"{host}/{page}", host, day)


def _sentences() -> Iterator[str]:
    texts = (" ".join(file.read_text().split()) for file in sorted(PYTHON_DOCS.glob("_sources/**/*.txt")))
    found = [each for text in texts for each in re.split(r"(?<=[a-z]\.) ", text) if 30 < len(each) < 300]
    random.Random(0).shuffle(found)
    return iter(found)


def _card(place: int, number: int, title: str, lead: str, comments: int) -> str:
    images = "".join(
        f'<source srcset="https://img.example/{number:x}/w{width}.jpg?q=80" media="(min-width:{width}px)">'
        for width in (320, 640, 960, 1280)
    )
    return (
        f'<article class="card card--{place % 5}" data-id="{number:x}" data-pos="{place}">'
        f'<a href="/{re.sub("[^a-z]+", "-", title[:50].lower())}"><picture>{images}</picture>'
        f'<h3>{title}</h3></a><p>{lead}</p><span class="comments">{comments}</span></article>\n'
    )


def news() -> Days:
    text, pick, days = _sentences(), random.Random(1), []
    head = (PYTHON_DOCS / "library/argparse.html").read_text()[:150_000]
    stories = [[pick.getrandbits(64), next(text), next(text), 0] for _ in range(300)]
    for day in range(150):
        for _ in range(45):
            stories.insert(pick.randrange(40), [pick.getrandbits(64), next(text), next(text), 0])
            stories.pop(pick.randrange(100, 300))
        for story in stories[:100]:
            story[-1] += pick.randrange(9)
        cards = "".join(_card(place, *story) for place, story in enumerate(stories))
        days.append([_capture(head + cards, "news", "front", day)])
    return days


def policies(token: bool) -> Days:
    text, pick, days = _sentences(), random.Random(2), [[] for _ in range(365)]
    for host in ("os", "re", "ssl", "socket", "typing", "logging"):
        head = (PYTHON_DOCS / f"library/{host}.html").read_text()[:60_000]
        clauses, scripts = [next(text) for _ in range(700)], []
        for day, captures in enumerate(days):
            for _ in range(pick.randrange(1, 12) if pick.random() < 0.04 else 0):
                clauses[pick.randrange(len(clauses))] = next(text)
            if not scripts or pick.random() < 0.1:
                scripts = [pick.randbytes(6).hex() for _ in range(12)]
            nonce = pick.randbytes(16).hex() * token
            tags = [f'<script nonce="{nonce}" src="/s/{script}.js"></script>' for script in scripts]
            tags += [f'<p class="legal">{clause}</p>\n' for clause in clauses]
            captures.append(_capture(head + "".join(tags), host, "privacy", day))
    return days


def shop(token: bool) -> Days:
    text, pick, days = _sentences(), random.Random(3), [[] for _ in range(20)]
    frame = (PYTHON_DOCS / "about.html").read_text()
    for product in range(500):
        name, about = next(text), next(text) + next(text) + next(text)
        price, stock = pick.randrange(9999), pick.randrange(50)
        for day, captures in enumerate(days):
            price = pick.randrange(9999) if pick.random() < 0.1 else price
            stock = pick.randrange(50) if pick.random() < 0.2 else stock
            page = (
                f'{frame[:5000]}<input name=csrf value="{pick.randbytes(16).hex() * token}"><h1>{name}</h1>'
                f"<b>{price / 100}</b>{frame[5000:6000]}<p>{about}</p><i>{stock} left</i>{frame[-3000:]}"
            )
            captures.append(_capture(page, "shop", product, day))
    return days


def unchanging() -> Days:
    files = sorted(PYTHON_DOCS.rglob("*.html"))[::3]
    return [
        [_capture(file.read_text(), "docs", page, day) for page, file in enumerate(files)] for day in (0, 1)
    ]


SITES = {
    "news": news,
    "policies with a token": partial(policies, token=True),
    "policies": partial(policies, token=False),
    "shop with a token": partial(shop, token=True),
    "shop": partial(shop, token=False),
    "unchanging": unchanging,
}


def compare(bench: Bench) -> Iterator[Figure]:
    for name, days in SITES.items():
        got = measure(days(), peers=True)
        yield Figure(f"{name}: as crawled, beside git", got["as_crawled_bytes"] / got["git_bytes"])
        yield Figure(f"{name}: after compact, beside git", got["compacted_bytes"] / got["git_bytes"], 0.95)
        yield Figure(f"{name}: spare copies, beside git", got["spare_bytes"] / got["git_bytes"])
        if "packed_read_ms" in got:
            yield Figure(f"{name}: mean read of a packed body", got["packed_read_ms"], 5, "ms")
