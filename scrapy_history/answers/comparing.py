"""One field of the same products, across datasets."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    value: str
