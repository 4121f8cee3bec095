"""Excel and OpenDocument workbooks. A sheet is small enough to be read whole."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from switchflow.tables.arrow import from_numpy, from_strings, matches, to_numpy
from switchflow.tables.formats.source import RawRows, Source
from switchflow.tables.layout import HEAD_ROWS, Layout, Row, find_layout
from switchflow.tables.spelling import tidy
from switchflow.tables.table import listed

_BLOCK_ROWS = 2**14


@dataclass(frozen=True)
class _SheetLayout(Layout):
    rows: RawRows | None = None


class Workbook(Source):
    """The sheet that is named, or else the first that has the columns asked for."""

    def _find_layout(self, wanted: Collection[str]) -> Layout:
        try:
            book = fastexcel.read_excel(self.path.read_bytes())
            return self._choose_sheet(book, wanted)
        except fastexcel.FastExcelError as error:
            raise ValueError(f"this is not a workbook, or is damaged ({error})") from error

    def _choose_sheet(self, book: fastexcel.ExcelReader, wanted: Collection[str]) -> Layout:
        sheet = self.options.sheet
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"there is no sheet {sheet!r}, only {listed(book.sheet_names)}")
        first = None
        for name in book.sheet_names if sheet is None else [sheet]:
            rows = self._load(book, name)
            first = first or rows
            with suppress(ValueError):
                layout = self._layout_of(rows, wanted)
                if wanted and all(column in layout.names for column in wanted):
                    return layout
        return self._layout_of(first, wanted)

    def _layout_of(self, rows: RawRows | None, wanted: Collection[str]) -> Layout:
        if not rows:
            raise ValueError("the sheet is empty")
        head = rows[: HEAD_ROWS + (self.options.header or 0)]
        columns = [[tidy(cell or "") for cell in c.to_pylist()] for c in head.cells.values()]
        numbered = zip(head.numbers.tolist(), zip(*columns, strict=True), strict=True)
        top = [Row(n, list(cells)) for n, cells in numbered if n not in self.options.skip_rows]
        layout = replace(find_layout(top, wanted, self.options), decimal=".")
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
