"""Scoring every held-out row, and keeping a random few of them, in bounded memory."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from switchflow.arrays import Floats
from switchflow.progress import progress
from switchflow.sampler.inputs import read_rows
from switchflow.sampler.sampler import Sampler
from switchflow.sampler.streams import MeanScore, Tally, model_pairs
from switchflow.tables.reading import TableFile

MOST_RANKED = 20_000
"""Enough to measure a probability to a point. More would only find flaws that do not matter."""

_MOST_VALUES = 2**24
_BLOCK_ROWS = 2**16


class HeldOut:
    """The score of all complete rows; and `x`, `y` and `log_prob` of a uniform sample of them."""

    def __init__(self, model: Sampler, x: Any, given: Any, rng: np.random.Generator) -> None:
        dim = len(model.target_names)
        self.tally, self.score = Tally(), MeanScore()
        self._size = min(MOST_RANKED, _MOST_VALUES // (32 * dim + model.givens.width))
        # A row is its key, its score, its targets and its context. The smallest keys stay.
        self._kept, self._bar = [np.empty((0, 2 + dim + len(model.given_names)))], 1.0
        for xs, ys in self._pairs(model, x, given):
            scores, keys = model.distribution.log_prob(xs, ys), rng.random(len(xs))
            self.score.add(scores)
            new = keys < self._bar
            self._kept.append(np.column_stack([keys[new], scores[new], xs[new], ys[new]]))
            if sum(map(len, self._kept)) > 2 * self._size:
                self._trim()
        rows = self._trim()
        self.log_prob, self.x, self.y = rows[:, 1], rows[:, 2 : 2 + dim], rows[:, 2 + dim :]

    def _trim(self) -> Floats:
        rows = np.concatenate(self._kept)
        rows = rows[np.argsort(rows[:, 0])[: self._size]]
        self._kept, self._bar = [rows], rows[-1, 0] if len(rows) == self._size else 1.0
        return rows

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
