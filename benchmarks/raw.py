"""A control's pieces one by one, for checks that plain NumPy would take hours over."""

import numpy as np

from switchflow import Control
from switchflow.kernels.pieces import flow


def raw_flow(control: Control, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The moved points and the log det, with no look-up."""
    total = np.zeros(len(x))
    for first in range(0, len(control), 4096):
        x, log_det = flow(control[first : first + 4096].program, x, True)
        total += log_det
    return x, total
