"""Limits on what is read. The sitemap protocol's own are 50 MB, 50,000 entries and one level of index."""

MAX_SIZE = 64 * 2**20  # after decompression
MAX_ENTRIES = 100_000
MAX_NODES = 3_000_000  # XML elements or JSON values
MAX_NESTING = 100
MAX_URL_LENGTH = 8192
MAX_ROBOTS_SIZE = 2**20  # RFC 9309 asks for at least 500 KiB
MAX_INDEX_DEPTH = 5
MAX_PAGES = 2000  # of one paged feed
MAX_FILES = 100_000  # in one run
