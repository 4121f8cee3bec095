"""The score to beat: a linear regression with normal errors."""

import numpy as np

from switchflow.arrays import Floats
from switchflow.sampler.calibration.design import Design
from switchflow.sampler.encodings.columns import Category
from switchflow.sampler.encodings.sides import ContextColumns
from switchflow.sampler.protocol import SamplerLike

_FOLDS = 10
_PENALTIES = 10.0 ** np.arange(-8, 5)


def describe_baseline(model: SamplerLike) -> str:
    """What `baseline_log_prob` scores, for the report."""
    are_labels = [bool(column.labels) for column in model.targets.columns]
    parts = {"the labels' frequencies": any, "a linear-Gaussian model": lambda v: not all(v)}
    return " and ".join(words for words, holds in parts.items() if holds(are_labels))


def baseline_log_prob(model: SamplerLike, x: Floats, y: Floats, design: Design) -> Floats:
    """Each label by its frequency in the other folds; the numbers given the context and labels."""
    columns, folds, scores = model.targets.columns, design.folds(_FOLDS), np.zeros(len(x))
    labels = {j: Category(c.name, c.labels) for j, c in enumerate(columns) if c.labels}
    for j, column in labels.items():
        counts = np.zeros((_FOLDS, column.width))
        np.add.at(counts, cells := (folds, x[:, j].astype(np.int64)), design.shares * len(x))
        others = counts.sum(axis=0) - counts + 0.5
        scores += np.log(others / others.sum(axis=1, keepdims=True))[cells]
    if numbers := [j for j in range(len(columns)) if j not in labels]:
        givens = ContextColumns([*model.givens.columns, *labels.values()])
        y = np.hstack([y, x[:, list(labels)]])
        scores += linear_gaussian_log_prob(x[:, numbers], givens, y, design)
    return scores


def linear_gaussian_log_prob(
    x: Floats, givens: ContextColumns, y: Floats, design: Design
) -> Floats:
    """Each row's log density under a ridge regression that saw neither it nor its group."""
    standard, scales = _standardised(x)
    features = _features(givens, y)
    if design.is_simple:
        return _normal_log_prob(_errors_by_row(standard, features)) - np.log(scales).sum()
    errors = _errors_by_fold(standard, features, design)
    covariance = errors.T * design.shares @ errors
    covariance += np.diag(np.maximum(np.diag(covariance), 1e-300)) / len(x)
    squares = np.einsum("ij,ji->i", errors, np.linalg.solve(covariance, errors.T))
    return -0.5 * (squares + np.linalg.slogdet(2 * np.pi * covariance)[1]) - np.log(scales).sum()


def _errors_by_fold(standard: Floats, features: Floats, design: Design) -> Floats:
    folds, errors = design.folds(_FOLDS), np.empty((len(_PENALTIES), *standard.shape))
    for fold in np.unique(folds):
        held, others = folds == fold, design.where(folds != fold)
        x, y = (values - others.mean(values[~held]) for values in (standard, features))
        weighted = y[~held].T * others.shares * len(x)
        variances, axes = np.linalg.eigh(weighted @ y[~held])
        along = (
            axes.T @ (weighted @ x[~held]) / (variances.clip(0) + _PENALTIES[:, None])[..., None]
        )
        errors[:, held] = x[held] - y[held] @ axes @ along
    return min(errors, key=lambda errors: np.log(design.mean(errors**2) + 1e-300).sum())


def _errors_by_row(standard: Floats, features: Floats) -> Floats:
    rows = len(standard)
    basis, singular = np.empty((rows, 0)), np.empty(0)
    if features.shape[1]:
        basis, singular, _ = np.linalg.svd(features, full_matrices=False)
    along, squares, candidates = basis.T @ standard, basis**2, []
    for penalty in _PENALTIES:
        kept = singular**2 / (singular**2 + penalty)
        leverage = (1 / rows + squares @ kept).clip(None, 1 - 1e-9)
        candidates.append((standard - (basis * kept) @ along) / (1 - leverage[:, None]))
    return min(candidates, key=lambda errors: np.log((errors**2).sum(axis=0) + 1e-300).sum())


def _normal_log_prob(errors: Floats) -> Floats:
    """Under a centred normal whose covariance leaves each row out, by Sherman and Morrison."""
    rows, dim = errors.shape
    # One more row's worth on the diagonal keeps few rows, or one outlier, from a singular matrix.
    scatter = errors.T @ errors + np.diag(np.maximum((errors**2).mean(axis=0), 1e-300))
    own = np.einsum("ij,ji->i", errors, np.linalg.solve(scatter, errors.T))
    log_det = np.linalg.slogdet(scatter / rows)[1] + np.log1p(-own)
    return -0.5 * (rows * own / (1 - own) + log_det + dim * np.log(2 * np.pi))


def _features(givens: ContextColumns, y: Floats) -> Floats:
    """The numeric columns as they are, and an indicator for each category and for gaps."""
    columns = [np.empty((len(y), 0))]
    for j in np.flatnonzero(givens.used):
        column = y[:, [j]]
        if (gaps := np.isnan(column)).any():
            columns.append(gaps)
        if j in givens.categories:
            columns.append(column == np.unique(column[~gaps]))
        elif not gaps.all():
            columns.append(np.where(gaps, np.nanmean(column), column))
    return _standardised(np.hstack(columns))[0]


def _standardised(values: Floats) -> tuple[Floats, Floats]:
    """Centred columns within -1 to 1, and their scales. Squaring first could overflow."""
    centred = values - values.mean(axis=0)
    scales = abs(centred).max(axis=0)
    scales = np.where(scales > 0, scales, 1.0)
    return centred / scales, scales
