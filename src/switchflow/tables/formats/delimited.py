"""Text files whose cells are set apart by a character, or by runs of spaces."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from switchflow.tables.arrow import from_numpy, matches, to_numpy
from switchflow.tables.formats.source import RawRows, Source, TemporaryCopy
from switchflow.tables.layout import HEAD_ROWS, Layout, Row, common_width, count_hints, find_layout
from switchflow.tables.names import name_hints
from switchflow.tables.options import ReadOptions
from switchflow.tables.spelling import readings, tidy, unguarded

SEPARATORS = "\t;|, "
"""In order of preference, where several split the first rows equally well."""

_HEAD_CHARACTERS = 2**16
_MOST_LINES = 5_000
_UNUSED = "\x1f"
_SPACED_CELL = r'"(?:[^"]|"")*"|\S+'
# "#N/A" and "#DIV/0!" are cells, and a code fence comes along when a table is pasted.
_COMMENT = r"\s*(#+($|[^A-Z#]|[A-Z][^A-Z/])|```)"


@dataclass(frozen=True)
class _TextLayout(Layout):
    separator: str = ","
    quoted: bool = False


class Delimited(Source):
    """CSV and its relatives, compressed or not. Rows are counted as a spreadsheet would."""

    def __init__(self, path: Path, label: str, options: ReadOptions) -> None:
        super().__init__(path, label, options)
        self._recoded: TemporaryCopy | None = None
        if options.charset != "utf-8":
            # Arrow can recode as it reads, but on a thread that hangs the exit if we stop early.
            with self.blamed(), pa.input_stream(path) as raw:
                self._recoded = TemporaryCopy(
                    pa.transcoding_input_stream(raw, options.charset, "utf-8")
                )
            self.path = self._recoded.path

    def _find_layout(self, wanted: Collection[str]) -> Layout:
        lines = self._first_lines()
        # A separator that is absent gives one column, and one such is enough to try.
        present = [s for s in SEPARATORS if s == "|" or any(s in line for line in lines)]
        splits = {s: self._split(lines, s) for s in self.options.separator or present}
        if not all(splits.values()):
            raise ValueError("the file is empty")
        separator = max(splits, key=lambda s: _merit(splits[s], wanted))
        layout = find_layout(splits[separator], wanted, self.options)
        # Semicolons go with decimal commas, so there 1.234 may well be a thousand and more.
        if layout.decimal is None and separator != ";":
            layout = replace(layout, decimal=".")
        quoted = any('"' in line for line in lines)
        return _TextLayout(**vars(layout), separator=separator, quoted=quoted)

    def _first_lines(self) -> list[str]:
        lines, sizes = [], []
        with io.TextIOWrapper(pa.input_stream(self.path), "utf-8-sig") as text:
            for line in islice(text, _MOST_LINES):
                lines.append(line)
                if len(lines) > (self.options.header or 0) and not _is_filler(line):
                    sizes.append(len(line))
                    if len(sizes) >= (8 if sum(sizes) > _HEAD_CHARACTERS else HEAD_ROWS):
                        break
        return lines

    def _split(self, lines: list[str], separator: str) -> list[Row]:
        """The first rows, which may be ragged, as Arrow's reader cannot give them."""
        if separator == " ":
            records = [re.findall(_SPACED_CELL, line) for line in lines]
        else:
            records = list(csv.reader(lines, delimiter=separator))
        rows = []
        for number, cells in enumerate(records, 1):
            if comment := bool(cells and re.match(_COMMENT, cells[0]) and cells[0] != "#N/A"):
                first = cells[0].strip().lstrip("#`")
                cells = [first, *cells[1:]] if first or separator != " " else cells[1:]
            cells = [unguarded(tidy(cell)) for cell in cells]
            if any(cells) and number not in self.options.skip_rows:
                rows.append(Row(number, cells, comment))
        if all(row.is_comment for row in rows):
            return [row._replace(is_comment=False) for row in rows]
        return rows

    def _read(self, layout: Layout, positions: Sequence[int], share: slice) -> Iterator[RawRows]:
        assert isinstance(layout, _TextLayout)
        spaced, width = layout.separator == " ", len(layout.names.names)
        for rows in self._blocks(layout, 1 if spaced else width):
            rows = rows[rows.numbers >= layout.start]
            yield self._split_on_spaces(rows, layout) if spaced else rows.without_blanks()

    def _blocks(self, layout: _TextLayout, width: int) -> Iterator[RawRows]:
        ragged: list[arrow_csv.InvalidRow] = []
        names, spaced, count = list(map(str, range(width))), layout.separator == " ", 0

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        # Arrow numbers the ragged rows only when it parses on one thread.
        reading = arrow_csv.ReadOptions(
            use_threads=False,
            column_names=names,
            block_size=int(np.clip(len(layout.names.names) * 2**13, 2**19, 2**23)),
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=_UNUSED if spaced else layout.separator,
            quote_char=not spaced and '"',
            newlines_in_values=not spaced,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        )
        as_text = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        with arrow_csv.open_csv(self.path, reading, parsing, as_text) as reader:
            for batch in reader:
                numbers = np.arange(count + 1, count + 1 + len(batch) + len(ragged))
                numbers = numbers[~np.isin(numbers, [row.number for row in ragged])][: len(batch)]
                count = int(numbers[-1]) if len(numbers) else count
                self._refuse_ragged(ragged, layout)
                ragged[:] = [row for row in ragged if row.number > count]
                rows = RawRows(numbers, dict(enumerate(batch.columns)))
                _refuse_open_quote(rows, layout.separator)
                yield rows
        self._refuse_ragged(ragged, layout)

    def _refuse_ragged(self, ragged: list[arrow_csv.InvalidRow], layout: _TextLayout) -> None:
        for row in ragged:
            if row.number >= layout.start:
                self._check_ragged(row.number, row.text, row.actual_columns, layout)

    def _check_ragged(self, number: int, text: str, cells: int, layout: _TextLayout) -> None:
        if number in self.options.skip_rows or _is_filler(text.replace(layout.separator, " ")):
            return
        shown = text if len(text) <= 60 else text[:57] + "..."
        raise ValueError(
            f"row {number} has {cells} cell{'s' * (cells != 1)} where the table has "
            f"{len(layout.names.names)}: {shown!r}; mend it, or pass --skip-rows {number}"
        )

    def _split_on_spaces(self, rows: RawRows, layout: _TextLayout) -> RawRows:
        rows = rows[~matches(rows.cells[0], f"^{_COMMENT}")]
        lines, width = pc.ascii_trim_whitespace(rows.cells[0]), len(layout.names.names)
        if layout.quoted:
            marked = pc.replace_substring_regex(lines, rf"({_SPACED_CELL})\s*", rf"\1{_UNUSED}")
            split = pc.split_pattern(pc.ascii_rtrim(marked, _UNUSED), _UNUSED)
        else:
            split = pc.ascii_split_whitespace(lines)
        counts = to_numpy(pc.list_value_length(split)) * (to_numpy(pc.binary_length(lines)) > 0)
        for row in np.flatnonzero(counts != width):
            self._check_ragged(rows.numbers[row], lines[row].as_py(), int(counts[row]), layout)
        cells = split.filter(from_numpy(counts == width)).flatten()
        columns = {j: cells.take(from_numpy(np.arange(j, len(cells), width))) for j in range(width)}
        return RawRows(rows.numbers[counts == width], columns)

    def _explained(self, error: Exception) -> str:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            return (
                f"this is not {self.options.charset.upper()} text; pass its encoding, such as "
                f"--charset cp1252 for Excel's CSV or --charset utf-16 for its Unicode text"
            )
        if "straddl" in str(error) or "field limit" in str(error):
            return "a row does not end: look for a quotation mark that is never closed"
        return str(error)


