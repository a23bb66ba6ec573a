"""Asking the site about a run's missing items: which pages, and what their answers show."""
