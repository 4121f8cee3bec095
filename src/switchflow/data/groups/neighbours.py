"""Rows that are alike because they lie near each other in the table.

Independent rows that were sorted drift from one end of the table to the other, but within a short
stretch their order is random. In a series, near rows differ less than rows a little further apart.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from switchflow.arrays import Floats, Integers
from switchflow.data.groups.sample import Sample, standardised

LEAST_ROWS = 60
_CURVE_ROWS = 30
# The share of a column's variance that near rows must have in common.
_LEAST_LIKENESS = 0.22
_SIGMAS = 5.5
_MOST_COLUMNS = 64
# A column that turns back this seldom was sorted, if only part by part.
_FEW_REVERSALS = 0.025
_LEAST_RUNS = 24
# A run is this many times as long as the likeness reaches, so that its ends leak little.
_RUN_REACHES = 10


class Likeness(NamedTuple):
    """How the rows of a table resemble those before them.

    Attributes:
        lag: The distance at which they are most alike: 1, or the number of interleaved chains.
        reach: The greatest distance at which they are still alike.
        residuals: The column that shows it best.
    """

    lag: int
    reach: int
    residuals: Floats

    @property
    def lasts(self) -> bool:
        """Whether rows a whole number of lags apart stay alike from end to end of the table."""
        apart = len(self.residuals) // (2 * self.lag) * self.lag
        near, far = (np.mean(self.residuals[h:] * self.residuals[:-h]) for h in (self.lag, apart))
        return bool(far > near / 3)

    def crosses(self, keys: Integers) -> bool:
        """Whether neighbours are alike also where their keys differ."""
        apart = keys[self.lag :] != keys[: -self.lag]
        products = (self.residuals[self.lag :] * self.residuals[: -self.lag])[apart]
        return bool(products.sum() > max(_LEAST_LIKENESS * apart.sum(), 3 * apart.sum() ** 0.5))


def find_likeness(sample: Sample) -> Likeness | None:
    """How neighbours are alike in what the context does not explain, if they are."""
    if sample.rows < LEAST_ROWS or _is_factorial(sample) or _is_sorted_by_target(sample):
        return None
    ordered = {n: c for n, c in sample.columns.items() if not c.is_text and c.is_sorted}
    # Sorting also brings together the rows that tie, whatever their value does to the others.
    tied = [
        n for n, c in ordered.items() if n in sample.context and 2 * len(c.values) < sample.rows
    ]
    found = likeness_of(sample.residuals(labels=tied))
    # Any wiggle of the targets along a sorted column looks like a series. Another context that
    # moves in step with the rows does not.
    if found and not all(column.is_factor for column in ordered.values()):
        others = [name for name in sample.context if not sample.columns[name].is_text]
        ranks = sample.within_labels(sample.ranks(others[:_MOST_COLUMNS]), tied)
        if not others or not likeness_of(standardised(ranks)):
            return None
    # A sweep, or rows sorted by two columns, trace one smooth curve for each value of the first.
    for name in sample.context if found else ():
        column = sample.columns[name]
        is_outer = name in ordered or (column.is_text and column.stretches == len(column.values))
        is_long = sample.rows >= _CURVE_ROWS * len(column.values)
        if is_outer and is_long and not likeness_of(sample.residuals_by(name)):
            return None
    return found


def count_runs(rows: int, likeness: Likeness, reaches: int = _RUN_REACHES) -> int:
    """Into how many runs to cut that many rows."""
    return max(rows // (reaches * likeness.reach), _LEAST_RUNS)


def _is_sorted_by_target(sample: Sample) -> bool:
    """Whether the target alone sets the order. To hold out a run would leave a hole in it."""
    keys = {
        name
        for name, column in sample.columns.items()
        if not column.is_factor and column.reversals < _FEW_REVERSALS
    }
    return keys == set(sample.targets)


def _is_factorial(sample: Sample) -> bool:
    """Whether the rows run through the settings of a few factors, which then explain the order."""
    context = [sample.columns[name] for name in sample.context]
    if not context or not all(column.is_factor for column in context):
        return False
    return 2 * np.unique([column.codes for column in context], axis=1).shape[1] > sample.rows


def likeness_of(columns: Floats) -> Likeness | None:
    """How neighbours are alike in some standardised (columns, rows), if they are."""
    rows = columns.shape[1]
    far = max(rows // 48, 4)
    variograms = np.array([_variogram(column, max(rows // 8, 2 * far)) for column in columns])
    alike = variograms[:, far - 1 : 2 * far].mean(axis=1, keepdims=True) - variograms
    j = int(alike.max(axis=1).argmax())
    if (peak := alike[j].max()) < max(_LEAST_LIKENESS, _SIGMAS / np.sqrt(rows)):
        return None
    lag, reach = np.argmax(alike[j] > 0.8 * peak), np.flatnonzero(alike.max(axis=0) > peak / 3)[-1]
    return Likeness(int(lag) + 1, int(reach) + 1, columns[j])


def _variogram(values: Floats, lags: int) -> Floats:
    """Half the mean squared difference between rows that lie 1 to `lags` apart."""
    size, lag = fft.next_fast_len(len(values) + lags, real=True), np.arange(1, lags + 1)
    products = fft.irfft(abs(fft.rfft(values, size)) ** 2, size)[lag]
    squares = np.cumsum(values**2)
    return ((squares[-1 - lag] + squares[-1] - squares[lag - 1]) / 2 - products) / (
        len(values) - lag
    )
