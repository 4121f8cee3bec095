"""Screening: a fit leaves out the context columns that say nothing of its targets.

A column is a suspect if no target depends on it, alone or times another. It may still matter beside
others, so a pilot fit sees them all. A suspect is left out if it explains nothing of what the other
columns leave, and the pilot scores no worse when it is shuffled.
"""

from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.fitting.setup import Setup, trainer_for
from switchflow.flow.conditional import ConditionalControl
from switchflow.sampler.encodings.sides import ContextColumns
from switchflow.train.dataset import Dataset
from switchflow.train.loop import Schedule
from switchflow.train.run import Run
from switchflow.train.validation import Noise

# With fewer suspects than these, or more rows, the conditioner's gates cope by themselves.
_LEAST_SUSPECTS, _LEAST_SHARE, _MOST_ROWS = 8, 0.25, 100_000
_PILOT_SHARE = 0.4
_DEGREE, _MOST_LABELS = 3, 32
# The multiplications that the test of products may take, and the fewest rows that it is worth.
_MOST_PRODUCTS, _LEAST_PRODUCT_ROWS = 10**10, 200
# Keeping a few useless columns costs little, but a false alarm from shuffling may keep them all.
_FALSE_DISCOVERIES, _STANDARD_ERRORS = 0.1, 3.0


def useless_columns(rows: Dataset, setup: Setup, seed: int) -> Mask:
    """Which context columns to leave out of these rows, which are one factor's of the `setup`."""
    widths = np.array([column.width for column in rows.givens.columns])
    useless, least = widths < 0, max(_LEAST_SUSPECTS, _LEAST_SHARE * np.count_nonzero(widths))
    suspects = np.flatnonzero((widths > 0) & (widths <= _MOST_LABELS))
    needs_inputs = any(column.reads_inputs for column in rows.targets.columns)
    if len(suspects) < least or setup.sizes.rows > _MOST_ROWS or needs_inputs:
        return useless
    is_label = bool(rows.targets.columns[0].labels)
    if len(suspects := _independent(suspects, rows, rows.x.T, is_label)) < least:
        return useless
    folds = [(_pilot(rows, held, setup, seed), rows[held]) for held in setup.validation]
    if not is_label:
        suspects = _independent(suspects, rows, _shuffled(suspects, folds[0][0], rows).z[:, 0])

    def noise(columns: Integers) -> Noise:
        return Noise.pooled([_shuffled(columns, *fold) for fold in folds])

    unshuffled = noise(suspects[:0])

    def matter(columns: Integers) -> bool:
        harm, error = unshuffled.mean(noise(columns).losses() - unshuffled.losses())
        return not harm <= _STANDARD_ERRORS * error

    def idle(columns: Integers) -> Integers:
        if not matter(columns):
            return columns
        halves = np.array_split(columns, 2) if len(columns) > 1 else ()
        return np.concatenate([columns[:0], *map(idle, halves)])

    # Columns that are each too weak to notice may matter together.
    found = idle(suspects)
    useless[found] = not matter(found)
    return useless


def without(useless: Mask, rows: Dataset) -> Dataset:
    """The rows less those context columns."""
    if not useless.any():
        return rows
    kept = [column for column, out in zip(rows.givens.columns, useless, strict=True) if not out]
    return replace(rows, y=rows.y[:, ~useless], givens=ContextColumns(kept))


def ignoring(useless: Mask, givens: ContextColumns, flow: ConditionalControl) -> ConditionalControl:
    """A flow that was fitted `without` those columns, as one that is given them all."""
    widths = np.array([column.width for column in givens.columns], dtype=np.int64)
    unread = np.flatnonzero(useless.repeat(widths))
    places = unread - np.arange(len(unread))
    layers = (one._replace(weight=np.insert(one.weight, places, 0.0, 0)) for one in flow.layers)
    return ConditionalControl(flow.pieces, np.insert(flow.coupling, places, 0.0, 0), tuple(layers))


