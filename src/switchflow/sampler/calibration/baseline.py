"""The score to beat: a linear regression with normal errors."""

import numpy as np

from switchflow.arrays import Floats
from switchflow.sampler.encodings.sides import ContextColumns

_PENALTIES = 10.0 ** np.arange(-8, 5)


def linear_gaussian_log_prob(x: Floats, givens: ContextColumns, y: Floats) -> Floats:
    """Each row's log density under a ridge regression that was fitted on all the other rows."""
    rows = len(x)
    standard, scales = _standardised(x)
    features = _features(givens, y)
    basis, singular = np.empty((rows, 0)), np.empty(0)
    if features.shape[1]:
        basis, singular, _ = np.linalg.svd(features, full_matrices=False)
    along, squares, candidates = basis.T @ standard, basis**2, []
    for penalty in _PENALTIES:
        kept = singular**2 / (singular**2 + penalty)
        leverage = (1 / rows + squares @ kept).clip(None, 1 - 1e-9)
        candidates.append((standard - (basis * kept) @ along) / (1 - leverage[:, None]))
    errors = min(candidates, key=lambda errors: np.log((errors**2).sum(axis=0) + 1e-300).sum())
    return _normal_log_prob(errors) - np.log(scales).sum()


def _normal_log_prob(errors: Floats) -> Floats:
    """Under a centred normal whose covariance leaves each row out, by Sherman and Morrison."""
    rows, dim = errors.shape
    # One more row's worth on the diagonal keeps few rows, or one outlier, from a singular matrix.
    scatter = errors.T @ errors + np.diag(np.maximum((errors**2).mean(axis=0), 1e-300))
    own = np.einsum("ij,ji->i", errors, np.linalg.solve(scatter, errors.T))
    log_det = np.linalg.slogdet(scatter / rows)[1] + np.log1p(-own)
    return -0.5 * (rows * own / (1 - own) + log_det + dim * np.log(2 * np.pi))


def _features(givens: ContextColumns, y: Floats) -> Floats:
    """The numeric columns as they are, and an indicator for each category."""
    columns = [np.empty((len(y), 0))]
    for j in np.flatnonzero(givens.used):
        column = y[:, [j]]
        columns.append(column == np.unique(column) if j in givens.categories else column)
    return _standardised(np.hstack(columns))[0]


def _standardised(values: Floats) -> tuple[Floats, Floats]:
    """Centred columns within -1 to 1, and their scales. Squaring first could overflow."""
    centred = values - values.mean(axis=0)
    scales = abs(centred).max(axis=0)
    scales = np.where(scales > 0, scales, 1.0)
    return centred / scales, scales
