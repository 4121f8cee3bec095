"""Shuffling more rows than memory holds, in time that is linear in their number.

Rows are shuffled in runs as they arrive and written one after the other, so that each page of the
file is a random sample of its run. They are read back in chunks of pages that lie evenly over the
whole file, and each chunk is shuffled again.
"""

import io
import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from switchflow.arrays import Floats

_RUN_CELLS = 2**22
_RUN_ROWS = 2**12, 2**17
_CHUNK_PAGES = 512
_GOLDEN = (math.sqrt(5) - 1) / 2


class Shuffle:
    """Rows of `columns` numbers, written once and then read in chunks without end.

    Their file has no name, so the system removes it even if the process is killed.
    """

    def __init__(self, columns: int, in_memory: bool) -> None:
        self._file = io.BytesIO() if in_memory else tempfile.TemporaryFile(prefix="switchflow-")  # noqa: SIM115
        self._columns, self.rows = columns, 0

    def __enter__(self) -> "Shuffle":
        return self

    def __exit__(self, *_: object) -> None:
        # On a full disk, closing would fail again at the rows that could not be written.
        with suppress(OSError):
            self._file.close()

    def write(self, blocks: Iterable[Floats], share: float, rng: np.random.Generator) -> int:
        """Keep a random `share` of the rows, and tell how many that is."""
        offered = 0
        for run in _runs(blocks, int(np.clip(_RUN_CELLS // self._columns, *_RUN_ROWS))):
            offered += len(run)
            kept = run.take(rng.permutation(len(run))[: math.ceil(share * offered) - self.rows], 0)
            try:
                self._file.write(kept.tobytes())
                self._file.flush()
            except OSError as error:
                cause = f"cannot shuffle the table in {tempfile.gettempdir()}: {error.strerror}"
                raise OSError(
                    error.errno, f"{cause}; set TMPDIR to a folder with more room"
                ) from error
            self.rows += len(kept)
        return self.rows

    def chunk(self, index: int, size: int) -> Floats:
        """The `index`-th lot of at least `size` rows. The lots go through all the rows in turn."""
        page = max(min(size // _CHUNK_PAGES, self.rows), 1)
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


def _runs(blocks: Iterable[Floats], rows: int) -> Iterator[Floats]:
    held: list[Floats] = []
    for block in blocks:
        held.append(block)
        if sum(map(len, held)) >= rows:
            yield np.concatenate(held)
            held = []
    if held:
        yield np.concatenate(held)
