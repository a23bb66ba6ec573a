"""Importing old exports as runs. docs/importing.md is the contract."""
