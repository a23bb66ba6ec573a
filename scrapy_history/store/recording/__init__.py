"""Writing what a crawl saw, and the look-ups that it needs meanwhile."""
