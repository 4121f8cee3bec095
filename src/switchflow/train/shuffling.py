"""Shuffling more rows than memory holds, in time that is linear in their number.

Rows are shuffled in runs as they arrive and written one after the other, so that each page of the
file is a random sample of its run. They are read back in chunks of pages that lie evenly over the
whole file, and each chunk is shuffled again.
"""

import io
import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from switchflow.arrays import Floats

_CHUNK_CELLS = 2**22
_CHUNK_ROWS = 2**12, 2**17
_CHUNK_PAGES = 512
_GOLDEN = (math.sqrt(5) - 1) / 2


class Shuffle:
    """Rows of `columns` numbers, written once to `file` and then read in chunks without end.

    Attributes:
        offered: The rows that `write` was given.
        rows: Those that it kept.
    """

    def __init__(self, file: IO[bytes], columns: int) -> None:
        self._file, self._columns = file, columns
        self.chunk_rows = int(np.clip(_CHUNK_CELLS // columns, *_CHUNK_ROWS))
        self.offered = self.rows = 0

    def write(self, blocks: Iterable[Floats], share: float, rng: np.random.Generator) -> None:
        """Keep a random `share` of the rows."""
        for run in _runs(blocks, self.chunk_rows):
            self.offered += len(run)
            count = math.ceil(share * self.offered) - self.rows
            kept = run.take(rng.permutation(len(run))[:count], axis=0)
            with _explained():
                self._file.write(kept.tobytes())
                self._file.flush()
            self.rows += len(kept)

    def chunk(self, index: int, size: int) -> Floats:
        """The `index`-th lot of at least `size` rows. The lots go through all the rows in turn."""
        page = int(np.clip(size // _CHUNK_PAGES, 1, self.rows))
        pages, wanted = -(-self.rows // page), -(-size // page)
        # Multiples of the golden ratio spread evenly, and with no common factor miss no page.
        stride = round(_GOLDEN * pages)
        while math.gcd(stride, pages) > 1:
            stride += 1
        width, pieces = 8 * self._columns, []
        for turn in range(index * wanted, (index + 1) * wanted):
            # The last page is filled up from the one before.
            self._file.seek(min(turn * stride % pages * page, self.rows - page) * width)
            pieces.append(self._file.read(page * width))
        return np.frombuffer(b"".join(pieces)).reshape(-1, self._columns)


def scratch_file(in_memory: bool) -> IO[bytes]:
    """A file without a name, which the system removes even if the process is killed."""
    return io.BytesIO() if in_memory else tempfile.TemporaryFile(prefix="switchflow-")


def _runs(blocks: Iterable[Floats], rows: int) -> Iterator[Floats]:
    held: list[Floats] = []
    for block in blocks:
        held.append(block)
        if sum(map(len, held)) >= rows:
            yield np.concatenate(held)
            held = []
    if held:
        yield np.concatenate(held)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"cannot shuffle the table in {tempfile.gettempdir()}: {error.strerror}; "
            "set TMPDIR to a folder with more room",
        ) from error
