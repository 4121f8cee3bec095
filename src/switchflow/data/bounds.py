"""Holding a table's rows to the caller's bounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from switchflow.arrays import Mask
from switchflow.data.options import Ends
from switchflow.tables.table import CellError, as_numbers


def within_bounds(name: str, ends: Ends, columns: Mapping[str, Any], kept: Mask) -> Any:
    """A column, or an error that names the first of the `kept` rows to lie outside its bounds."""
    low, high = (as_numbers(columns[end], end) if isinstance(end, str) else end for end in ends)
    if low is None and high is None:
        return columns[name]
    values, inside = columns[name], np.clip(columns[name], low, high)
    # A bound such as 0.1 and a float32 value on it differ by rounding.
    wrong = ~np.isclose(values, inside, rtol=2e-7, atol=0)
    if low is not None and high is not None:
        wrong |= low > high
    if (wrong := kept & wrong).any():
        row = int(wrong.argmax())
        shown = (f"{e} = {columns[e][row]:.6g}" if isinstance(e, str) else str(e) for e in ends)
        raise CellError(row, name, f"{values[row]:.6g} is outside its bounds ({', '.join(shown)})")
    return inside
