"""The viewer: read-only pages over `History`, rendered on the server."""
