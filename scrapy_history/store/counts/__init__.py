"""Counts that are kept, so that nobody reads a million rows to say how things stand.

Each changes in the transaction that changes what it counts, or is withdrawn before that.
"""
