"""SQL views for analysts; docs/queries.md is their contract."""

from scrapy_history.store.views.refresh import DatasetViews, keep_views_fresh, refresh_views

__all__ = ["DatasetViews", "keep_views_fresh", "refresh_views"]
