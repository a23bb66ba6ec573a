"""Judging: what a snapshot found and missed, and its verdict."""
