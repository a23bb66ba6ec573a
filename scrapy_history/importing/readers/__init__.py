"""Readers of old Scrapy exports, in the forms that people really save them in."""

from scrapy_history.importing.readers.export import Export, open_export
from scrapy_history.importing.readers.file_times import time_from_name
from scrapy_history.importing.readers.options import ExportOptions

__all__ = ["Export", "ExportOptions", "open_export", "time_from_name"]
