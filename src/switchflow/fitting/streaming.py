"""Training rows from a second pass over a table that is larger than its sample."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats
from switchflow.data.shuffling import Shuffle
from switchflow.data.sources import TableSource
from switchflow.data.statistics import Statistics
from switchflow.fitting.setup import Setup
from switchflow.fitting.splits import copy_keys
from switchflow.train.dataset import Dataset, Lots
from switchflow.workers import ProcessGroup


@contextmanager
def streamed(
    source: TableSource, table: Statistics, setup: Setup, group: ProcessGroup, seed: int
) -> Iterator[Lots]:
    """Shuffle as many training rows as the steps will use, each worker those of its own share."""
    dim, used = setup.rows.x.shape[1], setup.sizes.steps * setup.sizes.batch
    splits = np.cumsum([dim, setup.rows.y.shape[1], setup.rows.limits.shape[1]])
    with Shuffle(int(splits[-1]) + 1, source.in_memory) as shuffle:
        rows, rng = (
            _training_rows(source, table, setup, group),
            np.random.default_rng([seed, group.rank]),
        )
        kept = group.all_gather(lambda: shuffle.write(rows, min(used / table.rows, 1), rng))

        def lot(index: int, size: int) -> Dataset:
            # Shares may differ in kind, as those of sorted files do, so each lot mixes them all.
            own = -(-size * kept[group.rank] // sum(kept))
            packed = np.concatenate(group.all_gather(lambda: shuffle.chunk(index, own)))
            order = np.random.default_rng([seed, index, 1]).permutation(len(packed))[:size]
            x, y, limits, weights = np.split(packed.take(order, axis=0), splits, axis=1)
            return replace(setup.rows, x=x, y=y, limits=limits, weights=weights[:, 0], places=order)

        yield lot


def _training_rows(
    source: TableSource, table: Statistics, setup: Setup, group: ProcessGroup
) -> Iterator[Floats]:
    held, count = np.unique(setup.keys[setup.validation[0]]), 0
    with group.progress("Shuffling", table.shares[group.rank]) as advance:
        for rows in (part.rows for part in source.parts(group) if len(part.rows)):
            encoded = Dataset.of(rows, setup.rows.targets, setup.rows.givens)
            keys = setup.grouping.of(rows) if setup.grouping else copy_keys(encoded, setup.varied)
            packed = np.column_stack(
                [encoded.x, encoded.y, encoded.limits, table.normalised(rows.weights)]
            )
            yield packed[held.take(held.searchsorted(keys), mode="clip") != keys]
            count += len(rows)
            advance(len(rows))
    if count != table.shares[group.rank]:
        raise ValueError("the table changed while it was being read")
