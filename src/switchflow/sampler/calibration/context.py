"""Whether the ranks depend on the context.

A model that ignores its context has uniform ranks over all rows together, so only this sees it.
The ranks are regressed on functions of the context, which should explain no more than chance.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.stats import rankdata

from switchflow.arrays import Floats
from switchflow.sampler.calibration.flaws import Finding, polynomials
from switchflow.sampler.encodings.sides import ContextColumns

_ROWS_PER_FEATURE = 10
_MOST_BINS = 16
_MOST_FEATURES = 256
# A shift of s standard deviations moves a probability by up to s / sqrt(2 pi), and a normal shift
# is on average sqrt(2 / pi) of its root mean square.
_PROBABILITY_PER_SHIFT = 1 / np.pi


class _Regression(NamedTuple):
    subject: str
    features: int
    explained: Floats


def context_finding(
    names: Sequence[str], ranks: Floats, givens: ContextColumns, y: Floats, rng: np.random.Generator
) -> Finding | None:
    """The strongest dependence of (rows, d) ranks on `y`; None if there is too little to test."""
    rows = len(y)
    varying = [j for j in np.flatnonzero(givens.used).tolist() if np.ptp(y[:, j]) > 0]
    if not varying or rows < 2 * _ROWS_PER_FEATURE:
        return None
    scores = polynomials(ranks, 2).reshape(rows, -1)
    scores -= scores.mean(axis=0)
    scores /= np.maximum(np.linalg.norm(scores, axis=0), 1e-300)
    fits = [_by_groups(givens.names[j], y[:, j], j in givens.categories, scores) for j in varying]
    subject = givens.names[varying[0]] if len(varying) == 1 else "the context"
    fits += [_on_features(subject, f, scores) for f in _features(givens, y, varying, rng)]
    fits = [fit for fit in fits if fit.features]

    features = np.array([[fit.features] for fit in fits])
    explained = np.array([fit.explained for fit in fits]).clip(0, 1)
    p_values = special.betaincc(features / 2, (rows - 1 - features) / 2, explained)
    beyond_chance = 1 - (1 - explained) * (rows - 1) / (rows - 1 - features)
    # Of the regressions whose evidence is beyond doubt, the one that explains most gives the size.
    sure = p_values <= max(p_values.min(), 1e-3 / p_values.size)
    i, j = divmod(int(np.where(sure, beyond_chance, -np.inf).argmax()), sure.shape[1])
    size = float(_PROBABILITY_PER_SHIFT * np.sqrt(max(beyond_chance[i, j], 0.0)))
    words = (
        f"the model misses how the {('centre', 'spread')[j % 2]} of {names[j // 2]} depends on "
        f"{fits[i].subject}, which explains {beyond_chance[i, j]:.1%} of what is left"
    )
    finding = Finding("context", fits[i].subject, float(p_values.min()), size, words)
    return finding.among(p_values.size)


def _by_groups(name: str, values: Floats, is_category: bool, scores: Floats) -> _Regression:
    """One column's categories, or bins with equal numbers of rows."""
    if not is_category:
        bins = int(np.clip(np.sqrt(len(values)) / 3, 2, _MOST_BINS))
        values = np.floor(rankdata(values) * bins / (len(values) + 1))
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    # In a group of a few rows, chance is too far from normal for the test.
    groups = np.where(counts[groups] < _ROWS_PER_FEATURE / 2, 0, groups + 1)
    counts = np.bincount(groups)
    sums = np.array([np.bincount(groups, column) for column in scores.T])
    explained = (sums**2 / np.maximum(counts, 1)).sum(axis=1)
    return _Regression(name, int(np.count_nonzero(counts)) - 1, explained)


def _on_features(subject: str, features: Floats, scores: Floats) -> _Regression:
    centred = features - features.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    kept = variances > 1e-9 * variances[-1]
    along = axes[:, kept].T @ (centred.T @ scores)
    return _Regression(subject, int(kept.sum()), (along**2 / variances[kept, None]).sum(axis=0))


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
