"""What the components of one crawl share: the session, each request's visit, and each item's way."""
