"""The encoding of one column: a target, or a number, category or constant in the context."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.sampler.encodings.bijections import (
    Array,
    Bijection,
    Gap,
    chain_forward,
    chain_inverse,
)
from switchflow.sampler.encodings.bins import Bins, Levels
from switchflow.sampler.encodings.folds import Mirror, Wrap
from switchflow.tables import table
from switchflow.tables.spelling import folded, tidy
from switchflow.tables.table import CellError, as_numbers, as_text, listed, parse_number
from switchflow.tables.timescale import TimeScale

Cells = Mapping[str, Array]
"""The values of some rows, in the data's units, by the name of their column."""
NEW_LABEL = -1
"""The code of a label that the model never saw. That of an empty cell is NaN."""


class Column:
    """What every kind of column has.

    One of labels holds each as its place in `labels`, and one of times its number on `time`.
    """

    name: str
    labels: tuple[str, ...]
    time: TimeScale | None = None
    ignored = optional = False

    @property
    def may_be_absent(self) -> bool:
        """Whether a query need not have the column at all."""
        return self.ignored or self.optional

    def read(self, column: table.Column) -> Floats:
        """A table's column as numbers."""
        return self.time.numbers(column, self.name) if self.time else as_numbers(column, self.name)

    def show(self, value: float, digits: int = 4) -> str:
        """One of those numbers, for a message."""
        if np.isnan(value):
            return "empty"
        if self.labels:
            return "a new label" if value == NEW_LABEL else self.labels[int(value)]
        return self.time.show(value) if self.time else f"{value:.{digits}g}"


class Given(Column):
    """A kind of context column. After its `bijections`, it `expand`s to `width` inputs.

    The model knows it from `low` to `high`. With `strict`, it is not defined outside that range.
    """

    bijections: tuple[Bijection, ...]
    low: float
    high: float
    strict = False

    @property
    def width(self) -> int:
        return 1

    @property
    def takes_gaps(self) -> bool:
        return False

    @property
    def takes_new_labels(self) -> bool:
        return False

    @property
    def plain(self) -> "Given":
        """The encoding of the cells that are known."""
        return self

    @property
    def known(self) -> tuple[float, float]:
        """The values at which the model is no guess."""
        return self.low, self.high

    def expand(self, xp: Any, values: Array) -> list[Array]:
        """From (1, n) transformed values to blocks of inputs, (k, n), in any array namespace."""
        return [values]

    def encode(self, xp: Any, values: Array) -> list[Array]:
        """The same from the data's units."""
        return self.expand(xp, chain_forward(xp, self.bijections, values))

    def describe(self) -> str:
        """A few words for `info`."""
        raise NotImplementedError

    def describe_range(self) -> str:
        return f"known from {self.show(self.low, 6)} to {self.show(self.high, 6)}"


@dataclass(frozen=True)
class Target(Column):
    """A target column: `bins` for its repeated values if it has any, then `bijections`.

    Attributes:
        low, high: The ends of its support, or None where it has none.
        fold: Takes the flow's line onto the interval that those ends are mapped to.
        inferred: Which of the two ends only the rows suggested. No draw breaks such an end, but a
            later row that does is still scored.
    """

    name: str
    bijections: tuple[Bijection, ...]
    bins: Bins | Levels | None = None
    low: float | None = None
    high: float | None = None
    fold: Mirror | Wrap | None = None
    inferred: tuple[bool, bool] = (False, False)
    time: TimeScale | None = field(default=None, kw_only=True)

    labels = ()

    @property
    def reads(self) -> tuple[str, ...]:
        """The other columns whose values `at` needs."""
        return ()

    @property
    def reads_inputs(self) -> bool:
        """Whether `at` needs the encoded context."""
        return False

    @property
    def has_inferred_limit(self) -> bool:
        return any(self.inferred) or bool(self._gaps)

    @property
    def _gaps(self) -> list[Gap]:
        return [bijection for bijection in self.bijections if isinstance(bijection, Gap)]

    def in_gap(self, x: Floats) -> Mask:
        """Which values lie in the empty stretch beside a sentinel."""
        found = np.zeros(x.shape, dtype=bool)
        for start, stop in (sorted((gap.edge, gap.far)) for gap in self._gaps):
            middle = np.mean(self.bins.edges(x), axis=0) if self.bins else x
            found |= (start < middle) & (middle < stop)
        return found

    def at(self, xp: Any, cells: Cells, inputs: Any) -> "Target":
        """The encoding in some rows, with an array for each parameter that differs between them.

        `inputs[i]` holds the flow's input i in those rows.
        """
        return self

    def ends(self, xp: Any, cells: Cells, inferred: bool = True) -> tuple[Array, Array]:
        """The least and the greatest value in some rows, or None; with those `inferred`, or not."""
        low = self.low if inferred or not self.inferred[0] else None
        return low, self.high if inferred or not self.inferred[1] else None

    def decode(self, xp: Any, u: Array) -> Array:
        """From the flow's side to the data's, in any array namespace."""
        u = self.fold.onto(xp, u) if self.fold else u
        return self.settle(xp, chain_inverse(xp, self.bijections, u))

    def settle(self, xp: Any, x: Array) -> Array:
        """From the bijections' side to the data's: into a bin's value, and never past an end."""
        x = self.bins.inverse(xp, x) if self.bins else x
        return clipped(xp, x, self.low, self.high)

    def start(self) -> Array:
        """Where the least value lies on the flow's side."""
        return self.fold.low if self.fold and self.fold.low is not None else -np.inf

    @cached_property
    def aliases(self) -> dict[float, float]:
        """Each bound and repeated value, under the number that it becomes in or out of float32."""
        exact = [self.low, self.high, *(self.bins.values if self.bins else ())]
        aliases = {}
        for value in (v for v in exact if v is not None and abs(v) < 1e38):
            single = np.float32(value)
            aliases[float(str(single)) if float(single) == value else float(single)] = value
        return {alias: value for alias, value in aliases.items() if alias not in exact}

    def beyond(self, x: Floats) -> tuple[Mask, Mask]:
        """Which values lie below the support, and which above it."""
        if self.bins and self.bins.grid:
            x = self.bins.grid.snap(np, x)
        low = -np.inf if self.low is None else self.low
        return x < low, x > (np.inf if self.high is None else self.high)

    def impossible(self, x: Floats) -> Mask:
        """Which values are never drawn."""
        return np.logical_or(*self.beyond(x)) | (self.bins.impossible(x) if self.bins else False)

    def written(self, values: Floats) -> Floats | table.Text | table.Times:
        """The inverse of `read`: some draws as the caller's kind of column."""
        return self.time.times(values) if self.time else values

    def written_spread(self, values: Floats) -> Floats | table.Times:
        """The same for distances between draws."""
        return self.time.spans(values) if self.time else values

    def bin_width(self) -> float:
        """That of a typical value on the flow's side: 0 without bins, infinite if they differ."""
        if not (self.bins and self.bins.is_even):
            return np.inf if self.bins else 0.0
        edges = np.array(self.bins.edges(self.decode(np, np.zeros(1))))
        return (
            np.ptp(chain_forward(np, self.bijections, edges))
            if np.isfinite(edges).all()
            else np.inf
        )

    def describe(self) -> str:
        ends = zip((self.low, self.high), (1, -1), self.inferred, strict=True)
        limits = [
            describe_limit(self.show(e, 6), side, soft) for e, side, soft in ends if e is not None
        ]
        limits += ["empty beside a sentinel (inferred)"] * bool(self._gaps)
        bins = [self.bins.describe()] if self.bins else []
        return ", ".join(filter(None, [*bins, *limits, _describe_bijections(self.bijections)]))


