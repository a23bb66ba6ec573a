"""Scrapy's headers in the form that the validator rules take, and which of them a callback reads."""

from scrapy.http import Headers


def lowered(headers: Headers) -> dict[bytes, list[bytes]]:
    return {name.lower(): values for name, values in headers.items()}


class WatchedHeaders(Headers):
    """Notes the names that it is asked for, all of which Scrapy puts through `normkey`."""

    asked: set[bytes] | None = None

    @classmethod
    def of(cls, headers: Headers, asked: set[bytes]) -> "WatchedHeaders":
        watched = cls(encoding=headers.encoding)
        dict.update(watched, headers)
        watched.asked = asked
        return watched

    def normkey(self, key: str | bytes) -> bytes:
        name = super().normkey(key)
        if self.asked is not None:
            self.asked.add(name.lower())
        return name
