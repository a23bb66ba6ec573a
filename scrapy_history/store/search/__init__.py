"""The search index: items by their words, and by their values. It is derived, and can always be refilled."""
