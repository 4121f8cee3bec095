"""A control's weights over time as a plain table."""

from switchflow.arrays import Floats
from switchflow.flow.control import Control


def weights_table(control: Control) -> dict[str, Floats]:
    """The columns start, duration, w0, w1, ..., a0, a1, ... and b, with a row for each piece."""
    vectors = {"w": control.w, "a": control.a}
    return {
        "start": control.times[:-1],
        "duration": control.duration,
        **{f"{name}{j}": v[:, j] for name, v in vectors.items() for j in range(control.dim)},
        "b": control.b,
    }
