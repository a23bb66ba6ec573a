"""`skip_unchanged`: giving a costly callback's stored output again while its page says the same."""
