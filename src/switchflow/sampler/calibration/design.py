"""How much each held-out row counts, and which rows are independent of each other."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse, special

from switchflow.arrays import Floats

# Groups beyond this many are merged. Merged groups are still independent, and cheaper to test.
_MOST_CLUSTERS = 256


class Design:
    """Rows in a random order, under weights, and in groups if they have any.

    Attributes:
        shares: The weights, which add up to 1.
        is_simple: Whether the rows are independent and count alike, as exact tests demand.
        units: How many independent units of equal weight the groups, or else the rows, amount to.
    """

    def __init__(self, weights: Floats, groups: np.ndarray | None = None) -> None:
        self.shares, rows = weights / weights.sum(), np.arange(len(weights))
        self._groups = rows if groups is None else np.unique(groups, return_inverse=True)[1]
        self.is_simple = self._groups.max() == rows[-1] and np.ptp(weights) == 0
        self.units = 1 / np.square(np.bincount(self._groups, self.shares)).sum()

    def mean(self, values: Any) -> Any:
        """Over the rows, which are the first axis."""
        return self.shares @ values

    @cached_property
    def clusters(self) -> sparse.csc_array:
        """(clusters, rows): takes values of the rows to each cluster's part of their mean."""
        places = self._groups % _MOST_CLUSTERS, np.arange(len(self.shares))
        return sparse.csc_array((self.shares, places))

    def error(self, values: Floats) -> float:
        """The standard error of the mean."""
        parts = np.bincount(self._groups, self.shares * (values - self.mean(values)))
        return float(np.sqrt(parts @ parts * len(parts) / max(len(parts) - 1, 1)))

    def folds(self, count: int) -> np.ndarray:
        """A fold for each row, which keeps the groups whole."""
        return self._groups % count

    def where(self, rows: np.ndarray) -> "Design":
        """The design of some of the rows."""
        return Design(self.shares[rows], self._groups[rows])


def mean_zero_p_value(parts: Floats) -> float:
    """The p-value for independent vectors, (clusters, k), all having mean zero.

    The statistic is the sum of the inner products of different clusters, which needs no model of
    what goes on within one. Its law under random signs is matched in three cumulants by a
    chi-square (Hall 1983; Buckley and Eagleson 1988).
    """
    products = parts @ parts.T
    np.fill_diagonal(products, 0)
    if not (scale := np.linalg.norm(products)) > 0:
        return 1.0
    products /= scale
    freedom = 1 / np.clip(((products @ products) * products).sum(), 0.03, 1) ** 2
    return float(special.chdtrc(freedom, max(freedom + products.sum() * np.sqrt(freedom), 0)))
