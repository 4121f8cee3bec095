"""Whether the ranks depend on the context.

A model that ignores its context has uniform ranks over all rows together, so only this sees it.
The ranks are regressed on functions of the context, which should explain no more than chance.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.stats import rankdata

from switchflow.arrays import Floats, Mask
from switchflow.sampler.calibration.design import Design, mean_zero_p_value
from switchflow.sampler.calibration.flaws import Finding, polynomials
from switchflow.sampler.encodings.columns import Given, Target
from switchflow.sampler.encodings.sides import ContextColumns

_ROWS_PER_FEATURE = 10
_MOST_BINS = 16
_MOST_FEATURES = 256
# A shift of s standard deviations moves a probability by up to s / sqrt(2 pi), and a normal shift
# is on average sqrt(2 / pi) of its root mean square.
_PROBABILITY_PER_SHIFT = 1 / np.pi


class _Regression(NamedTuple):
    """`basis` is (rows, k), orthonormal under the weights. `places` words its bins, if any."""

    subject: str
    freedom: int
    basis: Any
    places: Callable[[int], str] | None = None


def context_finding(
    targets: Sequence[Target],
    ranks: Floats,
    givens: ContextColumns,
    y: Floats,
    design: Design,
    rng: np.random.Generator,
) -> Finding | None:
    """The strongest dependence of (rows, d) ranks on `y`; None if there is too little to test."""
    rows = len(y)
    varying = [j for j in np.flatnonzero(givens.used).tolist() if len(np.unique(y[:, j])) > 1]
    if not varying or rows < 2 * _ROWS_PER_FEATURE:
        return None
    scores = polynomials(ranks, 2).reshape(rows, -1)
    scores -= design.mean(scores)
    scores /= np.maximum(np.sqrt(design.mean(scores**2)), 1e-300)
    fits = [_by_bins(givens.columns[j], y[:, j], design) for j in varying]
    subject = givens.names[varying[0]] if len(varying) == 1 else "the context"
    fits += [_on_features(subject, f, design) for f in _features(givens, y, varying, rng)]
    fits = [fit for fit in fits if fit.freedom]

    test = _exact_test if design.is_simple else _clustered_test
    p_values, beyond_chance = np.stack([test(fit, scores, design) for fit in fits], axis=1)
    # Of the regressions whose evidence is beyond doubt, the one that explains most gives the size.
    sure = p_values <= max(p_values.min(), 1e-3 / p_values.size)
    i, j = divmod(int(np.where(sure, beyond_chance, -np.inf).argmax()), sure.shape[1])
    size = float(_PROBABILITY_PER_SHIFT * np.sqrt(max(beyond_chance[i, j], 0.0)))
    is_spread, own = j % 2 == 1, ranks[:, j // 2]
    shown = abs(own - 0.5) < 0.25 if is_spread else own < 0.5
    least, most = _extremes(fits[i], scores[:, j], shown, design)
    figures = (
        "50% intervals hold {} of the rows" if is_spread else "{} of the rows lie below the median"
    )
    target = targets[j // 2]
    words = (
        f"the model misses how the {('centre', 'spread')[j % 2]} of {target.name} depends "
        f"on {fits[i].subject}: {figures.format(most[0])} {most[1]}, and {least[0]} {least[1]}"
    )
    if target.labels:
        words = f"the model misses how the labels of {target.name} depend on {fits[i].subject}"
    finding = Finding("context", fits[i].subject, float(p_values.min()), size, words, "context")
    return finding.among(p_values.size)


def _exact_test(fit: _Regression, scores: Floats, design: Design) -> Floats:
    """For each score, the p-value and the share of its variance that is explained beyond chance."""
    rows = len(scores)
    explained = np.square(fit.basis.T @ scores / rows).sum(axis=0).clip(0, 1)
    p_values = special.betaincc(fit.freedom / 2, (rows - 1 - fit.freedom) / 2, explained)
    return np.array([p_values, 1 - (1 - explained) * (rows - 1) / (rows - 1 - fit.freedom)])


def _clustered_test(fit: _Regression, scores: Floats, design: Design) -> Floats:
    """The same under weights or groups. Only the most suspect score gets its p-value."""
    parts = [(design.clusters * score) @ fit.basis for score in scores.T]
    explained, chance = np.array([[(p.sum(axis=0) ** 2).sum(), (p**2).sum()] for p in parts]).T
    worst, p_values = (explained / np.maximum(chance, 1e-300)).argmax(), np.ones(len(parts))
    p_values[worst] = mean_zero_p_value(sparse.csr_array(parts[worst]).toarray())
    return np.array([p_values, explained - chance])


def _extremes(
    fit: _Regression, score: Floats, shown: Mask, design: Design
) -> list[tuple[str, str]]:
    """The share of `shown` rows where the score is highest and lowest, and where that is."""
    slopes = fit.basis.T @ (design.shares * score)
    if fit.places:
        ends = [int(slopes.argmax()), int(slopes.argmin())]
        sides = [(fit.basis[:, [k]].toarray()[:, 0] > 0, fit.places(k)) for k in ends]
    else:
        # A row's own score must not choose its side.
        fitted = fit.basis @ slopes - np.square(fit.basis).sum(axis=1) * design.shares * score
        low, high = np.quantile(fitted, [0.25, 0.75])
        sides = [(fitted >= high, "at another"), (fitted <= low, "at a quarter of the contexts")]
    return [(f"{design.where(rows).mean(shown[rows]):.0%}", place) for rows, place in sides]


def _by_bins(column: Given, values: Floats, design: Design) -> _Regression:
    """One column's categories, or bins with equal numbers of rows. Gaps are one more bin."""
    count = int(np.clip(np.sqrt(len(values)) / 3, 2, _MOST_BINS))
    ranks = rankdata(values, nan_policy="omit") / (np.isfinite(values).sum() + 1)
    keys = values if column.labels else np.floor(ranks * count)
    _, bins, counts = np.unique(keys, return_inverse=True, return_counts=True)
    # In a bin of a few rows, chance is too far from normal for the test.
    pooled = np.where(counts[bins] < _ROWS_PER_FEATURE / 2, 0, bins + 1)
    bins = np.unique(pooled, return_inverse=True)[1]
    heights = np.bincount(bins, design.shares) ** -0.5
    basis = sparse.csc_array((heights[bins], (np.arange(len(bins)), bins)))

    def place(k: int) -> str:
        own = np.unique(values[bins == k])
        if column.labels and len(own) > 1:
            return "where it is rare"
        ends = [column.show(value) for value in np.unique(own[[0, -1]])]
        is_label = column.labels and own[0] >= 0
        return f"where it is {repr(ends[0]) if is_label else ' to '.join(ends)}"

    return _Regression(column.name, len(heights) - 1, basis, place)


