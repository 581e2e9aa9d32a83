"""The one reader of tables: delimited text, Excel workbooks and NumPy files. It imports no JAX.

A file passes through four stages:

1. `text` or `workbooks` makes it lines with a delimiter (`rows`). `arrays` skips to the end of the next stage.
2. `layout` finds the table among those lines, with `extent` and `headers`.
3. `columns` turns a column's cells into numbers when they are asked for, with `numerals`, `clocks` and `dates`.
4. `times`, `series`, `observations` and `inputs` choose columns for their roles, by their `names` and `traits`.

A *position* counts columns from 0, as the code does, and a *number* counts them from 1, as the user does.
"""

from oscjax.io.tables.api import Table, TableSettings, read_table
from oscjax.io.tables.column import Column
from oscjax.io.tables.observations import Observations
from oscjax.io.tables.series import Series

__all__ = ["Column", "Observations", "Series", "Table", "TableSettings", "read_table"]
