"""From a path to the files behind it: one file, a folder of them, or a pipe."""

import re
import sys
from pathlib import Path
from typing import BinaryIO

from switchflow.tables.formats.source import Source, TemporaryCopy
from switchflow.tables.options import ReadOptions

_TABLE = re.compile(r"\.(parquet|pq|xlsx|xls|ods|(csv|tsv)(\.(gz|bz2|zst))?)$", re.IGNORECASE)
_PLAIN_TEXT = re.compile(r"\.(txt|dat)(\.(gz|bz2|zst))?$", re.IGNORECASE)
# Hidden files, the markers and logs of cluster jobs, and Excel's lock files.
_NOT_DATA = (".", "_", "~$")


def open_sources(path: Path, options: ReadOptions) -> list[Source]:
    """The files to read, in order. `-` is standard input."""
    if str(path) == "-":
        return [_spooled(sys.stdin.buffer, "standard input", options)]
    if path.is_dir():
        return [_source(file, str(file), options) for file in tables_in(path)]
    if path.is_file():
        return [_source(path, str(path), options)]
    with path.open("rb") as pipe:
        return [_spooled(pipe, str(path), options)]


def tables_in(folder: Path) -> list[Path]:
    """The table files in a folder and below it, in order."""
    files = [
        file
        for file in folder.rglob("*")
        if file.is_file()
        and not any(p.startswith(_NOT_DATA) for p in file.relative_to(folder).parts)
    ]
    # Beside tables of another kind, a .txt file is a note.
    for pattern in (_TABLE, _PLAIN_TEXT):
        if tables := [file for file in files if pattern.search(file.name)]:
            return sorted(tables, key=_natural_order)
    raise ValueError(f"{folder} holds no CSV, Parquet or Excel file")


def _natural_order(file: Path) -> list[str | int]:
    """part-2 before part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(file)))]


def _spooled(pipe: BinaryIO, label: str, options: ReadOptions) -> Source:
    """A pipe can be read only once, so it is copied."""
    copy = TemporaryCopy(pipe)
    source = _source(copy.path, label, options)
    source.temporary = copy
    return source


def _source(path: Path, label: str, options: ReadOptions) -> Source:
    with path.open("rb") as stream:
        signature = stream.read(4)
    # Each reader is imported only for its own kind of file, to keep start-up short.
    if signature == b"PAR1" or path.suffix.lower() in (".parquet", ".pq"):
        from switchflow.tables.formats.parquet import Parquet

        return Parquet(path, label, options)
    if signature in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        from switchflow.tables.formats.workbook import Workbook

        return Workbook(path, label, options)
    from switchflow.tables.formats.delimited import Delimited

    return Delimited(path, label, options)
