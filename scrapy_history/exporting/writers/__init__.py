"""Writers of tables: CSV, JSON Lines, Parquet and Excel."""

from scrapy_history.exporting.writers.cells import Column, ColumnType
from scrapy_history.exporting.writers.parquet import arrow_table
from scrapy_history.exporting.writers.partitions import partition_folder
from scrapy_history.exporting.writers.writing import FORMATS, format_of, write_table

__all__ = ["FORMATS", "Column", "ColumnType", "arrow_table", "format_of", "partition_folder", "write_table"]
