"""The encoding of one column: a target, or a number, category or constant in the context."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.sampler.encodings.cells import Cells, Levels
from switchflow.sampler.encodings.warps import Array, Warp, warp_forward, warp_inverse
from switchflow.tables.table import CellError, Column, as_numbers, as_text, listed, parse_number


@dataclass(frozen=True)
class Target:
    """A target column: `cells` for its repeated values if it has any, then `warps`.

    `low` and `high` are the ends of its support, or None where it has none.
    """

    name: str
    warps: tuple[Warp, ...]
    cells: Cells | Levels | None = None
    low: float | None = None
    high: float | None = None

    def read(self, column: Column) -> Floats:
        return as_numbers(column, self.name)

    def decode(self, xp: Any, u: Array) -> Array:
        """From the flow's side to the data's, in any array namespace."""
        x = warp_inverse(xp, self.warps, u)
        return self.settle(xp, x)

    def settle(self, xp: Any, x: Array) -> Array:
        """From the warps' side to the data's: into a cell's value, and within the support."""
        x = self.cells.inverse(xp, x) if self.cells else x
        return x if self.low is None and self.high is None else xp.clip(x, self.low, self.high)

    @cached_property
    def aliases(self) -> dict[float, float]:
        """Each bound and repeated value, under the number that it becomes in or out of float32."""
        exact = [self.low, self.high, *(self.cells.values if self.cells else ())]
        aliases = {}
        for value in (v for v in exact if v is not None and abs(v) < 1e38):
            single = np.float32(value)
            aliases[float(str(single)) if float(single) == value else float(single)] = value
        return {alias: value for alias, value in aliases.items() if alias not in exact}

    def beyond(self, x: Floats) -> tuple[Mask, Mask]:
        """Which values lie below the support, and which above it."""
        if isinstance(self.cells, Cells) and self.cells.grid:
            x = self.cells.grid.snap(np, x)
        low = -np.inf if self.low is None else self.low
        return x < low, x > (np.inf if self.high is None else self.high)

    def impossible(self, x: Floats) -> Mask:
        """Which values are never drawn."""
        if isinstance(self.cells, Levels):
            return ~np.isin(x, self.cells.values)
        return np.logical_or(*self.beyond(x))

    def describe(self) -> str:
        limits = [f"at least {self.low:.6g}"] if self.low is not None else []
        limits += [f"at most {self.high:.6g}"] if self.high is not None else []
        cells = [self.cells.describe()] if self.cells else []
        return ", ".join([*cells, *limits, _describe_warps(self.warps)])


@dataclass(frozen=True)
class Number:
    """A numeric context column. The model knows it from `low` to `high`.

    With `strict`, the model is not defined outside that range.
    """

    name: str
    warps: tuple[Warp, ...]
    low: float
    high: float
    strict: bool = False

    width = 1

    def read(self, column: Column) -> Floats:
        return as_numbers(column, self.name)

    def encode(self, xp: Any, y: Array) -> list[Array]:
        """The flow's inputs for this column, in any array namespace."""
        return [warp_forward(xp, self.warps, y)]

    def describe(self) -> str:
        return f"{_describe_warps(self.warps)}, known from {self.low:.6g} to {self.high:.6g}"


@dataclass(frozen=True)
class Category:
    """A context column of labels. A label's code is its place in `labels`."""

    name: str
    labels: tuple[str, ...]

    low, high = -np.inf, np.inf

    @property
    def width(self) -> int:
        return len(self.labels)

    def read(self, column: Column) -> Floats:
        """The code of each label, or an error that names one never seen."""
        text = as_text(column)
        codes = text.lookup([self._code(label) for label in text.labels])
        if (codes < 0).any():
            row = int((codes < 0).argmax())
            label, known = text.labels[text.codes[row]], listed(self.labels)
            raise CellError(row, self.name, f"{label!r} was never seen; the categories are {known}")
        return codes

    def encode(self, xp: Any, codes: Array) -> list[Array]:
        """One indicator for each label, in any array namespace."""
        return [xp.clip(1 - abs(codes - float(code)), 0.0, None) for code in range(self.width)]

    def describe(self) -> str:
        return f"categories {listed(self.labels)}"

    def _code(self, label: str) -> int:
        """An exact match, or else the only label that differs in case or number format."""
        if label.strip() in self._exact:
            return self._exact[label.strip()]
        return self._loose.get(_loosely(label), -1)

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {label: code for code, label in enumerate(self.labels)}

    @cached_property
    def _loose(self) -> dict[str | float, int]:
        codes: dict[str | float, int] = {}
        for code, key in enumerate(map(_loosely, self.labels)):
            codes[key] = -1 if key in codes else code
        return codes


@dataclass(frozen=True)
class Constant:
    """A numeric context column that never varied, and that the model therefore ignores."""

    name: str
    low: float
    high: float

    width = 0

    def read(self, column: Column) -> Floats:
        return as_numbers(column, self.name)

    def encode(self, xp: Any, y: Array) -> list[Array]:
        return []

    def describe(self) -> str:
        return f"constant at {self.low:.6g}, ignored"


Given = Number | Category | Constant


def _describe_warps(warps: tuple[Warp, ...]) -> str:
    return ", ".join(filter(None, (warp.describe() for warp in warps))) or "linear"


def _loosely(label: str) -> str | float:
    number = parse_number(label)
    return label.strip().casefold() if number is None else number
