"""Long operations on a store."""
