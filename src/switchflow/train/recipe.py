"""The size of the model and of its training, from the size of the table."""

from dataclasses import dataclass

import numpy as np

from switchflow.kernels.gradient import BATCH_STEP


@dataclass(frozen=True)
class Recipe:
    """What one fit does. `rows` is the effective number of training rows."""

    rows: float
    pieces: int
    width: int
    depth: int
    batch: int
    steps: int

    @classmethod
    def for_table(cls, rows: float, targets: int, effort: float = 1.0) -> "Recipe":
        """The default for that many rows and targets. `effort` scales the number of steps."""
        if not 0 < effort < np.inf:
            raise ValueError(f"effort must be a positive number, not {effort}")
        growth = max(rows / 10_000, 1.0)
        batch = 128 if rows < 2_000 else 256 * 2 ** int(np.log10(growth))
        steps = 3_000 * growth**0.4 * min(rows / 5_000, 1.0) ** 0.4
        return cls(
            rows=rows,
            pieces=max(512, 64 * targets),
            width=64,
            depth=3,
            batch=max(batch, BATCH_STEP),
            steps=max(round(steps * effort), 1),
        )
