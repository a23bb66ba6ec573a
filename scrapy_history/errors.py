"""Errors whose messages are written for the user: each names the cause and the fix."""


class HistoryError(Exception):
    """The base of every error that this package raises on purpose."""


class UsageError(HistoryError):
    """A wrong setting, declaration, argument or store address."""


class NotFoundError(HistoryError):
    """The store holds no such key, run, page or body."""


class InputError(HistoryError):
    """A file or feed is damaged, ambiguous or over a limit."""


class StoreError(HistoryError):
    """The store can't be opened, read or written."""
