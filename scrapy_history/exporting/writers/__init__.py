"""Writers of tables: CSV, JSON Lines and Parquet."""

from scrapy_history.exporting.writers.cells import Column, ColumnType
from scrapy_history.exporting.writers.partitions import partition_folder
from scrapy_history.exporting.writers.writing import FORMATS, format_of, write_table

__all__ = ["FORMATS", "Column", "ColumnType", "format_of", "partition_folder", "write_table"]
