"""Writing a table batch by batch, as CSV or Parquet, to a file or to standard output."""

import gzip
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from switchflow.arrays import Integers
from switchflow.files import PathLike, atomic_write
from switchflow.kernels.threads import for_each_chunk
from switchflow.tables.arrow import from_column, from_numpy, to_text, to_times
from switchflow.tables.spelling import guarded
from switchflow.tables.table import Text

Batch = Mapping[str, Any]
"""Columns by name: NumPy arrays of numbers, `Text`, `Times`, or Arrow arrays."""

_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".dat": ",", ".tsv": "\t"}
_PARQUET = (".parquet", ".pq")
_CHUNK_ROWS = 2**14


def check_suffix(path: PathLike | None) -> None:
    """Refuse a name that promises a format which is not written."""
    if path is not None and Path(path).suffix.lower() not in _PARQUET:
        _separator(Path(path))


def write_table(batches: Iterable[Batch], path: PathLike | None = None) -> None:
    """Write one batch or more in the format of the path's suffix; with no path or `-`, as CSV.

    A file appears whole or not at all, and nothing is written before the first batch is ready.
    """
    check_suffix(path)
    path = Path("-" if path is None else path)
    rest = iter(batches)
    batches = chain([next(rest)], rest)
    with nullcontext(sys.stdout.buffer) if str(path) == "-" else atomic_write(path) as stream:
        if path.suffix.lower() in _PARQUET:
            _write_parquet(batches, stream)
        elif path.suffix.lower() == ".gz":
            with gzip.GzipFile(path.stem, "wb", compresslevel=1, fileobj=stream, mtime=0) as packed:
                packed.writelines(_lines(batches, _separator(path)))
        else:
            stream.writelines(_lines(batches, _separator(path)))
        stream.flush()


def rows_of(column: Any, rows: Integers) -> Any:
    """These rows of any column of a batch."""
    return column.take(from_numpy(rows)) if isinstance(column, pa.Array) else column[rows]


def with_gaps(column: Any) -> Any:
    """A column whose NaNs are written as empty cells."""
    return from_numpy(column, ~np.isnan(column)) if isinstance(column, np.ndarray) else column


def _separator(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _SEPARATORS:
        raise ValueError(f"cannot write {path}: a table's name ends in .csv, .tsv or .parquet")
    return _SEPARATORS[suffix]


def _write_parquet(batches: Iterator[Batch], stream: BinaryIO) -> None:
    import pyarrow.parquet as pq

    records = (pa.record_batch(list(map(from_column, b.values())), names=list(b)) for b in batches)
    first = next(records)
    # Draws hardly ever repeat, and trying a dictionary on them doubles the time.
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(stream, first.schema, use_dictionary=repeating) as writer:
        for record in chain([first], records):
            writer.write_batch(record)


def _lines(batches: Iterator[Batch], separator: str) -> Iterator[Any]:
    for count, batch in enumerate(batches):
        if count == 0:
            yield (separator.join(map(_header_cell, batch)) + "\n").encode()
        arrays = [_printable(name, from_column(column)) for name, column in batch.items()]
        yield from _formatted(pa.record_batch(arrays, names=list(batch)), separator)


def _formatted(record: pa.RecordBatch, separator: str) -> list[pa.Buffer]:
    """The rows as text. Printing a float takes longer than drawing it, so all threads help."""
    options, parts = arrow_csv.WriteOptions(include_header=False, delimiter=separator), {}

    def work(start: int, stop: int) -> None:
        sink = pa.BufferOutputStream()
        arrow_csv.write_csv(record.slice(start, stop - start), sink, options)
        parts[start] = sink.getvalue()

    for_each_chunk(work, len(record), _CHUNK_ROWS)
    return [parts[start] for start in sorted(parts)]


def _header_cell(name: str) -> str:
    cell = guarded(name)
    return cell if re.fullmatch(r"[\w.]+", cell) else '"' + cell.replace('"', '""') + '"'


def _printable(name: str, cells: pa.Array) -> pa.Array:
    """Text that no spreadsheet runs, and durations as pandas prints them, not as bare counts."""
    if pa.types.is_nested(cells.type):
        raise ValueError(f"column {name!r} holds {cells.type}, which only Parquet can take")
    if pa.types.is_duration(cells.type):
        spans = to_times(cells).values.tolist()
        return from_column(Text.of(None if span is None else _duration(span) for span in spans))
    if "string" in str(cells.type) or "binary" in str(cells.type):
        text = to_text(cells)
        return from_column(Text([guarded(label) for label in text.labels], text.codes))
    return cells


def _duration(span: timedelta) -> str:
    clock = (datetime.min + span % timedelta(days=1)).time()
    return f"{span.days} days {'+' * (span.days < 0)}{clock}"
