"""Files as Scrapy's own exporters write them, and workbooks."""

import io

from openpyxl import Workbook
from scrapy.exporters import CsvItemExporter, JsonItemExporter, JsonLinesItemExporter, XmlItemExporter

EXPORTERS = {
    "jsonl": JsonLinesItemExporter,
    "json": JsonItemExporter,
    "csv": CsvItemExporter,
    "xml": XmlItemExporter,
}


def exported(format, items, **options):
    file = io.BytesIO()
    exporter = EXPORTERS[format](file, **{"encoding": "utf-8", "indent": 0, **options})
    exporter.start_exporting()
    for item in items:
        exporter.export_item(item)
    exporter.finish_exporting()
    return file.getvalue()


def workbook(edit=lambda book: None, **sheets):
    """Each sheet is a list of rows."""
    book, file = Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(file)
    return file.getvalue()
