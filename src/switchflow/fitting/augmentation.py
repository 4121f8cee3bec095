"""Augmentation from a surrogate likelihood: a flow that is fitted the other way round, y given x.

A simulator or an instrument makes y from x, and that is often a simpler law than its inverse. New
contexts for the same targets then carry what the rows say about it, and leave no context that the
network could learn by heart.
"""

from collections.abc import Callable

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.data.hashing import hash_rows
from switchflow.fitting.setup import trainer_for
from switchflow.fitting.splits import hold_out
from switchflow.flow.conditional import ConditionalControl
from switchflow.preprocess.choose import choose_given
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.train.dataset import Dataset
from switchflow.train.hyperparameters import Hyperparameters
from switchflow.train.loop import Schedule

# A flow with more targets than this would take longer than the fit that it serves.
_MOST_COLUMNS = 48
_LEAST_ROWS = 250
_STEP_SHARE = 0.5
_NEW_PER_REAL = 2
_MOST_ROWS = 300_000
_SENTINEL_REPEATS = 5


def redrawn_columns(rows: Dataset) -> Mask:
    """The context columns to draw anew. Where values repeat, they may mean more than their size."""
    if rows.givens.width > _MOST_COLUMNS or len(rows) < _LEAST_ROWS:
        return np.zeros(rows.y.shape[1], dtype=bool)
    shares = (np.unique(column, return_counts=True)[1] / len(rows) for column in rows.y.T)
    levels = np.array([1 / (share @ share) for share in shares])
    levels[[column.width != 1 for column in rows.givens.columns]] = 0
    varied = levels >= min(len(rows) / 4, 1_000)
    # One column is too little for the network to know a row by.
    return varied & (varied.sum() > 1)


def augmented(
    rows: Dataset,
    redrawn: Mask,
    sizes: Hyperparameters,
    rng: np.random.Generator,
    stop: Callable[[], bool] = lambda: False,
) -> Dataset:
    """Copies of the rows, most of which have new values in the `redrawn` columns.

    `sizes` are those of the whole fit.
    """
    ordinary = np.flatnonzero(~_holds_a_sentinel(rows.y[:, redrawn]))
    if len(ordinary) < _LEAST_ROWS / 2:
        return rows
    some, as_they_are = rows[ordinary], [Target(f"y{j}", ()) for j in range(redrawn.sum())]
    y, givens = _causes(some, redrawn)
    reverse = Dataset(
        some.y[:, redrawn], y, some.weights, some.places, TargetColumns(as_they_are), givens
    )
    flow = _surrogate(reverse, sizes, rng, stop)
    wanted = min(sizes.steps * sizes.batch, _MOST_ROWS)
    real = max(wanted // (len(rows) * (1 + _NEW_PER_REAL)), 1)
    count = real * _NEW_PER_REAL
    noise = rng.standard_normal((len(some) * count, reverse.x.shape[1]))
    drawn = flow.move(noise, reverse.contexts, np.arange(len(some) + 1) * count)[0]
    # Every row keeps its share of the whole, so those with a sentinel are copied as they are.
    unchanged = np.full(len(rows), real + count)
    unchanged[ordinary] = real
    copies = rows[np.r_[ordinary.repeat(count), np.arange(len(rows)).repeat(unchanged)]]
    # The flow's heavy tails are there to forgive outliers, not to make new ones.
    copies.y[: len(drawn), redrawn] = drawn.clip(reverse.x.min(0) - 1, reverse.x.max(0) + 1)
    return copies


def _holds_a_sentinel(values: Floats) -> Mask:
    """The rows with a value that repeats far more than rounding explains, as "0 for none" does."""
    found = np.zeros(len(values), dtype=bool)
    for column in values.T:
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        found |= counts[places] > _SENTINEL_REPEATS * np.quantile(counts, 0.9)
    return found


def _causes(rows: Dataset, redrawn: Mask) -> tuple[Floats, ContextColumns]:
    """The surrogate's context: the targets, encoded as contexts are, and the columns kept."""
    own = [choose_given(f"x{j}", x, np.arange(len(rows))) for j, x in enumerate(rows.x.T)]
    kept = [column for column, new in zip(rows.givens.columns, redrawn, strict=True) if not new]
    y = np.hstack([ContextColumns(own).transform(rows.x), rows.y[:, ~redrawn]])
    return y, ContextColumns([*own, *kept])


def _surrogate(
    rows: Dataset, served: Hyperparameters, rng: np.random.Generator, stop: Callable[[], bool]
) -> ConditionalControl:
    """The map from noise to the rows' targets."""
    sizes = Hyperparameters.for_table(served.rows, rows.x.shape[1])
    held = hold_out(rows, hash_rows(rows.x.T), len(rows), rng)
    trainer = trainer_for(rows, [held], sizes, int(rng.integers(2**62)))
    schedule = Schedule(max(round(_STEP_SHARE * served.steps), 1), sizes.final_rate)
    trainer.train(schedule, sizes.batch, stop=stop, description=None)
    return trainer.finish()[0]
