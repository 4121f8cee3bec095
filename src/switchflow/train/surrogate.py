"""More training rows, from a flow that is fitted the other way round: y given x.

A simulator or an instrument makes y from x, and that is often a simpler law than its inverse. New
contexts for the same targets then carry what the rows say about it, and leave no context that the
network could learn by heart.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.flow.conditional import ConditionalControl
from switchflow.sampler.encodings.columns import Number, Target
from switchflow.sampler.encodings.sides import Givens, Targets
from switchflow.sampler.encodings.warps import Standard
from switchflow.train.batches import Matrices, held_out, held_out_share, shuffled_batches, start_on
from switchflow.train.columns.choose import choose_given
from switchflow.train.hashing import hash_rows
from switchflow.train.loop import train
from switchflow.train.network import Network
from switchflow.train.recipe import Recipe
from switchflow.train.trainer import Trainer

# A flow with more targets than this would take longer than the fit that it serves.
_MOST_COLUMNS = 48
_LEAST_ROWS = 250
_STEP_SHARE = 0.5
_IMAGINED_PER_REAL = 2
_MOST_ROWS = 300_000
_CODE_REPEATS = 5


def redrawn_columns(rows: Matrices) -> Mask:
    """The context columns to draw anew. Where values repeat, they may mean more than their size."""
    if rows.width > _MOST_COLUMNS or len(rows) < _LEAST_ROWS:
        return np.zeros(rows.y.shape[1], dtype=bool)
    shares = (np.unique(column, return_counts=True)[1] / len(rows) for column in rows.y.T)
    levels = np.array([1 / (share @ share) for share in shares])
    kinds = rows.expansion.columns if rows.expansion else ()
    levels[[j for j, kind in enumerate(kinds) if not isinstance(kind, Number)]] = 0
    varied = levels >= min(len(rows) / 4, 1_000)
    # One column is too little for the network to know a row by.
    return varied & (varied.sum() > 1)


def with_imagined(
    rows: Matrices,
    redrawn: Mask,
    recipe: Recipe,
    rng: np.random.Generator,
    description: str | None = None,
    stop: Callable[[], bool] = lambda: False,
) -> Matrices:
    """Copies of the rows, most of which have new values in the `redrawn` columns.

    `recipe` is that of the whole fit. Call it in `training_mode`.
    """
    ordinary = np.flatnonzero(~_holds_a_code(rows.y[:, redrawn]))
    if len(ordinary) < _LEAST_ROWS / 2:
        return rows
    some = rows[ordinary]
    reverse = Matrices(some.y[:, redrawn], _causes(some, redrawn), some.weights)
    flow = _fitted(reverse, recipe, rng, description, stop)
    wanted = min(recipe.steps * recipe.batch, _MOST_ROWS)
    real = max(wanted // (len(rows) * (1 + _IMAGINED_PER_REAL)), 1)
    count = real * _IMAGINED_PER_REAL
    noise = rng.standard_normal((len(some) * count, reverse.x.shape[1]))
    drawn = flow.move(noise, reverse.y, np.arange(len(some) + 1) * count)[0]
    # Every row keeps its share of the whole, so those with a code are copied as they are.
    unchanged = np.full(len(rows), real + count)
    unchanged[ordinary] = real
    copies = rows[np.r_[ordinary.repeat(count), np.arange(len(rows)).repeat(unchanged)]]
    # The flow's heavy tails are there to forgive outliers, not to make new ones.
    copies.y[: len(drawn), redrawn] = drawn.clip(reverse.x.min(0) - 1, reverse.x.max(0) + 1)
    return copies


def _holds_a_code(values: Floats) -> Mask:
    """The rows with a value that repeats far more than rounding explains, as "0 for none" does."""
    coded = np.zeros(len(values), dtype=bool)
    for column in values.T:
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        coded |= counts[places] > _CODE_REPEATS * np.quantile(counts, 0.9)
    return coded


def _causes(rows: Matrices, redrawn: Mask) -> Floats:
    """The reverse flow's context: the targets, encoded as contexts are, and the columns kept."""
    everything = np.arange(len(rows))
    givens = Givens([choose_given(f"x{j}", x, everything) for j, x in enumerate(rows.x.T)])
    kept = rows.y[:, ~redrawn]
    if rows.expansion:
        columns = zip(rows.expansion.columns, redrawn, strict=True)
        kept = Givens([column for column, new in columns if not new]).encode(kept)
    return np.hstack([givens.encode(rows.x), kept])


def _fitted(
    rows: Matrices,
    served: Recipe,
    rng: np.random.Generator,
    description: str | None,
    stop: Callable[[], bool],
) -> ConditionalControl:
    """The map from noise to the rows' targets, which are encoded already."""
    dim = rows.x.shape[1]
    targets = Targets([Target(f"y{j}", (Standard(0.0, 1.0),)) for j in range(dim)])
    judging = held_out(hash_rows(rows.x.T), held_out_share(len(rows)), rng)
    judges, training = rows[judging], rows[~judging]
    steps = max(round(_STEP_SHARE * served.steps), 1)
    recipe = replace(Recipe.for_table(served.rows, dim), steps=steps)
    start, seen = start_on(training, targets, rng)
    network = Network(dim, rows.width, recipe, rng)
    trainer = Trainer(network, recipe, judges.batch(targets, start, rng), seen)
    batches = shuffled_batches(training, targets, start, recipe.batch, rng)
    train(trainer, batches, description=description, stop=stop)
    return start.control.then(trainer.finish()[0]).pruned().reversed
