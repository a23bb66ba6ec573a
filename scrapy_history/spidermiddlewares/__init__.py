"""The spider middlewares: they read sitemaps, and note what each page led to and gave."""
