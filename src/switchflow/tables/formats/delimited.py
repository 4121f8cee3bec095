"""Text files whose cells are set apart by a character, or by runs of spaces."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from switchflow.tables.arrow import from_numpy, matches, to_numpy
from switchflow.tables.formats.source import RawRows, Source, opened, spooled
from switchflow.tables.layout import HEAD_ROWS, Layout, Row, common_width, count_hints, find_layout
from switchflow.tables.names import name_hints
from switchflow.tables.spelling import is_word, readings, tidy, unguarded

SEPARATORS = "\t;|, "
"""In order of preference, where several split the first rows equally well."""

_HEAD_CHARACTERS = 2**16
_MOST_LINES = 5_000
_UNUSED = "\x1f"
_SPACED_CELL = r'"(?:[^"]|"")*"|\S+'
# "#N/A", "#DIV/0!" and "#1" are cells, and a code fence comes along when a table is pasted.
_COMMENT = r"\s*(#+($|[^A-Z#\d]|[A-Z][^A-Z/])|```)"
_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}


@dataclass(frozen=True)
class _TextLayout(Layout):
    separator: str = ","
    quoted: bool = False
    block_bytes: int = 0


class Delimited(Source):
    """CSV and its relatives, compressed or not. Rows are counted as a spreadsheet would."""

    def _text(self) -> pa.NativeFile:
        """The file from its start, in UTF-8."""
        return _unpacked(opened(self.stored) if self.options.charset == "utf-8" else self._recoded)

    @cached_property
    def _recoded(self) -> pa.NativeFile:
        # Arrow can recode as it reads, but on a thread that hangs the exit if we stop early.
        text = _unpacked(opened(self.stored))
        return spooled(pa.transcoding_input_stream(text, self.options.charset, "utf-8"))

    def _find_layout(self, wanted: Collection[str]) -> Layout:
        lines = self._first_lines()
        if any("\0" in line.strip("\0\r\n") for line in lines[:1]):
            raise UnicodeError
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
        # Arrow's block must hold a whole row, and is quickest with some hundreds of them.
        size = max(min(len(layout.names.names) * 2**13, 2**23), 2**19, 8 * max(map(len, lines)))
        return _TextLayout(**vars(layout), separator=separator, quoted=quoted, block_bytes=size)

    def _first_lines(self) -> list[str]:
        lines, sizes = [], []
        with io.TextIOWrapper(self._text(), "utf-8-sig") as text:
            for line in islice(text, _MOST_LINES):
                lines.append(line)
                if len(lines) > (self.options.header or 0) and not _is_filler(line):
                    sizes.append(len(line))
                    if len(sizes) >= (8 if sum(sizes) > _HEAD_CHARACTERS else HEAD_ROWS):
                        break
        return lines

    def _split(self, lines: list[str], separator: str) -> list[Row]:
        """The first rows, which may be ragged, as Arrow's reader cannot give them."""
        records = _records(lines, separator)
        comments = [bool(cells and re.match(_COMMENT, cells[0])) for cells in records]
        # A label such as #a starts a row of the table's width that has numbers or gaps in it.
        widths = {len(cells) for cells, c in zip(records, comments, strict=True) if cells and not c}
        rows = []
        for number, (cells, comment) in enumerate(zip(records, comments, strict=True), 1):
            if comment and re.match(r"\s*#\w", cells[0]) and len(cells) in (widths or [len(cells)]):
                comment = all(map(is_word, filter(None, map(tidy, cells))))
            if comment:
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
            rows = self._split_on_spaces(rows, layout) if spaced else rows.without_blanks()
            yield self._without_comments(rows, layout)

    def _without_comments(self, rows: RawRows, layout: Layout) -> RawRows:
        """A whole row behind a # is a comment if its first cell cannot be a label."""
        if not to_numpy(pc.starts_with(rows.cells[0], "#")).any():
            return rows
        is_comment = 0 in layout.numeric
        marked = matches(rows.cells[0], r"^#+(\s|[-+.]?\d)" if is_comment else "^# ")
        for number in sorted(set(rows.numbers[marked]).difference(self.options.skip_rows))[:1]:
            fate = f"read as data, as is any like it; --skip-rows {number} leaves it out"
            self.note(
                f"{self.label}: row {number} starts as a comment does, and is a whole row; it was "
                f"{'left out, as is any like it' if is_comment else fate}"
            )
        return rows[~marked] if is_comment else rows

    def _blocks(self, layout: _TextLayout, width: int) -> Iterator[RawRows]:
        ragged: list[arrow_csv.InvalidRow] = []
        names, spaced, count = list(map(str, range(width))), layout.separator == " ", 0

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        # Arrow numbers the ragged rows only when it parses on one thread.
        reading = arrow_csv.ReadOptions(
            use_threads=False, block_size=layout.block_bytes, column_names=names
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=_UNUSED if spaced else layout.separator,
            quote_char=not spaced and '"',
            newlines_in_values=not spaced,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        )
        as_text = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        with arrow_csv.open_csv(self._text(), reading, parsing, as_text) as reader:
            for batch in reader:
                numbers = np.arange(count + 1, count + 1 + len(batch) + len(ragged))
                numbers = numbers[~np.isin(numbers, [row.number for row in ragged])][: len(batch)]
                count = int(numbers[-1]) if len(numbers) else count
                self._refuse_ragged(ragged, layout)
                ragged[:] = [row for row in ragged if row.number > count]
                rows = RawRows(numbers, dict(enumerate(batch.columns)))
                self._check_quotes(rows, layout.separator)
                yield rows
        self._refuse_ragged(ragged, layout)

    def _refuse_ragged(self, ragged: list[arrow_csv.InvalidRow], layout: _TextLayout) -> None:
        for row in ragged:
            if row.number >= layout.start:
                self._check_ragged(row.number, row.text, row.actual_columns, layout)

    def _check_ragged(self, number: int, text: str, cells: int, layout: _TextLayout) -> None:
        if "\n" in text.strip() and (text.count('"') % 2 or _is_filler(text)):
            raise ValueError(f"row {number} opens a quotation mark and does not close it")
        if number in self.options.skip_rows or _is_filler(text.replace(layout.separator, " ")):
            return
        shown = text if len(text) <= 60 else text[:57] + "..."
        raise ValueError(
            f"row {number} has {cells} cell{'s' * (cells != 1)} where the table has "
            f"{len(layout.names.names)}: {shown!r}; mend it, or pass --skip-rows {number}"
        )

    def _split_on_spaces(self, rows: RawRows, layout: _TextLayout) -> RawRows:
        rows = rows[~matches(rows.cells[0], r"^\s*(#+(\s|$)|```)")]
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

    def _check_quotes(self, rows: RawRows, separator: str) -> None:
        """A stray quotation mark swallows the rows below it, and Arrow says nothing."""
        gaps, mark = min(len(rows.cells) - 1, 999), re.escape(separator)
        whole_row = rf"\n([^\n]*{mark}){{{gaps}}}[^\n]*"
        for cells in rows.cells.values():
            if gaps and b"\n" in cells.buffers()[2].to_pybytes():
                for number in rows.numbers[matches(cells, whole_row * 2)][:1]:
                    raise ValueError(f"row {number} opens a quotation mark and does not close it")
                crossing = matches(cells, r"\n") & (
                    to_numpy(pc.count_substring(cells, separator)) >= gaps
                )
                for number in rows.numbers[crossing][:1]:
                    self.note(
                        f"{self.label}: row {number} has a quoted cell of several lines, which "
                        f"hides another row if its quotation mark is a stray one"
                    )

    def _explained(self, error: Exception) -> str:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            return (
                f"this is not {self.options.charset.upper()} text, Parquet or a workbook; if it is "
                f"text, pass its encoding, such as --charset cp1252 for Excel's CSV or "
                f"--charset utf-16 for its Unicode text"
            )
        if "straddl" in str(error):
            return (
                "a row is over 512 KiB, and 8 times as long as any of the first rows, which is "
                "the limit; a quotation mark that is never closed makes such a row"
            )
        return str(error)


def _unpacked(file: pa.NativeFile) -> pa.NativeFile:
    codecs = [codec for magic, codec in _CODECS.items() if file.read_at(len(magic), 0) == magic]
    stream = file.get_stream(0, file.size())
    return pa.CompressedInputStream(stream, codecs[0]) if codecs else stream


def _records(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        return [re.findall(_SPACED_CELL, line) for line in lines]
    limit = csv.field_size_limit(2**31 - 1)
    try:
        return list(csv.reader(lines, delimiter=separator))
    finally:
        csv.field_size_limit(limit)


def _is_filler(line: str) -> bool:
    return not tidy(line).strip("\x1a") or bool(re.match(_COMMENT, line))


def _merit(rows: list[Row], wanted: Collection[str]) -> tuple[int, bool, int, float]:
    """How well a separator does: by the names it finds, rows of one length, and numbers."""
    width = common_width(rows)
    full, hints = [row for row in rows if len(row.cells) == width], name_hints(wanted, width)
    names = max(count_hints(row, hints) for row in full)
    splits = width > 1 and 2 * len(full) >= sum(not row.is_comment for row in rows)
    return names, splits, len(full), sum(bool(readings(cell)) for cell in full[-1].cells) / width
