"""The one reader of tables: delimited text, Excel workbooks, and NumPy, WAV and MATLAB files. It imports no JAX.

A file, whose kind `formats` tells, passes through five stages:

1. `text`, `workbooks` or `old_workbooks` makes it lines with a delimiter (`rows`). `arrays` and `matlab` skip to the
   end of the next stage.
2. `layout` finds the table among those lines, with `extent`, `headers`, `wrapped` and `steps`.
3. `columns` turns a column's cells into numbers when they are asked for, with `numerals`, `clocks` and `dates`.
4. `timing` adds a column of times to a table that has only a step.
5. `times`, `runs`, `trials`, `series`, `observations`, `responses` and `inputs` choose columns and rows for their
   roles, by their `names` and `traits`.

A *position* counts columns from 0, as the code does, and a *number* counts them from 1, as the user does.
"""

from oscjax.io.tables.api import Table, TableSettings, read_table
from oscjax.io.tables.column import Column
from oscjax.io.tables.observations import Observations
from oscjax.io.tables.responses import SweptResponse, swept_response
from oscjax.io.tables.series import Series

__all__ = [
    "Column",
    "Observations",
    "Series",
    "SweptResponse",
    "Table",
    "TableSettings",
    "read_table",
    "swept_response",
]
