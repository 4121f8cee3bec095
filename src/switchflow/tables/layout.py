"""Where the names and the data are, among the first rows of a sheet or a text file."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from switchflow.tables.names import Names, name_hints, name_key, positional_name
from switchflow.tables.options import ReadOptions
from switchflow.tables.spelling import decimal_mark, is_empty_number, is_word, readings

HEAD_ROWS = 100
"""Rows that are looked at to find the header."""


class Row(NamedTuple):
    """A row that is not blank: its number in the file, from 1, and its tidy cells."""

    number: int
    cells: list[str]
    is_comment: bool = False


@dataclass(frozen=True)
class Layout:
    """How one file is laid out.

    Attributes:
        names: A name for every column.
        start: The first row of the file that may hold data.
        padding: Columns that hold a row index or nothing, and have no name in the file.
        decimal: The decimal mark that the first rows show, if they show one.
        titles: The rows above the table, other than comments.
        has_header: Whether the names come from the file.
        numeric: The columns that hold numbers in the first rows.
    """

    names: Names
    start: int = 1
    padding: Collection[int] = ()
    decimal: str | None = "."
    titles: Sequence[Row] = ()
    has_header: bool = True
    numeric: Collection[int] = ()

    def count(self, wanted: Collection[str]) -> int:
        """How many of these names there are columns for."""
        return sum(name in self.names for name in wanted)


def common_width(rows: Sequence[Row]) -> int:
    """The number of cells that most rows have. Titles come first, so later rows settle a tie."""
    data = [row for row in rows if not row.is_comment]
    return Counter(len(row.cells) for row in reversed(data)).most_common(1)[0][0]


def count_hints(row: Row, hints: set[str]) -> int:
    """How many of the names asked for are in this row."""
    starts = {hint[0] for hint in hints}
    # Most cells are numbers, and their first character rules them out.
    cells = (cell for cell in row.cells if cell[:1] not in "-0123456789" or cell[:1] in starts)
    return len(hints.intersection(map(name_key, cells))) if hints else 0


def find_layout(rows: Sequence[Row], wanted: Collection[str], options: ReadOptions) -> Layout:
    """The layout of a file that starts with these rows, and should have the `wanted` columns."""
    if not rows:
        raise ValueError("there are no rows")
    head = _Head(rows)
    if options.header is None:
        hints = set() if options.names else name_hints(wanted, head.width)
        header = head.row_with_names(hints) or head.likely_header()
    else:
        header = head.row_numbered(options.header)
    below = header.number if header else head.last_title()
    body = [row for row in head.full if row.number > below]
    if header and body and head.is_units(body[0], options.missing):
        raise ValueError(
            f"row {body[0].number} holds text such as {head.words(body[0])[0]!r} where the rows "
            f"below hold numbers; if it gives units, leave it out with --skip-rows {body[0].number}"
        )
    cells = head.aligned(header) if header else [""] * head.width
    names = Names([cell or positional_name(j) for j, cell in enumerate(cells)], options.names)
    padding = [
        j
        for j, cell in enumerate(cells)
        if not cell and not options.names and (head.is_blank(j) or (header and j == 0))
    ]
    decimal = decimal_mark(dict.fromkeys(cell for row in body for cell in row.cells))
    titles = [row for row in rows if row.number <= below and not (row.is_comment or row == header)]
    return Layout(names, below + 1, padding, decimal, titles, bool(header), head.numeric)


class _Head:
    """The first rows, and which of their columns hold numbers."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows, self.width = rows, common_width(rows)
        self.full = [row for row in rows if len(row.cells) == self.width and not row.is_comment]
        # The later half lies below any title or header.
        self.late = self.full[len(self.full) // 2 :][-20:]
        self.numeric = [j for j in range(self.width) if self._holds_numbers(j)]
        self.filled = sum(not self.is_blank(j) for j in range(self.width))

    def is_blank(self, column: int) -> bool:
        return not any(row.cells[column] for row in self.full)

    def words(self, row: Row) -> list[str]:
        """The cells of a row that are text where the columns hold numbers."""
        return [cell for cell in self._in_numeric(row) if is_word(cell)]

    def is_units(self, row: Row, missing: Collection[str]) -> bool:
        """One word alone may be a label; where it is not, its column refuses it."""
        words = [word for word in self.words(row) if word not in missing]
        return len(words) > max(self._count_numbers(row), 1)

    def row_numbered(self, number: int) -> Row | None:
        found = [row for row in self.rows if row.number == number]
        if number and not found:
            raise ValueError(f"--header is {number}, but that row is blank or not near the top")
        return found[0] if found else None

    def row_with_names(self, hints: set[str]) -> Row | None:
        """The row with the most names asked for. Only the top one may look like data."""

        def merit(row: Row) -> tuple[int, bool, bool, int]:
            count = count_hints(row, hints)
            if count and row not in self.full[:1] and self._is_data(row):
                count = 0
            return count, self._fits(row), not row.is_comment, _distinct(row)

        best = max(self.rows, key=merit)
        # A title may happen to be the one name asked for; then the header is found by its looks.
        is_title = _distinct(best) == 1 < self.filled
        return best if merit(best)[0] and not is_title else None

    def likely_header(self) -> Row | None:
        """The fullest row above the data, with a comment as a last resort."""
        if self._is_numbered_header():
            return self.full[0]
        above = self._above_data()
        rows = [row for row in above if not row.is_comment] + above[-1:]
        named = [row for row in rows if self._fits(row) and 2 * _distinct(row) > self.filled]
        named = [row for row in named if self.words(row) or not self.numeric]
        return max(named, key=lambda row: (not row.is_comment, _distinct(row)), default=None)

    def last_title(self) -> int:
        """Where there is no header: the number of the last row of text above the data."""
        above = self._above_data() if self.numeric else []
        titles = [row for row in above if row not in self.full or self.words(row)]
        return titles[-1].number if titles else 0

    def aligned(self, header: Row) -> list[str]:
        """A header's cell for each column."""
        if not self._fits(header):
            raise ValueError(
                f"row {header.number} holds {len(header.cells)} names, but the rows below have "
                f"{self.width} cells; if they are split wrongly, pass --separator"
            )
        cells = header.cells
        if self._follows_row_names(cells):
            return ["", *cells]
        return [*cells, *[""] * self.width][: self.width]

    def _fits(self, row: Row) -> bool:
        spare = range(len(row.cells), self.width)
        padded = not any(row.cells[self.width :]) and all(map(self.is_blank, spare))
        return padded or self._follows_row_names(row.cells)

    def _follows_row_names(self, cells: list[str]) -> bool:
        """R writes no name above its first column, which counts the rows."""
        if len(cells) != self.width - 1 or self.is_blank(self.width - 1):
            return False
        firsts = [row.cells[0] for row in self.full]
        return firsts == [str(count + 1) for count in range(len(firsts))]

    def _is_numbered_header(self) -> bool:
        """pandas names the columns of an array 0, 1, ..., and writes a point in every float."""
        if len(self.full) < 2:
            return False
        index = not self.full[0].cells[0]
        names, *others = (row.cells[index:] for row in self.full)
        counts = len(names) > 1 and names == list(map(str, range(len(names))))
        return counts and not any(cell.isdecimal() for cells in others for cell in cells)

    def _above_data(self) -> list[Row]:
        first = next((row.number for row in self.full if self._is_data(row)), None)
        return [row for row in self.rows if first is None or row.number < first]

    def _is_data(self, row: Row) -> bool:
        if len(row.cells) != self.width or row.is_comment:
            return False
        # A line such as "Rows:,344,," above a header has a number too, but little else.
        filled = 3 * sum(map(bool, row.cells)) > 2 * self.filled
        return filled and self._count_numbers(row) > len(self.words(row))

    def _count_numbers(self, row: Row) -> int:
        return sum(bool(readings(cell)) for cell in self._in_numeric(row))

    def _in_numeric(self, row: Row) -> list[str]:
        return [row.cells[j] for j in self.numeric if j < len(row.cells)]

    def _holds_numbers(self, column: int) -> bool:
        cells = [row.cells[column] for row in self.late if not is_empty_number(row.cells[column])]
        return 2 * sum(bool(readings(cell)) for cell in cells) > len(cells)


def _distinct(row: Row) -> int:
    return len(set(row.cells) - {""})
