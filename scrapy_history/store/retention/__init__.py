"""The life cycle of stored rows: archiving, pruning, forgetting and copying."""
