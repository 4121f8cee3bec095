"""Array types and the input checks that every room shares."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def finite(values: ArrayLike, name: str) -> Floats:
    """`values` as float64, or an error that names the first entry that is NaN or infinite."""
    if np.iscomplexobj(values):
        raise ValueError(f"{name} must be real, not complex")
    array = np.asarray(values, dtype=np.float64)
    if not np.isfinite(array).all():
        place = np.unravel_index(np.argmin(np.isfinite(array)), array.shape)
        index = f"[{', '.join(map(str, place))}]" if place else ""
        raise ValueError(f"{name} must be finite, but {name}{index} is {array[place]}")
    return array


def whole_number(value: Any, name: str, least: int = 0) -> int:
    """`value` as an int of at least `least`, or an error that names the argument."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number
