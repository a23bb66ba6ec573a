"""Questions put to the store. Long answers come in pages, each from a short transaction."""
