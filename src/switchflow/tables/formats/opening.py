"""From a path to the files behind it: one file, a folder of them, or a pipe."""

import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from switchflow.tables.formats.delimited import Delimited
from switchflow.tables.formats.source import Source, opened, spooled
from switchflow.tables.options import ReadOptions
from switchflow.tables.table import listed

_TABLE = re.compile(r"\.(parquet|pq|xls[xmb]?|ods|(csv|tsv)(\.(gz|bz2|zst))?)$", re.IGNORECASE)
_PLAIN_TEXT = re.compile(r"\.(txt|dat)(\.(gz|bz2|zst))?$", re.IGNORECASE)


def open_sources(path: Path, options: ReadOptions, note: Callable[[str], None]) -> list[Source]:
    """The files to read, in order. `-` is standard input. A pipe is copied, to be read again."""

    def source(stored: Path | pa.NativeFile, label: str) -> Source:
        return _format(stored, label)(stored, label, options, note)

    if str(path) == "-":
        return [source(spooled(sys.stdin.buffer), "standard input")]
    if not path.is_dir():
        with path.open("rb") as stream:
            return [source(path if path.is_file() else spooled(stream), str(path))]
    tables = tables_in(path)
    others = [str(file.relative_to(path)) for file in set(_files(path, set())) - set(tables)]
    # Cluster jobs leave markers and logs, such as _SUCCESS, beside their parts.
    if others := [name for name in sorted(others) if name[0] != "_" or _TABLE.search(name)]:
        note(f"{path}: {len(others):,} of its files were not read: {listed(others, 3)}")
    return [source(file, str(file)) for file in tables]


def tables_in(folder: Path) -> list[Path]:
    """The table files in a folder and below it that are not empty, in order."""
    files = [
        file
        for file in _files(folder, set())
        if not any(part.startswith("_") for part in file.relative_to(folder).parts)
    ]
    # Beside tables of another kind, a .txt file is a note.
    for pattern in (_TABLE, _PLAIN_TEXT):
        if tables := [file for file in files if pattern.search(file.name) and file.stat().st_size]:
            return sorted(tables, key=_natural_order)
    raise ValueError(f"{folder} holds no CSV, Parquet or Excel file with anything in it")


def _files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Each file once, through links too, but for hidden ones and Excel's lock files."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path)):
        if not path.name.startswith((".", "~$")) and path.resolve() not in seen:
            seen.add(path.resolve())
            yield from _files(path, seen) if path.is_dir() else [path]


def _natural_order(file: Path) -> list[str | int]:
    """part-2 before part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(file)))]


def _format(stored: Path | pa.NativeFile, label: str) -> type[Source]:
    """The reader for the file's first bytes. The slow ones are imported only when needed."""
    signature = opened(stored).read_at(4, 0)
    if signature == b"PAR1" or label.lower().endswith((".parquet", ".pq")):
        from switchflow.tables.formats.parquet import Parquet

        return Parquet
    if signature in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        from switchflow.tables.formats.workbook import Workbook

        return Workbook
    return Delimited
