"""The rules: plain functions and frozen dataclasses, with no Scrapy, SQL, I/O or clock."""
