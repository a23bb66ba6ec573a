"""Writers of tables: CSV, JSON Lines and Parquet."""

from scrapy_history.formats.tables.cells import Column, ColumnType
from scrapy_history.formats.tables.partitions import partition_folder
from scrapy_history.formats.tables.writing import FORMATS, format_of, write_table

__all__ = ["FORMATS", "Column", "ColumnType", "format_of", "partition_folder", "write_table"]
