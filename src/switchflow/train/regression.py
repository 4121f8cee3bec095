"""Linear regression that guards itself against overfitting.

Design and values come centred, and scaled by the square roots of weights that add up to 1.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from switchflow.arrays import Floats

_MOST_SELECTED = 32


def regress(design: Floats, values: Floats, rows: float) -> Floats:
    """Each column's slopes: those of ridge or of a few regressors, whichever is best."""
    slopes, errors = ridge(design, values, rows)
    cross, variances = design.T @ values, np.einsum("ij,ij->j", design, design)
    # The whole Gram matrix grows as the square of the columns, and few of its rows are needed.
    gram_row = cache(lambda j: design[:, j] @ design)
    for j, column in enumerate(values.T):
        chosen = _select(gram_row, variances, cross[:, j], column @ column, rows)
        sparse = np.linalg.solve(design[:, chosen].T @ design[:, chosen], cross[chosen, j])
        residual = column - design[:, chosen] @ sparse
        # A regressor that was picked from many uses up more freedom than one that was given.
        if _expected_error(residual @ residual, 2.0 * len(chosen), rows) < errors[j]:
            slopes[:, j] = 0.0
            slopes[chosen, j] = sparse
    return slopes


def ridge(design: Floats, values: Floats, rows: float) -> tuple[Floats, Floats]:
    """Ridge's slopes and expected errors, with each column's penalty set by cross-validation."""
    variances, axes = principal_axes(design)
    scores = axes.T @ (design.T @ values) / variances[:, None]
    floor = ((values - design @ (axes @ scores)) ** 2).sum(axis=0)
    shares = variances / (variances + np.r_[0, np.logspace(-6, 3, 28)][:, None])
    errors = floor + ((1 - shares) ** 2 * variances) @ scores**2
    expected = _expected_error(errors, 1.4 * shares.sum(axis=1, keepdims=True), rows)
    return axes @ (shares[expected.argmin(axis=0)].T * scores), expected.min(axis=0)


def principal_axes(design: Floats) -> tuple[Floats, Floats]:
    """The nonzero eigenvalues of design' design with their vectors, from the shorter side."""
    wide = design.shape[1] > len(design)
    variances, axes = np.linalg.eigh(design @ design.T if wide else design.T @ design)
    kept = variances > 1e-12 * variances.max(initial=0.0)
    variances, axes = variances[kept], axes[:, kept]
    return variances, design.T @ axes / np.sqrt(variances) if wide else axes


def _expected_error(error: Floats, parameters: Floats | float, rows: float) -> Floats:
    """Generalised cross-validation: the squared error on new rows, from that on the fitted ones."""
    left = 1 - (1 + parameters) / rows
    # A fit that nearly interpolates has no error to judge it by.
    return np.where(left > 0.25, error / np.maximum(left, 0.25) ** 2, np.inf)


def _select(
    gram_row: Callable[[int], Floats], own: Floats, cross: Floats, error: float, rows: float
) -> list[int]:
    """Forward selection, for as long as a regressor gains more than the best of noise would."""
    chosen: list[int] = []
    variances, cross, basis = own.copy(), cross.copy(), np.empty((0, len(own)))
    for _ in range(min(_MOST_SELECTED, len(own), int(rows / 4))):
        fresh = variances > 1e-10 * own
        gains = np.divide(cross**2, variances, out=np.zeros(len(own)), where=fresh)
        best = int(gains.argmax())
        if gains[best] * rows <= max(error, 0.0) * (4 + 2 * np.log(len(own))):
            break
        direction = (gram_row(best) - basis[:, best] @ basis) / np.sqrt(variances[best])
        cross -= direction * cross[best] / np.sqrt(variances[best])
        variances -= direction**2
        chosen, basis, error = [*chosen, best], np.vstack([basis, direction]), error - gains[best]
    return chosen