@dataclass(frozen=True)
class Number(Given):
    """A numeric context column."""

    name: str
    bijections: tuple[Bijection, ...]
    low: float
    high: float
    strict: bool = False
    time: TimeScale | None = field(default=None, kw_only=True)

    labels = ()

    def describe(self) -> str:
        return f"{_describe_bijections(self.bijections)}, {self.describe_range()}"


@dataclass(frozen=True)
class Category(Given):
    """A context column of labels."""

    name: str
    labels: tuple[str, ...]

    bijections, low, high = (), -np.inf, np.inf

    @property
    def width(self) -> int:
        return len(self.labels)

    def read(self, column: table.Column) -> Floats:
        """The code of each label, or an error that names one never seen."""
        codes = self.codes(column)
        if (codes == NEW_LABEL).any():
            row, text = int((codes == NEW_LABEL).argmax()), as_text(column)
            label, known = text.labels[text.codes[row]], listed(self.labels)
            raise CellError(row, self.name, f"{label!r} was never seen; the categories are {known}")
        return codes

    def codes(self, column: table.Column) -> Floats:
        """The code of each label, or `NEW_LABEL`."""
        text = as_text(column)
        return text.lookup([self._code(label) for label in text.labels])

    def expand(self, xp: Any, values: Array) -> list[Array]:
        """One indicator for each label."""
        codes = xp.asarray(np.arange(self.width, dtype=np.float64)[:, None])
        return [xp.where((values >= codes) & (values <= codes), xp.zeros_like(values) + 1, 0.0)]

    def describe(self) -> str:
        return f"categories {listed(self.labels)}"

    def _code(self, label: str) -> int:
        """An exact match, or else the only label that differs in spaces, case or number format."""
        for spelling in (label.strip(), tidy(label)):
            if spelling in self._exact:
                return self._exact[spelling]
        return self._loose.get(_loosely(label), NEW_LABEL)

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {label: code for code, label in enumerate(self.labels)}

    @cached_property
    def _loose(self) -> dict[str | float, int]:
        codes: dict[str | float, int] = {}
        for code, key in enumerate(map(_loosely, self.labels)):
            codes[key] = NEW_LABEL if key in codes else code
        return codes


@dataclass(frozen=True)
class Constant(Given):
    """A numeric context column that never varied, and that the model therefore ignores."""

    name: str
    low: float
    high: float
    time: TimeScale | None = field(default=None, kw_only=True)

    bijections, labels, ignored, width = (), (), True, 0

    def expand(self, xp: Any, values: Array) -> list[Array]:
        return []

    def describe(self) -> str:
        return f"constant at {self.show(self.low, 6)}, ignored"


@dataclass(frozen=True)
class Empty(Constant):
    """A context column that never held anything, and so may hold any kind of cell in a query."""

    def read(self, column: table.Column) -> Floats:
        return np.full(len(column), np.nan)

    def describe(self) -> str:
        return "always empty, ignored"


def describe_limit(end: str, side: int, inferred: bool) -> str:
    """A few words for `info` on a lower (`side` 1) or an upper (-1) limit."""
    return f"at {'least' if side > 0 else 'most'} {end}{' (inferred)' * inferred}"


def _describe_bijections(bijections: tuple[Bijection, ...]) -> str:
    return ", ".join(filter(None, (bijection.describe() for bijection in bijections))) or "linear"


def _loosely(label: str) -> str | float:
    number = parse_number(tidy(label))
    return folded(label) if number is None else number


def clipped(xp: Any, x: Array, low: Any, high: Any) -> Array:
    """x within its ends. NumPy 2.0 and PyTorch refuse to clip between two open ones."""
    return x if low is None and high is None else xp.clip(x, low, high)
