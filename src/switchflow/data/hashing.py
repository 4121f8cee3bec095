"""Hashes of rows, which are the same whichever block, process or machine a row is met in."""

import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from switchflow.tables.table import Column, Text

Hashes = NDArray[np.uint64]


def hash_rows(columns: Iterable[Column | np.ndarray], salt: int = 0) -> Hashes:
    """One hash for each row of columns of text, float64 or 64-bit integers."""
    hashes = np.full(1, salt, dtype=np.uint64)
    for column in columns:
        if isinstance(column, Text):
            codes = [zlib.crc32(label.encode(errors="replace")) for label in column.labels]
            column = column.lookup(codes)
        # Adding zero turns -0.0 into 0.0.
        hashes = _mixed(hashes ^ (column + 0).view(np.uint64))
    return hashes


def _mixed(z: Hashes) -> Hashes:
    """One step of SplitMix64."""
    z += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    return z ^ (z >> np.uint64(31))
