"""The one way that kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# "contract" allows fused multiply-adds. The other fastmath flags may turn NaN into numbers.
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile a serial loop that releases the GIL, cached on disk where a folder is writable.

    Indices are not checked, so callers check shapes. The cache does not notice an edit to a callee
    in another file: delete this folder's `__pycache__` after one.
    """
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)
