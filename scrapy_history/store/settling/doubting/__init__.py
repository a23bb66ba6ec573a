"""Doubting: whether each response is the page at all, or a block page, an error or a list's end."""
