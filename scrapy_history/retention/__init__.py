"""Pruning, forgetting and backing up. docs/retention.md is the contract."""
