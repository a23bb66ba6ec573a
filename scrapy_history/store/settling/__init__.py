"""Settling: judge snapshots in start order, then derive each affected item's history."""
