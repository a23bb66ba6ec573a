"""When a page is due."""
