"""Deriving: items' versions and events, from the snapshots that are applied."""
