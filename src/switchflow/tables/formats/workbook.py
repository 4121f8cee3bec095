"""Excel and OpenDocument workbooks. A sheet is small enough to be read whole."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from switchflow.tables.arrow import from_numpy, from_strings, matches, to_numpy
from switchflow.tables.formats.source import RawRows, Source, opened
from switchflow.tables.layout import HEAD_ROWS, Layout, Row, count_hints, find_layout
from switchflow.tables.names import name_hints
from switchflow.tables.spelling import tidy
from switchflow.tables.table import listed

_BLOCK_ROWS = 2**14
_DAY_ZERO = datetime(1899, 12, 31)


@dataclass(frozen=True)
class _SheetLayout(Layout):
    sheet: str = ""
    rivals: Sequence[str] = ()


class Workbook(Source):
    """The sheet that is named, or else the first visible one with the most of the wanted names."""

    def _find_layout(self, wanted: Collection[str]) -> Layout:
        counts = {name: self._count_in(rows, wanted) for name, rows in self._sheets.items() if rows}
        if not counts:
            raise ValueError("the sheet is empty, and a hidden one is read only with --sheet")
        best, *others = [name for name in counts if counts[name] == max(counts.values())]
        layout = find_layout(self._top(self._sheets[best]), wanted, self.options)
        layout = replace(layout, decimal=layout.decimal or ".")
        return _SheetLayout(**vars(layout), sheet=best, rivals=others)

    def _count_in(self, rows: RawRows, wanted: Collection[str]) -> int:
        """The wanted names among a sheet's first rows."""
        hints = name_hints(wanted, len(rows.cells))
        return max((count_hints(row, hints) for row in self._top(rows)), default=0)

    @cached_property
    def _sheets(self) -> dict[str, RawRows]:
        file, wanted = opened(self.stored), self.options.sheet
        try:
            book = fastexcel.read_excel(file.read_at(file.size(), 0))
            if wanted is not None and wanted not in book.sheet_names:
                raise ValueError(f"there is no sheet {wanted!r}, only {listed(book.sheet_names)}")
            sheets = [
                book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
                for name in book.sheet_names
                if wanted in (None, name)
            ]
            return {s.name: self._load(book, s) for s in sheets if wanted or s.visible == "visible"}
        except fastexcel.FastExcelError as error:
            raise ValueError(
                "this is not a workbook, or it is damaged or locked; unpack a zip archive first"
            ) from error

    def _top(self, rows: RawRows) -> list[Row]:
        head = rows[: HEAD_ROWS + (self.options.header or 0)]
        columns = [map(tidy, cells.to_pylist()) for cells in head.cells.values()]
        numbered = zip(head.numbers.tolist(), zip(*columns, strict=True), strict=True)
        return [Row(n, list(cells)) for n, cells in numbered if n not in self.options.skip_rows]

    def _load(self, book: fastexcel.ExcelReader, text: fastexcel.ExcelSheet) -> RawRows:
        numbers = book.load_sheet(
            text.name, header_row=None, skip_rows=0, dtypes="float", eager=True
        )
        batch, failures = text.to_arrow_with_errors()
        # A formula that failed comes as a null, but a row of those is no blank row.
        failed = np.zeros((batch.num_columns, len(batch)), np.int8)
        for failure in failures.errors if failures else ():
            failed[failure.offset_position[::-1]] = 1
        gaps = map(from_strings(["", "#N/A"]).take, map(from_numpy, failed))
        full = map(self._in_full, map(pc.coalesce, batch.columns, gaps), numbers.columns)
        cells = dict(enumerate(map(_with_durations, full)))
        return RawRows(np.arange(len(numbers)) + 1, cells).without_blanks()

    def _in_full(self, text: pa.Array, numbers: pa.Array) -> pa.Array:
        """The cells as text. The library's own text rounds a number to nine decimals."""
        values = to_numpy(numbers)
        rounded = (abs(np.modf(values)[0]) > 0) & matches(text, r"^-?\d+(\.\d*[1-9])?$")
        digits = pc.replace_substring(numbers.cast(pa.string()), ".", self.options.decimal or ".")
        return pc.if_else(from_numpy(rounded), digits, text)

    def _read(self, layout: Layout, positions: Sequence[int], share: slice) -> Iterator[RawRows]:
        assert isinstance(layout, _SheetLayout)
        if layout.rivals:
            self.note(
                f"{self.label}: only the sheet {layout.sheet!r} was read, though "
                f"{listed(layout.rivals)} may hold the table; --sheet names another"
            )
        rows = self._sheets[layout.sheet]
        rows = rows[rows.numbers >= layout.start]
        for start in range(0, len(rows), _BLOCK_ROWS):
            yield rows[start : start + _BLOCK_ROWS]


def _with_durations(cells: pa.Array) -> pa.Array:
    """Excel keeps a time or a duration as a date in its first weeks. Make those hours again."""
    dates = matches(cells, r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?$")
    if not dates.any() or not matches(cells, "^(1899-12-31|1900-0[12])")[dates].all():
        return cells
    texts = cells.to_pylist()
    for row in np.flatnonzero(dates):
        texts[row] = str(datetime.fromisoformat(texts[row]) - _DAY_ZERO)
    return from_strings(texts)
