"""What the likelihood is learnt of: all outputs, those that inform, or regression summaries."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft, special, stats

from switchflow.arrays import Floats, Integers, Mask
from switchflow.inference.simulation.trend import Basis, explained, orthonormal, z_scores
from switchflow.preprocess.degenerate import is_constant
from switchflow.train.regression import regress

# A flow of more columns than this needs more simulations, and more time, than it is worth.
_MOST_COLUMNS = 48
# Rows that must differ from a column's commonest value for its law to be learnt.
LEAST_RARE = 5
# The share of a column's spread that the others leave unexplained, when it is only rounding.
_EXACT = 3e-6
_FALSE_DISCOVERIES = 0.1
_FOLDS, _LAGS, _ORDER, _COSINES = 5, 4, 8, 16
_LEVELS = 0, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 1
_MOST_ROWS = 4_000


class View(NamedTuple):
    """A function `of` the outputs, and its values at the `rows` that it was chosen on."""

    route: str
    of: Callable[[Floats], Floats]
    rows: Floats


def views(x: Floats, y: Floats) -> Iterator[View]:
    """Those worth trying, the most complete first. None, if no column varies."""
    free = _free_columns(y[:_MOST_ROWS])
    if not len(free):
        return
    if len(free) <= _MOST_COLUMNS:
        yield _of_columns("all", free, y)
    if len(free) <= 2 * x.shape[1] + 2:
        return
    u = _normal_scores(x)
    informative = free[_informative(u, _normal_scores(y[:, free]))]
    if 0 < len(informative) <= min(_MOST_COLUMNS, 2 / 3 * len(free)):
        yield _of_columns("informative", informative, y)
    if summaries := _summaries(u, y, free):
        yield summaries


def _of_columns(route: str, columns: Integers, y: Floats) -> View:
    return View(route, lambda new: new[:, columns], y[:, columns])


def _free_columns(y: Floats) -> Integers:
    """All but constants, and sums, products, powers and monotone functions of earlier columns."""
    rare = len(y) - np.array([np.unique(column, return_counts=True)[1].max() for column in y.T])
    free = np.flatnonzero((rare >= LEAST_RARE) & [not is_constant(column) for column in y.T])
    # With fewer rows than columns, any column is a sum of others.
    if not 0 < len(free) < len(y) / 2:
        return free
    free = free[~_is_spanned(y[:, free])]
    nonzero = free[(y[:, free] != 0).all(axis=0)]
    one_signed = abs(np.sign(y[:, nonzero]).mean(axis=0)) == 1
    # A column with both signs goes first: its square does not determine it.
    nonzero, one_signed = nonzero[one_signed.argsort(kind="stable")], np.sort(one_signed)
    free = np.setdiff1d(free, nonzero[_is_spanned(np.log(abs(y[:, nonzero]))) & one_signed])
    return free[~_is_spanned(stats.rankdata(y[:, free], axis=0))]


def _is_spanned(columns: Floats) -> Mask:
    """Which columns are affine functions of earlier ones."""
    centred = columns - np.median(columns, axis=0)
    # Rows of like size, so that one huge row does not make all columns look proportional.
    scaled = centred / np.maximum(np.quantile(abs(centred), 0.99, axis=0), 1e-300)
    scaled = np.column_stack([np.ones(len(scaled)), scaled.clip(-1e150, 1e150)])
    scaled /= abs(scaled).max(axis=1, keepdims=True)
    left = abs(np.diagonal(np.linalg.qr(scaled, mode="r")))
    return np.asarray(left <= _EXACT * np.linalg.norm(scaled, axis=0))[1:]


def _normal_scores(values: Floats) -> Floats:
    scores = special.ndtri(stats.rankdata(values, axis=0) / (len(values) + 1))
    return z_scores(scores)


def _informative(u: Floats, scores: Floats) -> Mask:
    """Columns whose mean or spread follows the parameters, and those that share their noise."""
    basis, level = _quadratics(u), _FALSE_DISCOVERIES / (4 * scores.shape[1])
    residuals = z_scores(scores - basis @ (basis.T @ scores))
    found = _follows(basis, scores, level) | _follows(basis, abs(residuals), level)
    # A straight line is seen sooner by itself than among all the quadratics.
    found |= _correlates(u, scores, level)
    return found | _correlates(residuals[:, found], residuals, level)


def _quadratics(u: Floats) -> Floats:
    return orthonormal(Basis.of(u, degree=2).powers(u))


def _follows(basis: Floats, values: Floats, level: float) -> Mask:
    return np.asarray(explained(basis, values) > stats.chi2.isf(level, basis.shape[1]))


def _correlates(these: Floats, values: Floats, level: float) -> Mask:
    limit = stats.norm.isf(level / max(2 * these.shape[1], 1)) * np.sqrt(len(values))
    return np.asarray((abs(these.T @ values) > limit).any(axis=0))


def _summaries(u: Floats, y: Floats, free: Integers) -> View | None:
    """Estimates of the parameters and their squares, as in Fearnhead and Prangle (2012).

    A row's own summaries come from regressions that did not see it: otherwise they would be closer
    to its parameters than the observation's are.
    """
    centre = np.median(y[:, free], axis=0)
    distances = abs(y[:, free] - centre)
    scale = 4 * np.maximum(np.median(distances, axis=0), distances.mean(axis=0) / 100)

    def every_feature(rows: Floats) -> Floats:
        columns = np.arcsinh((rows[:, free] - centre) / scale)
        return np.hstack([columns, _pooled(columns), _pooled(rows[:, free]), abs(columns)])

    features = every_feature(y)
    kept = features.std(axis=0) > 1e-9 * abs(features).mean(axis=0)
    kept[-len(free) :] &= _follows(_quadratics(u), features[:, -len(free) :], 0.01)
    mean, spread = features[:, kept].mean(axis=0), features[:, kept].std(axis=0)
    features = (features[:, kept] - mean) / spread
    wanted, folds = z_scores(np.hstack([u, u**2])), np.arange(len(u)) % _FOLDS
    slopes, estimates = np.zeros((features.shape[1], wanted.shape[1])), np.empty_like(wanted)
    for held in (folds == fold for fold in range(_FOLDS)):
        root = np.sqrt(count := int((~held).sum()))
        own = regress(features[~held] / root, wanted[~held] / root, count)
        estimates[held] = features[held] @ own
        slopes += own / _FOLDS
    gains = (z_scores(estimates) * wanted).sum(axis=0) / np.sqrt(len(u))
    # A square adds to its parameter's estimate only where the sign is in doubt.
    is_useful = (gains > 3) & np.r_[[True] * u.shape[1], gains[u.shape[1] :] > gains[: u.shape[1]]]
    if not is_useful.any():
        return None
    chosen = np.flatnonzero(is_useful)
    chosen = chosen[~_is_spanned(features @ slopes[:, chosen])]
    return View(
        "summaries",
        lambda new: (every_feature(new)[:, kept] - mean) / spread @ slopes[:, chosen],
        estimates[:, chosen],
    )


def _pooled(rows: Floats) -> Floats:
    """Features of a row as a sample or a series, which no single column would show."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    size = abs(centred).max(axis=1, keepdims=True) + 1e-300
    unit = centred / size
    width, order = rows.shape[1], min(_ORDER, rows.shape[1] - 1)
    lags = np.column_stack([np.vecdot(unit[:, k:], unit[:, : width - k]) for k in range(order + 1)])
    lags[:, 0] += 1e-6
    sizes = np.sqrt(np.c_[lags[:, 0], (np.diff(unit) ** 2).sum(axis=1) + 1e-6]) * size
    quantiles = np.quantile(rows, _LEVELS, axis=1).T
    return np.hstack(
        [
            np.log(np.c_[sizes, np.diff(quantiles) + size / 1_000] + 1e-300),
            lags[:, 1 : _LAGS + 1] / lags[:, :1],
            _cepstrum(lags, size),
            quantiles,
            fft.dct(rows, axis=1)[:, :_COSINES],
        ]
    )


def _cepstrum(lags: Floats, size: Floats) -> Floats:
    """Cosine terms of each row's log spectrum, by Yule-Walker from its autocovariances `lags`.

    A series' parameters are nearer to linear in these than in its autocorrelations.
    """
    places = np.arange(lags.shape[1])
    filters = np.linalg.solve(lags[:, abs(places[:, None] - places)], 1.0 * (places == 0))
    gains = abs(fft.rfft(filters, 8 * len(places))) / np.sqrt(filters[:, :1])
    return np.asarray(fft.irfft(np.log(gains) - np.log(size))[:, places])
