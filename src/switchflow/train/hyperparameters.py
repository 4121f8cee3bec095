"""The size of the model and of its training, from the size of the table."""

from dataclasses import dataclass

import numpy as np

SHARING = 8
"""Consecutive pieces whose biases the context moves together, like the knots of one spline."""


def check_effort(effort: float) -> None:
    """Refuse an effort that gives no number of steps."""
    if not 0 < effort < np.inf:
        raise ValueError(f"effort must be a positive number, not {effort}")


@dataclass(frozen=True)
class Hyperparameters:
    """The sizes of one fit.

    Attributes:
        rows: The effective number of training rows.
        pieces: The trained pieces that move the targets.
        width: The units in each layer of the conditioner, a multiple of 16.
        depth: Its layers.
        batch: The rows in a step.
        steps: The most steps, which are `effort` times the usual number.
        final_rate: The share of the step size that is left at the end. On a small table the noise
            of large steps is what keeps the fit from learning its rows by heart.
    """

    rows: float
    pieces: int
    width: int
    depth: int
    batch: int
    steps: int
    effort: float
    final_rate: float

    @classmethod
    def for_table(cls, rows: float, targets: int, effort: float = 1.0) -> "Hyperparameters":
        """The default for that many rows and targets. `effort` scales the number of steps."""
        check_effort(effort)
        size = rows / 10_000
        # More targets need more pieces, until the pieces' weights outnumber what the rows can fix.
        pieces = min(max(205 * targets, 512), 5_120 / targets) * np.clip(size**0.3, 0.5, 1.6)
        return cls(
            rows=rows,
            pieces=SHARING * max(round(pieces / SHARING), 2 * targets, 32),
            width=48 if rows < 30_000 else 64,
            depth=4,
            batch=128 if rows < 3_000 else 256 * 2 ** min(int(np.log10(max(2 * size, 1))), 3),
            steps=max(round(effort * 3_000 * max(size, 0.04) ** 0.42), 1),
            effort=effort,
            final_rate=min(0.5, (700 / rows) ** 1.5),
        )
