"""A column of the joint model: its encoding, the columns that limit it, and where it applies."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.sampler.encodings.bijections import Array
from switchflow.sampler.encodings.columns import Category, Target
from switchflow.sampler.encodings.limited import Limit
from switchflow.tables.table import listed

EXEMPT = np.inf
"""In a matrix of a table's values, a cell that does not apply. A gap is NaN."""


@dataclass(frozen=True)
class NormalScores:
    """The piecewise-linear map through (knots[i], scores[i]), whose end pieces go on for ever.

    It gives a column a standard normal marginal. It runs in NumPy alone.
    """

    knots: tuple[float, ...]
    scores: tuple[float, ...]

    def __post_init__(self) -> None:
        rising = all(a < b for side in (self.knots, self.scores) for a, b in pairwise(side))
        if not (rising and len(self.knots) == len(self.scores) > 1):
            raise ValueError("a column's normal scores must increase with its values")

    def forward(self, xp: Any, x: Array) -> Array:
        return _through(self.knots, self.scores, x)[0]

    def log_slope(self, xp: Any, x: Array) -> Array:
        return np.log(_through(self.knots, self.scores, x)[1])

    def inverse(self, xp: Any, u: Array) -> Array:
        return _through(self.scores, self.knots, u)[0]

    def describe(self) -> str:
        return ""


def _through(knots: Any, images: Any, x: Floats) -> tuple[Floats, Floats]:
    knots, images = np.array(knots), np.array(images)
    piece = knots[1:-1].searchsorted(x)
    slope = (np.diff(images) / np.diff(knots))[piece]
    return images[piece] + slope * (x - knots[piece]), slope


@dataclass(frozen=True)
class Exemption:
    """Rows in which a cell does not apply, told by another `column`.

    They are those in which it has one of the labels with those `codes`, lies `below` or `above` a
    value, or, with `along`, does not apply itself.
    """

    column: str
    codes: tuple[int, ...] = ()
    below: float | None = None
    above: float | None = None
    along: bool = False

    def holds(self, values: Floats) -> Mask:
        """Given that column's values. A gap in it exempts nothing."""
        found = np.isin(values, self.codes) | ((values == EXEMPT) & self.along)
        found |= values < (-np.inf if self.below is None else self.below)
        return found | (
            (values > (np.inf if self.above is None else self.above)) & (values < EXEMPT)
        )

    def describe(self, other: Target | Category) -> str:
        cases = [f"is {listed([other.labels[code] for code in self.codes])}"] * bool(self.codes)
        ends = {"below": self.below, "above": self.above}
        cases += [
            f"is {word} {other.show(end, 6)}" for word, end in ends.items() if end is not None
        ]
        return f"{self.column!r} " + " or ".join(cases + ["does not apply"] * self.along)


@dataclass(frozen=True)
class JointColumn:
    """The `encoding` of a number ends in normal scores.

    Attributes:
        low, high: The range of the table's values.
        has_gaps: Whether some cells that apply were empty.
        ties: The columns of those inferred `limits` that it often equals.
    """

    encoding: Target | Category
    low: float
    high: float
    limits: tuple[Limit, ...] = ()
    exemptions: tuple[Exemption, ...] = ()
    has_gaps: bool = False
    ties: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.encoding.name
