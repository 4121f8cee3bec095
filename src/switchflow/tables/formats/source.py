"""What every kind of table file offers."""

import atexit
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from switchflow.arrays import Integers, Mask
from switchflow.files import scratch_file
from switchflow.tables.arrow import from_numpy, matches
from switchflow.tables.layout import Layout
from switchflow.tables.options import ReadOptions


@dataclass(frozen=True)
class RawRows:
    """Some rows of a file: the number of each there, and their cells by column position."""

    numbers: Integers
    cells: dict[int, pa.Array]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Mask) -> "RawRows":
        if isinstance(rows, slice):
            return RawRows(self.numbers[rows], {j: cells[rows] for j, cells in self.cells.items()})
        if rows.all():
            return self
        kept = from_numpy(rows)
        return RawRows(self.numbers[rows], {j: c.filter(kept) for j, c in self.cells.items()})

    def then(self, other: "RawRows") -> "RawRows":
        """These rows followed by the others."""
        cells = {j: pa.concat_arrays([own, other.cells[j]]) for j, own in self.cells.items()}
        return RawRows(np.concatenate([self.numbers, other.numbers]), cells)

    def without_blanks(self) -> "RawRows":
        """The rows that have something in some cell. The cells must be text."""
        blank = np.arange(len(self))
        for cells in self.cells.values():
            blank = blank[~matches(cells.take(from_numpy(blank)), r"[^\s\pZ\x00\x1a]")]
            if not len(blank):
                return self
        return self[~np.isin(np.arange(len(self)), blank)]


def opened(stored: Path | pa.NativeFile) -> pa.NativeFile:
    """The bytes of a file. Given a path, Arrow would take a name with a colon for a URL."""
    return pa.OSFile(bytes(stored)) if isinstance(stored, Path) else stored


def spooled(stream: BinaryIO) -> pa.NativeFile:
    """A stream's bytes in a temporary file, which has no name left and so cannot stay behind."""
    descriptor, name = tempfile.mkstemp(prefix="switchflow-")
    with ExitStack() as stack:
        stack.enter_context(scratch_file(Path(name)))
        with os.fdopen(descriptor, "wb") as copy:
            shutil.copyfileobj(stream, copy)
        file = pa.OSFile(name)
        if os.name == "nt":  # Windows removes a file only once it is closed.
            stack.callback(file.close)
            atexit.register(stack.pop_all().close)
        return file


class Source(ABC):
    """One file. `label` is what messages call it, and `note` tells the user something once."""

    is_typed = False
    """Whether a program wrote it cell by cell, so that it has no totals and no "NA" for a gap."""

    def __init__(
        self,
        stored: Path | pa.NativeFile,
        label: str,
        options: ReadOptions,
        note: Callable[[str], None],
    ) -> None:
        self.stored, self.label, self.options, self.note = stored, label, options, note
        self._layout: Layout | None = None

    def layout(self, wanted: Collection[str] = ()) -> Layout:
        """The layout, looked for again only if the one that is known lacks a wanted name."""
        known = self._layout
        if known is None or known.count(wanted) < len(wanted):
            with self.blamed():
                found = self._find_layout(wanted)
            if known is None or found.count(wanted) > known.count(wanted):
                known = self._layout = found
        return known

    def positions(self, names: Sequence[str]) -> list[int]:
        """Where the columns with these names are."""
        layout = self.layout(names)
        advice = "" if layout.has_header else " (no header was found: see --header and --names)"
        with self.blamed(advice):
            return [layout.names.index(name) for name in names]

    def rows(self, positions: Sequence[int], share: slice = slice(None)) -> Iterator[RawRows]:
        """The data rows in blocks, with at least these columns. `share` picks among parts."""
        with self.blamed():
            for rows in self._read(self.layout(), positions, share):
                if rows := rows[~np.isin(rows.numbers, list(self.options.skip_rows))]:
                    yield rows

    def count_parts(self) -> int:
        """Into how many pieces the file falls that can be read apart from each other."""
        return 1

    @contextmanager
    def blamed(self, advice: str = "") -> Iterator[None]:
        """Put the file's name before any complaint about its contents."""
        try:
            yield
        except (pa.ArrowException, OSError, ValueError) as error:
            if getattr(error, "errno", None):
                raise
            raise ValueError(f"{self.label}: {self._explained(error)}{advice}") from error

    def _explained(self, error: Exception) -> str:
        return str(error)

    @abstractmethod
    def _find_layout(self, wanted: Collection[str]) -> Layout: ...

    @abstractmethod
    def _read(
        self, layout: Layout, positions: Sequence[int], share: slice
    ) -> Iterator[RawRows]: ...
