"""Augmentation from a surrogate likelihood: a flow that is fitted the other way round, y given x.

A simulator or an instrument makes y from x, and that is often a simpler law than its inverse. New
contexts for the same targets then carry what the rows say about it, and leave no context that the
network could learn by heart.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.data.hashing import hash_rows
from switchflow.fitting.clustered import drift_of_clusters
from switchflow.fitting.splits import hold_out
from switchflow.preprocess.choose import choose_given
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.encodings.incomplete import Incomplete
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.train.dataset import Dataset
from switchflow.train.hyperparameters import SHARING, Hyperparameters
from switchflow.train.loop import Schedule
from switchflow.train.trainer import Trainer
from switchflow.train.whitening import WhiteningRun

# A flow with more targets than this would take longer than the fit that it serves.
_MOST_COLUMNS = 48
_LEAST_ROWS = 250
_STEP_SHARE = 0.65
_NEW_PER_REAL = 5
_MOST_ROWS = 300_000
_SENTINEL_REPEATS = 5
_NEARLY_ALL = 0.9


def redrawn_columns(rows: Dataset) -> Mask:
    """The context columns to draw anew. Where values repeat, they may mean more than their size."""
    is_label = any(column.labels for column in rows.targets.columns)
    widths, known = np.array([c.plain.width for c in rows.givens.columns]), ~np.isnan(rows.y)
    if widths.sum() > _MOST_COLUMNS or len(rows) < _LEAST_ROWS or is_label:
        return np.zeros(rows.y.shape[1], dtype=bool)
    counts = (np.unique(column[~np.isnan(column)], return_counts=True)[1] for column in rows.y.T)
    levels = np.array([n.sum() ** 2 / max(n @ n, 1) for n in counts])
    levels[widths != 1] = 0
    levels[[name in rows.targets.limiting for name in rows.givens.names]] = 0
    varied = levels >= np.minimum(known.sum(axis=0) / 4, 1_000).clip(1)
    # A row with a gap is not redrawn, so a sparse column would hold back the others.
    varied &= known.sum(axis=0) >= _NEARLY_ALL * known[:, varied].any(axis=1).sum()
    # One column is too little for the network to know a row by.
    ordinary = ~_holds_a_sentinel(rows.y[:, varied])
    return varied & (varied.sum() > 1) & (ordinary.sum() >= _LEAST_ROWS / 2)


class Surrogate:
    """A flow of the `redrawn` columns given the targets and the other columns.

    Its network is a `WhiteningNetwork`. `served` are the sizes of the fit that it is for.
    """

    def __init__(
        self,
        rows: Dataset,
        redrawn: Mask,
        served: Hyperparameters,
        rng: np.random.Generator,
        stop: Callable[[], bool] = lambda: False,
    ) -> None:
        rows, self.redrawn = rows[~_holds_a_sentinel(rows.y[:, redrawn])], redrawn
        own = [
            choose_given(f"x{j}", x, np.arange(len(rows))) for j, x in enumerate(_causes(rows).T)
        ]
        kept = [column for column, new in zip(rows.givens.columns, redrawn, strict=True) if not new]
        kept = [replace(c, hiding=0.0) if isinstance(c, Incomplete) else c for c in kept]
        self._own, self._givens = ContextColumns(own), ContextColumns([*own, *kept])
        reverse = self._reversed(rows)
        sizes = _sizes(served, reverse.x.shape[1])
        held = hold_out(reverse, hash_rows(reverse.x.T), len(reverse), rng)
        seed, drift = int(rng.integers(2**62)), drift_of_clusters(reverse, held)
        run = self._run = WhiteningRun(reverse[~held], reverse[held], sizes, seed, drift=drift)
        schedule = Schedule(sizes.steps, sizes.final_rate)
        Trainer(run, [run], sizes).train(schedule, sizes.batch, stop=stop, description=None)
        self._tails = run.validate(run.best).calibrated(sizes.rows)[0]

    def draw(self, rows: Dataset, count: int, rng: np.random.Generator) -> Floats:
        """New values for the rows' redrawn columns, `count` for each row in turn."""
        reverse = self._reversed(rows)
        noise = rng.standard_normal((len(rows), count, reverse.x.shape[1]))
        drawn = self._run.draws(noise, reverse.contexts, self._tails)
        # The flow's heavy tails are there to forgive outliers, not to make new ones.
        return drawn.clip(reverse.x.min(0) - 1, reverse.x.max(0) + 1)

    def _reversed(self, rows: Dataset) -> Dataset:
        x = rows.y[:, self.redrawn]
        y = np.hstack([self._own.transform(_causes(rows)), rows.y[:, ~self.redrawn]])
        as_they_are = TargetColumns([Target(f"y{j}", ()) for j in range(x.shape[1])])
        return Dataset(x, y, rows.weights, rows.places, as_they_are, self._givens, x[:, :0])


def _causes(rows: Dataset) -> Floats:
    """The targets, under their encodings unless those read the context that is to be redrawn."""
    return rows.x if rows.targets.reads_context else rows.targets.encode(rows.x)[0]


def _sizes(served: Hyperparameters, columns: int) -> Hyperparameters:
    """The conditioner has most of the work, and the pieces only give the noise its shape."""
    return replace(
        served,
        pieces=SHARING * max(columns, 64 // columns, 8),
        width=int(np.clip(16 * -(-columns // 5), served.width, 96)),
        depth=served.depth + 1,
        steps=max(round(_STEP_SHARE * served.steps), 1),
    )


def augmented(
    rows: Dataset,
    surrogates: Sequence[Surrogate],
    sizes: Hyperparameters,
    rng: np.random.Generator,
    length: int = 1,
) -> Dataset:
    """Copies of the rows, most of which have new contexts, from the surrogates in equal shares.

    A phase of `length` times the usual steps sees each real row only as often as the usual one.
    """
    redrawn, wanted = surrogates[0].redrawn, min(sizes.steps * sizes.batch, _MOST_ROWS)
    each = max(wanted // (len(rows) * (1 + _NEW_PER_REAL)), 1)
    order = rng.permutation(np.arange(len(rows)).repeat(each))
    stays = _holds_a_sentinel(rows.y[:, redrawn])[order]
    parts = zip(surrogates, np.array_split(order[~stays], len(surrogates)), strict=True)
    drawn = np.vstack([one.draw(rows[part], _NEW_PER_REAL, rng) for one, part in parts])
    # Every row keeps its share of the whole, so those with a sentinel are copied as they are.
    copies = rows[np.r_[np.r_[order[~stays], order[stays]].repeat(_NEW_PER_REAL), order[::length]]]
    copies.y[: len(drawn), redrawn] = drawn
    return copies


def _holds_a_sentinel(values: Floats) -> Mask:
    """The rows with a gap, or a value that repeats beyond rounding, as "0 for none" does."""
    found = np.asarray(np.isnan(values).any(axis=1))
    for column in values.T:
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        found |= counts[places] > _SENTINEL_REPEATS * np.quantile(counts, 0.9)
    return found
