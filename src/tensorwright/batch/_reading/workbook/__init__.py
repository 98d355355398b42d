"""Workbooks: .xlsx, .xlsb, .xls and .ods.

calamine reads the values, but shows an error cell as empty and a formula that was never calculated
as 0, and tries to hold a sheet of any size. So each format has a module that first takes a `Survey`
of the sheet: how large it is, and which cells calamine will get wrong. `sheets` joins the two into
rows as a person sees them, and `reader` makes those into chunks.
"""

from tensorwright.batch._reading.workbook.reader import WorkbookReader

__all__ = ["WorkbookReader"]
