"""Rows that share the values of continuous columns, wherever in the table they lie.

Rounding makes ties too. But rows that tie by rounding are no more alike in other columns than rows
that just miss a tie, and the rows of one subject are.
"""

from collections.abc import Iterator

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.data.groups.sample import FEW_LEVELS, Ranked, Sample, point_masses
from switchflow.data.hashing import hash_rows

_MOST_TRIED = 8
_MOST_PAIRS = 4_000
_LEAST_SHARE = 0.4
# The share of the residuals' variance that a group must explain, beyond its neighbours in value.
_LEAST_LIKENESS = 0.3
# The chance of a tie in a second column that a tie in the first must add.
_LEAST_EXCESS = 0.1
_SIGMAS = 4
_LEAST_SUBJECTS = 5
# By one number, a network cannot tell more groups than this apart and learn them by heart.
_MOST_LONE_VALUES = 250
# Fewer columns may tie together because one was worked out from the others.
_CONVINCING_TRAITS = 4
# On a grid, neighbouring gaps are within a ratio for a share of the rows; at random, for a quarter
# or two fifths of that share. The second is for a grid that was converted and rounded again.
_EVEN_GAPS = (0.8, 0.45), (0.49, 0.85)


def shared_columns(sample: Sample) -> list[str]:
    """The columns whose values, together, tell the groups apart; none if there are no groups."""
    tied = [name for name, c in sample.columns.items() if not c.is_factor and _has_groups(c.codes)]
    # A table that was simulated with the same stream would seem to have groups.
    rng = np.random.default_rng(0x6209)
    for name in sorted(tied, key=lambda name: -len(sample.columns[name].values))[:_MOST_TRIED]:
        if _mark_groups(sample, names := [name, *_partners(sample, name, rng)], rng):
            return [name for name in sample.columns if name in names]
    return _traits_of_a_few(sample)


def _traits_of_a_few(sample: Sample) -> list[str]:
    """A few subjects look like a factor's levels, unless they come one by one, in no order."""
    traits = [
        name
        for name, column in sample.columns.items()
        if not column.is_text
        and _LEAST_SUBJECTS <= len(column.values) <= FEW_LEVELS
        and column.stretches <= 1.3 * len(column.values)
    ]
    is_sorted = any(sample.columns[name].is_sorted for name in traits)
    return traits if len(traits) > 1 and not is_sorted else []


def _partners(sample: Sample, name: str, rng: np.random.Generator) -> Iterator[str]:
    """The columns in which rows that tie in this one tie far more often than near misses do."""
    rows, mates, misses = _pairs(sample.columns[name], sample.columns[name].codes, rng)
    for other, column in sample.columns.items():
        near, far = (column.codes[rows] == column.codes[them] for them in (mates, misses))
        excess, chance = near.mean() - far.mean(), np.sqrt((near.var() + far.var()) / len(rows))
        # A target that ties with its context now and then, as a list price does, is just sharp.
        is_drawn = name in sample.targets or other in sample.targets
        least = max(_SIGMAS * chance, 0.5 if is_drawn else _LEAST_EXCESS)
        if other != name and excess > least and excess > min(far.mean(), 0.35 * (1 - far.mean())):
            yield other


def _mark_groups(sample: Sample, names: list[str], rng: np.random.Generator) -> bool:
    """Whether a column and its partners are a group's traits."""
    keys = joint_codes(sample, names)
    # Columns that are functions of one of them say no more than that one does.
    finest = max((sample.columns[name] for name in names), key=lambda column: len(column.values))
    # Gaps would make further combinations of them.
    whole = np.all([sample.columns[name].filled for name in names], axis=0)
    is_joint = len(np.unique(keys[whole])) - 1 >= 1.1 * len(np.unique(finest.codes[whole]))
    if not _has_groups(keys) or not (is_joint or _is_continuous(finest)):
        return False
    if not set(names).isdisjoint(sample.targets):
        # Round amounts repeat too, among many values that do not.
        return bool(is_joint or np.mean(finest.counts > 1) > 0.5)
    if len(names) == 1 and len(finest.values) > _MOST_LONE_VALUES:
        return False
    measured = sum(_is_continuous(sample.columns[name]) for name in names)
    if measured > 1 or len(names) >= _CONVINCING_TRAITS:
        return True
    return _are_alike(sample.residuals(names[1:]), *_pairs(sample.columns[names[0]], keys, rng))


def joint_codes(sample: Sample, names: list[str]) -> Integers:
    """A number for each combination of those columns' values."""
    return np.unique(hash_rows(sample.columns[n].codes for n in names), return_inverse=True)[1]


def _repeated(codes: Integers) -> Mask:
    return (np.bincount(codes) > 1) & ~point_masses(codes)


def _has_groups(codes: Integers) -> bool:
    if codes.max() > 0.65 * len(codes):
        return False
    repeated = _repeated(codes)
    return bool(repeated.sum() > FEW_LEVELS and repeated[codes].mean() > _LEAST_SHARE)


def _is_continuous(column: Ranked) -> bool:
    """Whether the values lie at random, as measurements do, and do not fill a grid."""
    # Beside a point mass or two, groups differ less in size than heaps on round numbers do.
    sizes = np.sort(column.counts)[:-2]
    if column.is_factor or sizes.std() > 1.7 * sizes.mean():
        return False
    known = np.isfinite(column.values)
    # Where only most values were rounded, the grid shows in the commonest.
    common = np.quantile(column.counts[column.codes], 0.25)
    for kept in (known & (column.counts >= least) for least in (1, 2, common)):
        gaps = np.diff(column.values[kept] / 2)
        ratios = np.minimum(gaps[1:], gaps[:-1]) / np.maximum(gaps[1:], gaps[:-1])
        counts = column.counts[kept][1:-1]
        if kept.sum() > FEW_LEVELS and any(
            (ratios > ratio) @ counts >= share * counts.sum() for ratio, share in _EVEN_GAPS
        ):
            return False
    return True


def _pairs(
    column: Ranked, keys: Integers, rng: np.random.Generator
) -> tuple[Integers, Integers, Integers]:
    """Some rows; for each, another with its key; and one with the nearest other value."""
    order = np.lexsort((rng.random(len(keys)), keys))
    pairs = np.flatnonzero((np.diff(keys[order]) == 0) & _repeated(keys)[keys[order[1:]]])
    pairs = rng.permutation(pairs)[:_MOST_PAIRS]
    rows, mates = order[pairs], order[pairs + 1]
    own, last = column.codes[rows], len(column.values) - 1
    near = own + np.where((own == last) | ((own > 0) & (rng.random(len(own)) < 0.5)), -1, 1)
    picks = column.counts.cumsum()[near] - 1 - rng.integers(column.counts[near])
    return rows, mates, np.argsort(column.codes, kind="stable")[picks]


def _are_alike(residuals: Floats, rows: Integers, mates: Integers, misses: Integers) -> bool:
    near, far = ((residuals[:, rows] - residuals[:, others]) ** 2 for others in (mates, misses))
    chance = _SIGMAS * (far - near).std(axis=1) / np.sqrt(len(rows))
    gain = (far - near).mean(axis=1)
    return bool((gain > np.maximum(_LEAST_LIKENESS * far.mean(axis=1), chance)).any())
