"""Scoring every held-out row, and keeping a random few of them, in bounded memory."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from switchflow.arrays import Floats
from switchflow.data.reservoir import Reservoir
from switchflow.progress import progress
from switchflow.sampler.inputs import read_rows
from switchflow.sampler.sampler import Sampler
from switchflow.sampler.streams import MeanScore, Tally, model_pairs
from switchflow.tables.reading import TableFile

LEAST_ROWS = 10
MOST_RANKED = 20_000
"""Enough to measure a probability to a point. More would only find flaws that do not matter."""

_MOST_VALUES = 2**24
_BLOCK_ROWS = 2**16


class HeldOut:
    """The score of all complete rows; and `x`, `y` and `log_prob` of a uniform sample of them."""

    def __init__(self, model: Sampler, x: Any, given: Any, rng: np.random.Generator) -> None:
        dim = len(model.target_names)
        self.tally, self.score = Tally(), MeanScore()
        size = min(MOST_RANKED, _MOST_VALUES // (32 * dim + model.givens.width))
        kept = Reservoir(size, int(rng.integers(2**63)))
        for xs, ys in self._pairs(model, x, given):
            self.score.add(scores := model.distribution.log_prob(xs, ys))
            kept.add_alike({"x": xs, "y": ys, "log_prob": scores})
        if kept.offered < LEAST_ROWS:
            raise ValueError(f"checking needs {LEAST_ROWS} complete rows, but has {kept.offered}")
        rows: Any = kept.sample()[rng.permutation(min(size, kept.offered))].columns
        self.x, self.y, self.log_prob = rows.values()

    def _pairs(self, model: Sampler, x: Any, given: Any) -> Iterator[tuple[Floats, Floats]]:
        if not isinstance(x, str | os.PathLike | TableFile):
            return self._from_memory(model, x, given)
        if given is not None:
            raise ValueError("a table file holds the context too, so leave `given` out")
        return self._from_file(model, x if isinstance(x, TableFile) else TableFile(x))

    def _from_file(self, model: Sampler, file: TableFile) -> Iterator[tuple[Floats, Floats]]:
        with progress("Scoring") as advance:
            for pairs in model_pairs(model, file, self.tally):
                yield pairs.x, pairs.y
                advance(len(pairs.block))
        self.tally.warn()

    def _from_memory(self, model: Sampler, x: Any, given: Any) -> Iterator[tuple[Floats, Floats]]:
        xs, ys, complete = model.read_pairs(x, given)
        self.tally.rows, self.tally.dropped = len(complete), int((~complete).sum())
        if self.tally.dropped:
            self.tally.empty_cells = _empty_cells(model, x, x if given is None else given)
        ys = np.broadcast_to(ys, (len(xs), ys.shape[1]))
        for start in range(0, len(xs), _BLOCK_ROWS):
            yield xs[start : start + _BLOCK_ROWS], ys[start : start + _BLOCK_ROWS]


def _empty_cells(model: Sampler, x: Any, given: Any) -> Counter[str]:
    counts = (~np.isfinite(read_rows(x, model.targets.columns, "x")[0])).sum(axis=0).tolist()
    if model.givens.used.any():
        gaps = ~np.isfinite(read_rows(given, model.givens.columns, "given")[0]) & model.givens.used
        counts += gaps.sum(axis=0).tolist()
    return +Counter(dict(zip(model.target_names + model.given_names, counts, strict=False)))