def _pilot(rows: Dataset, held: Mask, setup: Setup, seed: int) -> Run:
    trainer = trainer_for(rows, [held], sizes := setup.sizes, seed, per_group=setup.per_group)
    schedule = Schedule(max(round(_PILOT_SHARE * sizes.steps), 1), sizes.final_rate)
    trainer.train(schedule, sizes.batch, description="Screening")
    return trainer.model


def _shuffled(columns: Integers, run: Run, rows: Dataset) -> Noise:
    """The rows' noise when those columns are taken from other rows."""
    y, others = rows.y.copy(), np.random.default_rng(run.seed).permutation(len(rows))
    y[:, columns] = y[np.ix_(others, columns)]
    return run.noise(replace(rows, y=y))


def _independent(
    columns: Integers, rows: Dataset, outcomes: Floats, are_labels: bool = False
) -> Integers:
    """The columns on which none of the (d, n) outcomes is seen to depend.

    Each pair has a smooth test of independence (Kallenberg and Ledwina 1999), and the columns'
    false discovery rate is held (Benjamini and Hochberg 1995).
    """
    from scipy.special import chdtrc

    shares = rows.weights / rows.weights.sum()
    each = [_contrasts(outcome, are_labels, shares) for outcome in outcomes]
    sizes, contrasts = np.array([one.shape[1] for one in each]), np.hstack(each)
    owners = np.arange(len(each)).repeat(sizes)

    def p_value(j: int) -> float:
        own = _contrasts(rows.y[:, j], bool(rows.givens.columns[j].labels), shares)
        squares = np.square(own.T @ contrasts).sum(axis=0) / (shares @ shares)
        degrees = (own.shape[1] * sizes).clip(1)
        return chdtrc(degrees, np.bincount(owners, squares, len(each))).min() * len(each)

    p = np.minimum([p_value(j) for j in columns], _p_of_products(rows, contrasts)[columns])
    ordered = np.sort(p)
    discoveries = ordered[ordered <= _FALSE_DISCOVERIES * np.arange(1, len(p) + 1) / len(p)]
    return columns[p > discoveries.max(initial=0.0)]


def _p_of_products(rows: Dataset, outcomes: Floats) -> Floats:
    """For each column, the p-value of its best product with any other in the (n, k) `outcomes`.

    A noisy table's pilot finds such a product too faintly for a few validation rows to show it.
    """
    from scipy.special import chdtrc

    widths = [column.width for column in rows.givens.columns]
    tests, strongest = sum(widths) * outcomes.shape[1], np.zeros(len(widths))
    if (
        count := min(_MOST_PRODUCTS // max(tests * sum(widths), 1), len(rows))
    ) < _LEAST_PRODUCT_ROWS:
        return np.ones(len(widths))
    some = np.linspace(0, len(rows) - 1, count).astype(np.int64)
    inputs, roots = rows[some].contexts, np.sqrt(rows.weights[some])
    inputs = (inputs - np.average(inputs, 0, roots**2)).astype(np.float32)
    squares, owners = inputs**2, np.arange(len(widths)).repeat(widths)
    for outcome in (outcomes[some].T * roots).astype(np.float32):
        # Each sum is scaled by its own terms' squares, so that no single row can make it large.
        sums, variances = (inputs.T * outcome) @ inputs, (squares.T * outcome**2) @ squares
        np.maximum.at(strongest, owners, (sums**2 / (variances + 1e-30)).max(axis=0))
    return chdtrc(1, strongest) * tests * np.maximum(widths, 1)


def _contrasts(values: Floats, are_labels: bool, shares: Floats) -> Floats:
    """Orthonormal, centred functions of a column: of its labels, or of its ranks and its gaps."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if are_labels:
        basis = np.eye(min(len(counts), _MOST_LABELS))[codes % _MOST_LABELS]
    else:
        ranks = ((np.cumsum(counts) - counts / 2) / len(values))[codes]
        basis = np.column_stack([np.vander(2 * ranks - 1, _DEGREE + 1), np.isnan(values)])
    basis = (basis - shares @ basis) * np.sqrt(shares)[:, None]
    variances, axes = np.linalg.eigh(basis.T @ basis)
    return basis @ (axes[:, variances > 1e-9] / np.sqrt(variances[variances > 1e-9]))
