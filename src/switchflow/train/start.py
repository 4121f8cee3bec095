"""The constructive start: a linear-Gaussian fit, which training then only has to correct."""

from dataclasses import dataclass

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow import blocks
from switchflow.flow.conditional import ConditionalControl

# Encoded columns have unit spread, so a residual below this is rounding.
_LEAST_SPREAD = 1e-10


@dataclass(frozen=True)
class Start:
    """The residual (u - contexts @ slopes - intercept) / spread, in float64."""

    slopes: Floats
    intercept: Floats
    spread: Floats

    @classmethod
    def fit(cls, u: Floats, contexts: Floats, weights: Floats) -> "Start":
        shares = weights / weights.sum()
        centre, mean = shares @ contexts, shares @ u
        roots = np.sqrt(shares)[:, None]
        slopes = _ridge((contexts - centre) * roots, (u - mean) * roots, 1 / (shares @ shares))
        intercept = mean - centre @ slopes
        spread = np.sqrt(shares @ (u - contexts @ slopes - intercept) ** 2)
        return cls(slopes, intercept, np.maximum(spread, _LEAST_SPREAD))

    @property
    def log_det(self) -> float:
        return float(-np.log(self.spread).sum())

    def residuals(self, u: Floats, contexts: Floats) -> Floats:
        return (u - contexts @ self.slopes - self.intercept) / self.spread

    def control(self) -> ConditionalControl:
        """The pieces that take encoded targets to their residuals."""
        shift = ConditionalControl.shift(-self.slopes, -self.intercept)
        return shift.then(blocks.affine(np.diag(1 / self.spread)))


def _ridge(design: Floats, values: Floats, rows: float) -> Floats:
    """Ridge regression, with each column's penalty chosen by generalised cross-validation."""
    variances, axes = np.linalg.eigh(design.T @ design)
    kept = variances > 1e-12 * variances.max(initial=0.0)
    variances, axes = variances[kept], axes[:, kept]
    scores = axes.T @ (design.T @ values) / variances[:, None]
    floor = ((values - design @ (axes @ scores)) ** 2).sum(axis=0)
    shares = variances / (variances + np.r_[0, np.logspace(-6, 3, 28)][:, None])
    errors = floor + ((1 - shares) ** 2 * variances) @ scores**2
    freedom = rows - 1 - 1.4 * shares.sum(axis=1, keepdims=True)
    best = np.where(freedom > 0, errors / np.maximum(freedom, 1e-9) ** 2, np.inf).argmin(axis=0)
    return axes @ (shares[best].T * scores)
