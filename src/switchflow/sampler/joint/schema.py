"""The joint model's columns, applied to a matrix of values, with each label as its code."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from switchflow.arrays import Floats, Mask
from switchflow.kernels.joint.mixtures import STEP, STEPS
from switchflow.sampler.encodings.bijections import chain_forward
from switchflow.sampler.encodings.bins import Levels
from switchflow.sampler.encodings.columns import Target, clipped
from switchflow.sampler.encodings.joint import EXEMPT, Exemption, JointColumn

# Training takes a bin that is a half-line to end at this score.
_FAR = 12.0
# The smooth line is straight over this many knots.
_COARSE = 128


class Schema:
    """The columns in the table's order, and after them a flag for each column that has gaps.

    Attributes:
        order: The order in which columns are drawn and scored.
        flagged: The columns with gaps, in that order.
        deciders: The columns that say where others apply.
        labels: How many labels each column and flag has; 0 for a number.
    """

    def __init__(self, columns: Sequence[JointColumn], order: Sequence[int]) -> None:
        self.columns, self.order = tuple(columns), list(order)
        self.encodings = [column.encoding for column in columns]
        self.names = tuple(column.name for column in columns)
        self.places = {name: j for j, name in enumerate(self.names)}
        if sorted(order) != list(range(len(self.places))) or len(order) != len(columns):
            raise ValueError("its order is not one of its columns")
        self.flagged = [j for j in order if columns[j].has_gaps]
        self.labels = [len(e.labels) for e in self.encodings] + [2] * len(self.flagged)
        self.numbers = {j: e for j, e in enumerate(self.encodings) if isinstance(e, Target)}
        self._readers: list[list[tuple[int, Exemption]]] = [[] for _ in columns]
        for k, column in enumerate(columns):
            for rule in column.exemptions:
                if not set(rule.codes) <= set(range(self.labels[j := self.places[rule.column]])):
                    raise ValueError(f"a rule names a label that {rule.column!r} lacks")
                self._readers[j].append((k, rule))
        self.deciders = {j for j, readers in enumerate(self._readers) if readers}
        self._leads = {kind: self._least_leads(*kind) for kind in product((False, True), repeat=2)}

    def describe(self) -> dict[str, str]:
        """A few words on each column, in `order`."""
        words = {}
        for column in (self.columns[j] for j in self.order):
            own = column.encoding
            if isinstance(own, Target):
                own = replace(own, bijections=())
            parts = [own.describe().removesuffix("linear").removesuffix(", ") or "numbers"]
            parts += [limit.describe() for limit in column.limits] + ["has gaps"] * column.has_gaps
            if rules := [
                r.describe(self.encodings[self.places[r.column]]) for r in column.exemptions
            ]:
                parts.append("does not apply where " + ", or ".join(rules))
            words[column.name] = ", ".join(parts)
        return words

    def exempt(self, values: Floats, j: int) -> Mask:
        """In which rows the known values say that column j does not apply."""
        found = np.zeros(len(values), dtype=bool)
        for rule in self.columns[j].exemptions:
            found |= rule.holds(values[:, self.places[rule.column]])
        return found

    def with_exempt(self, values: Floats) -> Floats:
        """A copy, with `EXEMPT` in each gap that the known values show not to apply."""
        values = np.array(values, order="C")
        for j in self.order:
            values[np.isnan(values[:, j]) & self.exempt(values, j), j] = EXEMPT
        return values

    def binding(self, values: Floats, j: int) -> Iterator[tuple[Exemption, Mask]]:
        """Each rule that reads column j, and the rows whose filled cell shows that it fails."""
        for k, rule in self._readers[j]:
            if (filled := np.isfinite(values[:, k])).any():
                yield rule, filled

    def bins(self, j: int, values: Floats) -> tuple[Floats, Floats]:
        """The scores at the ends of each number's bin, which are equal if it has none."""
        return score_bins(self.numbers[j], values)

    def cell(self, j: int, values: Floats) -> Floats:
        """What the network is shown of finite values: a bin's median score, or a label's code."""
        return _middle(*self.bins(j, values)) if j in self.numbers else values

    def encode(self, values: Floats) -> np.ndarray:
        """What the network is shown, and the ends of what it is asked, as (3, rows, labels).

        The flags are hidden.
        """
        cells = np.full((3, len(values), len(self.labels)), np.nan, np.float32)
        with np.errstate(over="ignore"):
            cells[:, :, : len(self.columns)] = values
        for j, target in self.numbers.items():
            if len(rows := np.flatnonzero(np.isfinite(values[:, j]))):
                low, high = self.bins(j, clipped(np, values[rows, j], target.low, target.high))
                middle = _middle(low, high)
                low, high = np.minimum(low, middle - STEP / 2), np.maximum(high, middle + STEP / 2)
                cells[:, rows, j] = middle, low.clip(-_FAR), high.clip(max=_FAR)
        return cells

    def room(
        self, values: Floats, j: int, inferred: bool = True, ties: bool = True
    ) -> Floats | None:
        """The least and the greatest value that the other columns leave column j, as (2, rows).

        The limits that are `inferred`, or those of them that have `ties`, can be left out.
        """
        leads, ends = self._leads[inferred, ties], np.full((2, len(values)), -np.inf)
        for end, side, offsets in zip(ends, (1, -1), (leads[:, j], leads[j]), strict=True):
            for k in np.flatnonzero(np.isfinite(offsets)).tolist():
                # A column that is still to be drawn needs room within its bounds, if it will apply.
                bound = self.numbers[k].ends(np, {}, inferred)[side < 0]
                bound = None if self.columns[k].exemptions else bound
                other = np.where(values[:, k] == EXEMPT, np.nan, values[:, k])
                other[np.isnan(values[:, k])] = np.nan if bound is None else bound
                np.fmax(end, side * other + offsets[k], out=end)
            for rule, rows in self.binding(values, j) if inferred else ():
                if (edge := (rule.below, rule.above)[side < 0]) is not None:
                    np.fmax(end, side * edge, out=end, where=rows)
        return ends * [[1], [-1]] if np.isfinite(ends).any() else None

    def _least_leads(self, inferred: bool, ties: bool) -> Floats:
        """[k, j] is the least by which column j exceeds column k, through any chain of limits."""
        leads = np.full((len(self.columns),) * 2, -np.inf)
        for j, column in enumerate(self.columns):
            for limit in (limit for limit in column.limits if inferred or not limit.inferred):
                if not {j, k := self.places[limit.column]} <= self.numbers.keys():
                    raise ValueError("only numbers have limits")
                if ties or limit.column not in column.ties:
                    leads[(k, j)[:: limit.side]] = limit.offset
        for k in np.flatnonzero(np.isfinite(leads).any(axis=0)).tolist():
            if not self.columns[k].exemptions:
                leads = np.maximum(leads, leads[:, k, None] + leads[k])
        np.fill_diagonal(leads, -np.inf)
        return leads