def _on_features(subject: str, features: Floats, design: Design) -> _Regression:
    centred = features - design.mean(features)
    variances, axes = np.linalg.eigh(centred.T * design.shares @ centred)
    kept = variances > 1e-9 * variances[-1]
    return _Regression(subject, int(kept.sum()), centred @ (axes[:, kept] / variances[kept] ** 0.5))


def _features(
    givens: ContextColumns, y: Floats, varying: list[int], rng: np.random.Generator
) -> Iterator[Floats]:
    """Functions of all columns at once: linear ones, products of two, and random waves."""
    most = min(len(y) // _ROWS_PER_FEATURE, _MOST_FEATURES)
    encoded = givens.encode(y)
    # Normal scores keep one far context from ruling a regression.
    linear = special.ndtri(rankdata(encoded, axis=0) / (len(y) + 1))
    linear = linear[:, np.ptp(linear, axis=0) > 0]
    linear = (linear - linear.mean(axis=0)) / linear.std(axis=0)
    if linear.shape[1] > most:
        linear = linear @ rng.normal(size=(linear.shape[1], most)) / np.sqrt(linear.shape[1])
    yield linear
    if len(varying) > 1:
        first, second = rng.permutation(np.transpose(np.triu_indices(linear.shape[1])))[:most].T
        yield linear[:, first] * linear[:, second]
        count = min(most, int(4 * np.sqrt(len(y))))
        waves = rng.normal(size=(linear.shape[1], count)) * 2 / np.sqrt(linear.shape[1])
        yield np.cos(linear @ waves + rng.uniform(0, 2 * np.pi, count))
