"""Ways from the identity to `maps.swirl`, for `construct(method="maurey")`."""

import numpy as np


def swirl_path(t: float, x: np.ndarray) -> np.ndarray:
    """`swirl` with its angle scaled by t."""
    offset = _offset(x)
    return 0.5 + _columns(offset * np.exp(1j * t * _angle(offset)))


def swirl_velocity(t: float, y: np.ndarray) -> np.ndarray:
    """The field of `swirl_path`, which does not change with time."""
    offset = _offset(y)
    return _columns(1j * offset * _angle(offset))


def _offset(x: np.ndarray) -> np.ndarray:
    return (x - 0.5) @ [1, 1j]


def _angle(offset: np.ndarray) -> np.ndarray:
    return 3 * np.exp(-(abs(offset) ** 2) / 0.04)


def _columns(z: np.ndarray) -> np.ndarray:
    return np.column_stack([z.real, z.imag])
