"""Which rows train and which validate: a hold-out, or the folds of cross-validation.

Rows that share a key stay on one side. Otherwise learning a row by heart would be rewarded.
"""

import math
from collections.abc import Iterable

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.data.hashing import Hashes, hash_rows
from switchflow.train.dataset import Dataset

MAX_CROSS_VALIDATED_ROWS = 1_500
"""Up to this many distinct rows, a tenth of them is too few to validate by."""
_FOLDS = 6
# Folds are run until they have held out this many rows between them.
_VALIDATION_ROWS = 450
_RARE_ROWS = 10


def copy_keys(rows: Dataset, whole_rows: bool) -> Hashes:
    """A key that the copies of a row share. Values in bins, such as counts, repeat by nature.

    Rows that hold nothing else are told apart by all their columns, if `whole_rows`.
    """
    exact = rows.x.T.copy()
    for j, bins in rows.targets.bins.items():
        exact[j, np.less(*bins.edges(exact[j]))] = np.nan
    keys = np.resize(hash_rows(exact), len(rows))
    in_bins = np.asarray(np.isnan(exact).all(axis=0))
    if in_bins.any():
        columns = (*rows.x[in_bins].T, *np.nan_to_num(rows.y[in_bins].T, nan=np.inf))
        keys[in_bins] = hash_rows(columns) if whole_rows else rows.places[in_bins]
    return keys


def are_varied(columns: Iterable[Floats], count: int) -> bool:
    """Whether, in a table of `count` such rows, equal rows would hardly ever arise by chance."""
    chance = float(count)
    for column in columns:
        chance *= np.square(np.unique(column, return_counts=True)[1] / len(column)).sum()
        if chance < 0.01:
            return True
    return False


def hold_out(
    rows: Dataset, keys: Hashes, count: int, rng: np.random.Generator, grouped: bool = False
) -> Mask:
    """`held_out`, with the categories of the rows' context."""
    return held_out(keys, rows.y.T[rows.givens.categories], count, rng, grouped)


def held_out(
    keys: Hashes, categories: Floats, count: int, rng: np.random.Generator, grouped: bool
) -> Mask:
    """The validation rows in a sample of `count`: a tenth of a small table, and 10,000 at most.

    If the keys are groups, it is their number that makes a score reliable, and more are held out.
    """
    share = min(0.1, max(600 / count, 0.025), 10_000 / count) * count / len(keys)
    ranks = _random_ranks(keys, rng)
    if grouped:
        share = max(share, _VALIDATION_ROWS / (ranks.max() + 1))
    held = ranks < max(1, round(min(share, 0.25) * (ranks.max() + 1)))
    # A category whose only rows were held out would never be learnt.
    for codes in categories:
        _, firsts, labels, counts = np.unique(codes, True, True, True)
        rare = (counts < _RARE_ROWS) | (np.bincount(labels, held) == counts)
        spared = held & ~np.isin(keys, keys[firsts[rare]])
        held = spared if spared.any() else held
    return held


def folds(keys: Hashes, rng: np.random.Generator) -> list[Mask]:
    """The validation rows of each fold that is worth running."""
    ranks = _random_ranks(keys, rng)
    wanted = math.ceil(_VALIDATION_ROWS * _FOLDS / (ranks.max() + 1))
    return [ranks % _FOLDS == fold for fold in np.unique(ranks % _FOLDS)[:wanted]]


def _random_ranks(keys: Hashes, rng: np.random.Generator) -> Integers:
    """Number the distinct keys at random, in a way that does not change with the table's units."""
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    return rng.permutation(len(firsts))[firsts.argsort().argsort()][groups]
