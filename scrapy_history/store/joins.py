"""Joins that both recording and settling use."""

# LEFT makes SQLite keep the observations as the outer loop.
WITH_FETCH = "observations o LEFT JOIN fetches f ON f.run = ? AND f.page = o.page AND f.visit = o.visit"
