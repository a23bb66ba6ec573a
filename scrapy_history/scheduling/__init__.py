"""Fetching less: which pages are due, and which go first. docs/fetching-less.md is the contract."""
