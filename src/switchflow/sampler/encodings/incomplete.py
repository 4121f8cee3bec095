"""A context column whose cell may be unknown: empty, left out of a query, or a new label."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.sampler.encodings.bijections import Array, chain_forward
from switchflow.sampler.encodings.columns import NEW_LABEL, Category, Given
from switchflow.tables import table

HIDDEN = -np.inf
"""After the bijections, a cell that training has hidden. A gap is NaN there, as in the data."""
FEW_GAPS = 30
"""A gap that training saw less often than this is counted in a warning."""


def _of_the_column(name: str) -> Any:
    return property(lambda self: getattr(self.column, name))


@dataclass(frozen=True)
class Incomplete(Given):
    """`column`, with its inputs at zero and an indicator at one where the cell is unknown.

    Training may hide cells at random, so that the indicator comes to mean the marginal. The table's
    own gaps then have a second indicator, for whatever being missing says beyond that.

    Attributes:
        gaps: The empty cells that training saw.
        hiding: About the share of the cells that training hid, unless the column is `optional`.
        marks_gaps: Whether there is that second indicator.
        optional: Whether a query may leave the cell out.
        counts: If new labels are to be expected, the rows of each known one.
    """

    column: Given
    gaps: int = 0
    hiding: float = 0.0
    marks_gaps: bool = False
    optional: bool = False
    counts: tuple[int, ...] = ()

    name, labels, bijections, low, high, known, time = map(
        _of_the_column, ("name", "labels", "bijections", "low", "high", "known", "time")
    )

    def __post_init__(self) -> None:
        if len(self.counts) not in (0, len(self.labels)):
            raise ValueError(f"the counts of {self.name!r} do not match its labels")

    @property
    def plain(self) -> Given:
        return self.column

    @property
    def width(self) -> int:
        return self.column.width + 1 + self.marks_gaps

    @property
    def takes_gaps(self) -> bool:
        return self.optional or self.gaps > 0

    @property
    def takes_new_labels(self) -> bool:
        return bool(self.counts)

    def read(self, column: table.Column) -> Floats:
        if self.counts and isinstance(self.column, Category):
            return self.column.codes(column)
        return self.column.read(column)

    def seldom_seen(self, values: Floats) -> Mask:
        """Which cells are a new label, or a gap of which training saw too few."""
        gaps = np.isnan(values) & (0 < self.gaps < FEW_GAPS and not self.optional)
        return gaps | (values == NEW_LABEL) if self.counts else gaps

    def encode(self, xp: Any, values: Array) -> list[Array]:
        # Through the bijections, NaN would spoil a gradient, and ONNX might make it a number.
        filled, ordinary = values <= np.inf, self.low if np.isfinite(self.low) else 0.0
        line = chain_forward(xp, self.bijections, xp.where(filled, values, ordinary))
        return self.expand(xp, xp.where(filled, line, np.nan))

    def expand(self, xp: Any, values: Array) -> list[Array]:
        seen, zeros = values > (NEW_LABEL if self.labels else HIDDEN), xp.zeros_like(values)
        blocks = self.column.expand(xp, xp.where(seen, values, 0.0))
        tests = [seen, values <= np.inf][: 1 + self.marks_gaps]
        return [
            *(xp.where(seen, block, 0.0) for block in blocks),
            *(xp.where(test, zeros, zeros + 1) for test in tests),
        ]

    def describe(self) -> str:
        words = ["filled or not" if self.column.ignored else self.column.describe()]
        words += ["takes new labels"] * self.takes_new_labels + ["optional"] * self.optional
        return ", ".join(words + [f"{self.gaps:,} gap{'s' * (self.gaps > 1)}"] * bool(self.gaps))
