"""Scrapy's headers in the form that the validator rules take."""

from scrapy.http import Headers


def lowered(headers: Headers) -> dict[bytes, list[bytes]]:
    return {name.lower(): values for name, values in headers.items()}