def score_bins(target: Target, values: Floats) -> tuple[Floats, Floats]:
    """The ends of each value's bin, after the bijections. The support's ends are infinite."""
    with np.errstate(all="ignore"):
        if not target.bins:
            return (points := chain_forward(np, target.bijections, values)), points
        edges = np.array(target.bins.edges(values))
        low, high = np.where(np.isinf(edges), edges, chain_forward(np, target.bijections, edges))
    has_bin = edges[0] < edges[1]
    if target.low is not None:
        low[has_bin & (values <= target.low)] = -np.inf
    if target.high is not None:
        high[has_bin & (values >= target.high)] = np.inf
    return low, high


def smooth_line(target: Target) -> Floats:
    """Each knot's score once the marginal's fine structure is ironed out.

    On that line a favourite value has no more room than its neighbours. So the context can decide
    how far values are rounded or heaped, by the weights of the components on the two lines.
    """
    scores: Any = np.arange(-STEPS, STEPS + 1) * STEP
    if isinstance(target.bins, Levels):
        return scores
    values = target.decode(np, scores)
    low, high = score_bins(target, values)
    distinct, which = np.unique(values[::_COARSE], return_inverse=True)
    coarse = np.bincount(which, _middle(low, high)[::_COARSE]) / np.bincount(which)
    with np.errstate(all="ignore"):
        within = np.nan_to_num((scores - low) / (high - low), nan=1.0, posinf=0, neginf=0).clip(
            0, 1
        )
    step = target.bins.grid.spacing if target.bins and target.bins.grid else 0.0
    line = np.interp(values + (within - 0.5) * step, distinct, coarse)
    # A bin that is a half-line stays one.
    line += np.where(np.isinf(low) & np.isfinite(high), scores - high, 0)
    line += np.where(np.isinf(high) & np.isfinite(low), scores - low, 0)
    return np.maximum.accumulate(line)


def _middle(low: Floats, high: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        middle, wide = (low + high) / 2, np.flatnonzero(high - low > 0.1)
    median = ndtri((ndtr(low[wide]) + ndtr(high[wide])) / 2)
    middle[wide] = median.clip(low[wide], high[wide])
    return middle.clip(-8, 8)