def _is_filler(line: str) -> bool:
    return not tidy(line).strip("\x1a") or bool(re.match(_COMMENT, line))


def _merit(rows: list[Row], wanted: Collection[str]) -> tuple[int, bool, int, float]:
    """How well a separator does: by the names it finds, rows of one length, and numbers."""
    width = common_width(rows)
    full, hints = [row for row in rows if len(row.cells) == width], name_hints(wanted, width)
    names = max(count_hints(row, hints) for row in full)
    splits = width > 1 and 2 * len(full) >= sum(not row.is_comment for row in rows)
    return names, splits, len(full), sum(bool(readings(cell)) for cell in full[-1].cells) / width


def _refuse_open_quote(rows: RawRows, separator: str) -> None:
    """A quotation mark that is not closed swallows the rows below it, and Arrow says nothing."""
    whole_row = rf"\n([^\n]*{re.escape(separator)}){{{min(len(rows.cells) - 1, 999)}}}[^\n]*"
    for cells in rows.cells.values():
        if len(rows.cells) > 1 and b"\n" in cells.buffers()[2].to_pybytes():
            swallowed = rows.numbers[matches(cells, whole_row * 2)]
            if len(swallowed):
                raise ValueError(f"row {swallowed[0]} opens a quotation mark and does not close it")
