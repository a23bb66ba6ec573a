"""The downloader middlewares: they note each request, send validators, and store bodies."""
