"""Holding a table's rows to the caller's bounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from switchflow.arrays import Mask
from switchflow.data.options import Ends
from switchflow.tables.table import CellError, Text, as_numbers
from switchflow.tables.timescale import TimeScale


def within_bounds(
    name: str, ends: Ends, columns: Mapping[str, Any], kept: Mask, time: TimeScale | None = None
) -> Any:
    """A column, or an error that names the first of the `kept` rows to lie outside its bounds."""
    low, high = (as_numbers(columns[end], end) if isinstance(end, str) else end for end in ends)
    if low is None and high is None:
        return columns[name]
    if isinstance(columns[name], Text):
        if any(isinstance(end, str) or np.isfinite(end) for end in ends if end is not None):
            raise ValueError(f"{name!r} holds labels, which have no bounds")
        return columns[name]
    values, inside = columns[name], np.clip(columns[name], low, high)
    # A gap bounds nothing.
    inside = np.where(np.isnan(inside), values, inside)
    # A bound such as 0.1 and a float32 value on it differ by rounding.
    wrong = ~np.isclose(values, inside, rtol=0 if time else 2e-7, atol=0, equal_nan=True)
    if low is not None and high is not None:
        wrong |= (low > high) & ~np.isnan(values)
    if (wrong := kept & wrong).any():
        row = int(wrong.argmax())
        show: Any = time.show if time else "{:.6g}".format
        stated = -np.inf if low is None else ends[0], np.inf if high is None else ends[1]
        shown = ", ".join(
            f"{end} = {show(columns[end][row])}" if isinstance(end, str) else show(end)
            for end in stated
        )
        raise CellError(row, name, f"{show(values[row])} is outside its bounds ({shown})")
    return inside
