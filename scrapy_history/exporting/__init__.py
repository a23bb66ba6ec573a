"""Exports; docs/exports.md is their contract."""
