"""Digests of runs, and sending them; docs/alerts.md is their contract."""
