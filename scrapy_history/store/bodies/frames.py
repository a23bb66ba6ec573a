"""Compressing one body or many into a zstd frame, alone or against another body's bytes, and back."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import zstandard

T = TypeVar("T")

MIB = 1 << 20
# Cheap, since `compact` encodes again whatever stays.
CRAWL_LEVEL = 3
# The fast levels find their way into a base this large too late.
_LARGE_BASE, _LARGE_BASE_LEVEL = 2 * MIB, 6
# On a page's versions, higher levels and long matching both give larger frames.
_SOLID_LEVEL = 12


class Cache(Generic[T]):
    """Drops the least recently used values once they weigh more than `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._weight = 0
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: T, weight: int) -> None:
        weight += 500  # What Python spends on an entry.
        if weight > self._limit:
            return
        with self._lock:
            if key in self._entries:
                self._weight -= self._entries.pop(key)[1]
            self._entries[key] = value, weight
            self._weight += weight
            while self._weight > self._limit:
                self._weight -= self._entries.popitem(last=False)[1][1]


@cache
def _parameters(level: int, span_log: int) -> zstandard.ZstdCompressionParameters:
    """A level's own tables are too small to find the start of a large base, so they grow with the span."""
    usual = zstandard.ZstdCompressionParameters.from_level(level, source_size=1 << span_log)
    return zstandard.ZstdCompressionParameters(
        window_log=span_log,
        hash_log=min(max(min(usual.hash_log, span_log), span_log - 2), 24),
        chain_log=min(max(min(usual.chain_log, span_log), span_log - 3), 24),
        search_log=usual.search_log,
        min_match=usual.min_match,
        target_length=usual.target_length,
        strategy=usual.strategy,
    )


def _prefix(base: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


class Encoder:
    """For one thread at a time."""

    def __init__(self, level: int = CRAWL_LEVEL) -> None:
        self._level = level
        self._loaded: Cache[zstandard.ZstdCompressor] = Cache(16 * MIB)

    def encode(self, data: bytes, base: bytes = b"", *, shared: bool = False) -> bytes:
        """Indexing a base costs as much as compressing it, so one that is `shared` stays loaded."""
        span_log = min(max((len(base) + len(data)).bit_length(), 12), 30)
        compressor = self._loaded.get((base, span_log)) if shared or not base else None
        if compressor is None:
            level = max(self._level, _LARGE_BASE_LEVEL) if len(base) > _LARGE_BASE else self._level
            parameters = _parameters(level, span_log)
            prefix = _prefix(base) if base else None
            if prefix is not None:
                prefix.precompute_compress(compression_params=parameters)
            compressor = zstandard.ZstdCompressor(dict_data=prefix, compression_params=parameters)
            if shared or not base:
                weight = 2 * (len(base) + parameters.estimated_compression_context_size())
                self._loaded.put((base, span_log), compressor, weight)
        # zstandard's result keeps the memory of its worst-case buffer; a copy doesn't.
        return bytes(memoryview(compressor.compress(data)))


def decode(frame: bytes, base: bytes, sha256: bytes, size: int) -> bytes | None:
    """None unless it gives the very bytes: with a wrong base, zstd returns wrong ones and no error."""
    try:
        # A damaged header could ask for any amount of memory.
        if zstandard.frame_content_size(frame) != size:
            return None
        data = zstandard.ZstdDecompressor(dict_data=_prefix(base) if base else None).decompress(frame)
    except (zstandard.ZstdError, TypeError):  # SQLite hands back any type from a damaged record.
        return None
    return data if hashlib.sha256(data).digest() == sha256 else None


class Part(NamedTuple):
    """Where a body lies in what a solid frame decodes to."""

    start: int
    size: int
    sha256: bytes


def encode_solid(bodies: Sequence[bytes], base: bytes) -> bytes:
    """The window takes in all of them, and the base."""
    span = len(base) + sum(map(len, bodies))
    parameters = zstandard.ZstdCompressionParameters.from_level(
        _SOLID_LEVEL, source_size=span, window_log=min(max(span.bit_length(), 10), 27)
    )
    compressor = zstandard.ZstdCompressor(
        dict_data=_prefix(base) if base else None, compression_params=parameters
    )
    return bytes(memoryview(compressor.compress(b"".join(bodies))))


def decode_parts(frame: bytes, base: bytes, parts: Sequence[Part]) -> Iterator[bytes | None]:
    """For each part, in order of `start`, its very bytes or None. It decodes no further than the last."""
    decompressor = zstandard.ZstdDecompressor(dict_data=_prefix(base) if base else None)
    sound = isinstance(frame, bytes)
    reader = decompressor.stream_reader(frame if sound else b"")
    for part in parts:
        data = None
        if sound and reader.tell() <= part.start:
            try:
                reader.seek(part.start)
                data = reader.read(part.size)
            except (zstandard.ZstdError, TypeError, ValueError):
                sound = False
        yield data if data is not None and hashlib.sha256(data).digest() == part.sha256 else None
