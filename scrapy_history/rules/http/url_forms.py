"""What the form of an address says about the kind of page behind it."""

from scrapy_history.rules.history.outlines import masked


def path_of(url: str) -> str:
    return url.partition("?")[0]


def parameters_of(url: str) -> frozenset[str]:
    return frozenset(pair.partition("=")[0] for pair in url.partition("?")[2].split("&") if pair)


def is_sequel(url: str, parent: str) -> bool:
    """Whether it looks like the next page of its parent's list."""
    return masked(path_of(url)) == masked(path_of(parent)) and parameters_of(url) >= parameters_of(parent)


def are_of_one_kind(one: str, other: str) -> bool:
    """As two products of a shop are."""
    folders = {masked(path_of(url).rstrip("/").rpartition("/")[0]) for url in (one, other)}
    return len(folders) == 1 and parameters_of(one) == parameters_of(other)
