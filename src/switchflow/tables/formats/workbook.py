"""Excel and OpenDocument workbooks. A sheet is small enough to be read whole."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from switchflow.tables.arrow import from_numpy, from_strings, matches, to_numpy
from switchflow.tables.formats.source import RawRows, Source
from switchflow.tables.layout import HEAD_ROWS, Layout, Row, count_hints, find_layout
from switchflow.tables.names import name_hints
from switchflow.tables.spelling import tidy
from switchflow.tables.table import listed

_BLOCK_ROWS = 2**14


@dataclass(frozen=True)
class _SheetLayout(Layout):
    rows: RawRows | None = None


class Workbook(Source):
    """The sheet that is named, or else the first with the most of the columns asked for."""

    def _find_layout(self, wanted: Collection[str]) -> Layout:
        sheets = [rows for rows in self._sheets if rows]
        if not sheets:
            raise ValueError("the sheet is empty")
        best = max(sheets, key=lambda rows: self._count_in(rows, wanted))
        return self._layout_of(best, wanted)

    def _count_in(self, rows: RawRows, wanted: Collection[str]) -> int:
        """The wanted names among a sheet's first rows."""
        hints = name_hints(wanted, len(rows.cells))
        return max((count_hints(row, hints) for row in self._top(rows)), default=0)

    @cached_property
    def _sheets(self) -> list[RawRows]:
        try:
            book, sheet = fastexcel.read_excel(self.path.read_bytes()), self.options.sheet
            if sheet is not None and sheet not in book.sheet_names:
                raise ValueError(f"there is no sheet {sheet!r}, only {listed(book.sheet_names)}")
            return [self._load(book, name) for name in book.sheet_names if sheet in (None, name)]
        except fastexcel.FastExcelError as error:
            raise ValueError("this is not a workbook, or it is damaged or locked") from error

    def _top(self, rows: RawRows) -> list[Row]:
        head = rows[: HEAD_ROWS + (self.options.header or 0)]
        columns = [map(tidy, cells.to_pylist()) for cells in head.cells.values()]
        numbered = zip(head.numbers.tolist(), zip(*columns, strict=True), strict=True)
        return [Row(n, list(cells)) for n, cells in numbered if n not in self.options.skip_rows]

    def _layout_of(self, rows: RawRows, wanted: Collection[str]) -> Layout:
        layout = find_layout(self._top(rows), wanted, self.options)
        layout = replace(layout, decimal=layout.decimal or ".")
        return _SheetLayout(**vars(layout), rows=rows[rows.numbers >= layout.start])

    def _load(self, book: fastexcel.ExcelReader, name: str) -> RawRows:
        text, numbers = (
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind, eager=True)
            for kind in ("string", "float")
        )
        cells = map(self._in_full, text.columns, numbers.columns)
        return RawRows(np.arange(len(text)) + 1, dict(enumerate(cells))).without_blanks()

    def _in_full(self, text: pa.Array, numbers: pa.Array) -> pa.Array:
        """The cells as text. The library's own text rounds a number to nine decimals."""
        values = to_numpy(numbers)
        rounded = (abs(values - np.trunc(values)) > 0) & matches(text, r"^-?\d+(\.\d*[1-9])?$")
        digits = pc.replace_substring(numbers.cast(pa.string()), ".", self.options.decimal or ".")
        return pc.if_else(from_numpy(rounded), digits, text).fill_null(from_strings([""])[0])

    def _read(self, layout: Layout, positions: Sequence[int], share: slice) -> Iterator[RawRows]:
        assert isinstance(layout, _SheetLayout)
        assert layout.rows is not None
        for start in range(0, len(layout.rows), _BLOCK_ROWS):
            yield layout.rows[start : start + _BLOCK_ROWS]
