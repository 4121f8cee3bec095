"""Scoring every held-out row, and keeping a random few of them, in bounded memory."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from switchflow.arrays import Floats
from switchflow.data.arguments import group_cells, read_groups
from switchflow.data.groups import GROUP, Grouping, find_groups, group_column
from switchflow.data.reservoir import Reservoir
from switchflow.data.rows import Rows
from switchflow.data.sources import read_weights, select_groups
from switchflow.progress import progress
from switchflow.sampler.calibration.design import Design
from switchflow.sampler.inputs import read_rows
from switchflow.sampler.protocol import SamplerLike
from switchflow.sampler.streams import MeanScore, Tally, model_pairs
from switchflow.tables.frames import collected, named_columns, to_table
from switchflow.tables.reading import TableFile
from switchflow.tables.table import CellError, Table, as_text, require_names

LEAST_ROWS = 10
MOST_RANKED = 20_000
"""Enough to measure a probability to a point. More would only find flaws that do not matter."""

_MOST_VALUES = 2**24
_BLOCK_ROWS = 2**16

Batch = tuple[Floats, Floats, Table]
"""Targets, contexts, and the weights and the `GROUP` of those rows where there are any."""

_WEIGHTS = "weights"


class HeldOut:
    """The score of all complete rows; and `x`, `y`, `log_prob` and `design` of a sample of them.

    Attributes:
        groups: The sample's groups in words, if it has any.
        impossible_share: The weight of the rows that the model rules out, over that of all.
    """

    def __init__(
        self,
        model: SamplerLike,
        x: Any,
        given: Any,
        weights: Any,
        groups: Any,
        rng: np.random.Generator,
    ) -> None:
        self.tally, self.score = Tally(), MeanScore()
        size = min(MOST_RANKED, _MOST_VALUES // (32 * len(model.target_names) + model.givens.width))
        kept, sums = Reservoir(size, int(rng.integers(2**63))), np.zeros(3)
        read = (
            self._from_file if isinstance(x, str | os.PathLike | TableFile) else self._from_memory
        )
        for xs, ys, more in read(model, x, given, weights, groups):
            counts: Any = more.pop(_WEIGHTS, np.ones(len(xs)))
            columns = {"x": xs, "y": ys, "log_prob": model.distribution.log_prob(xs, ys), **more}
            places = kept.offered + np.cumsum(counts > 0) - 1
            kept.add(rows := Rows(columns, counts, places)[counts > 0])
            scores: Any = rows.columns["log_prob"]
            self.score.add(scores)
            possible = np.isfinite(scores)
            sums += [np.where(possible, -scores, 0), possible, ~possible] @ rows.weights
        if kept.offered < LEAST_ROWS:
            raise ValueError(f"checking needs {LEAST_ROWS} complete rows, but has {kept.offered}")
        self.nll = float(sums[0] / sums[1]) if sums[1] else np.inf
        self.impossible_share = float(sums[2] / sums[1:].sum())

        sample = kept.sample()
        grouping = None if groups is False else _grouping(model, sample)
        if grouping and grouping.count < 2:
            raise ValueError("every row is in one group, and the tests need several")
        self.groups = grouping.describe() if grouping else None
        order = rng.permutation(len(sample))
        self.design = Design(sample.weights[order], grouping.groups[order] if grouping else None)
        shuffled: Any = sample[order].columns
        self.x, self.y, self.log_prob = shuffled["x"], shuffled["y"], shuffled["log_prob"]

    @property
    def nll_error(self) -> float:
        """The standard error of `nll`."""
        possible = np.isfinite(self.log_prob)
        if self.design.is_simple or not possible.any():
            return self.score.error
        return self.design.where(possible).error(self.log_prob[possible])

    def _from_file(
        self, model: SamplerLike, x: Any, given: Any, weights: Any, groups: Any
    ) -> Iterator[Batch]:
        if given is not None:
            raise ValueError("a table file holds the context too, so leave `given` out")
        if not (weights is None or isinstance(weights, str)):
            raise ValueError("with a table file, weights takes the name of a column")
        file = x if isinstance(x, TableFile) else TableFile(x)
        grouping, weighing = select_groups(file, groups), file.select([weights] if weights else [])
        file = file.with_text(set(grouping) - {*model.target_names, *model.given_names, *weighing})
        with progress("Scoring") as advance:
            for pairs in model_pairs(model, file, self.tally, others=grouping + weighing):
                block, more = pairs.block[pairs.complete], {}
                try:
                    if weighing:
                        more[_WEIGHTS] = read_weights(block.table[weighing[0]], weighing[0])
                    if grouping:
                        more[GROUP] = group_column({name: block.table[name] for name in grouping})
                except CellError as error:
                    raise block.located(error) from None
                yield pairs.x, pairs.y, dict(more)
                advance(len(pairs.block))
        self.tally.warn()

    def _from_memory(
        self, model: SamplerLike, x: Any, given: Any, weights: Any, groups: Any
    ) -> Iterator[Batch]:
        x, given, weights, groups = collected(x, given, weights, groups)
        xs, ys, complete = model.read_pairs(x, given)
        self.tally.rows, self.tally.dropped = len(complete), int((~complete).sum())
        if self.tally.dropped:
            self.tally.empty_cells = _empty_cells(model, x, x if given is None else given)
        named, more = (named_columns(given) or {}) | (named_columns(x) or {}), {}
        if weights is not None:
            more[_WEIGHTS] = _weights(weights, named, len(complete))[complete]
        if cells := group_cells(groups, named)[0]:
            more[GROUP] = read_groups(cells, len(complete))[complete]
        ys = np.broadcast_to(ys, (len(xs), ys.shape[1]))
        self.tally.count_broken(model, xs, ys)
        for start in range(0, len(xs), _BLOCK_ROWS):
            part = slice(start, start + _BLOCK_ROWS)
            yield xs[part], ys[part], {name: column[part] for name, column in more.items()}


def _weights(weights: Any, named: dict[str, Any], rows: int) -> Floats:
    if isinstance(weights, str):
        require_names([weights], list(named))
    name, cells = (weights, named[weights]) if isinstance(weights, str) else (_WEIGHTS, weights)
    values = read_weights(to_table({name: cells}, [name])[name], name)
    if len(values) != rows:
        raise ValueError(f"weights must have {rows} rows, like x, not {len(values)}")
    return values


def _grouping(model: SamplerLike, sample: Rows) -> Grouping | None:
    own: Any = sample.columns
    table: Table = {GROUP: own[GROUP]} if GROUP in own else {}
    columns = *model.targets.columns, *model.givens.columns
    for column, values in zip(columns, [*own["x"].T, *own["y"].T], strict=True):
        if not column.ignored:
            table[column.name] = as_text(values) if column.labels else values
    times = {column.name: column.time for column in model.givens.columns if column.time}
    return find_groups(replace(sample, columns=table), model.target_names, times)


def _empty_cells(model: SamplerLike, x: Any, given: Any) -> Counter[str]:
    counts = (~np.isfinite(read_rows(x, model.targets.columns, "x")[0])).sum(axis=0).tolist()
    if model.givens.used.any():
        gaps = model.givens.unusable(read_rows(given, model.givens.columns, "given")[0])
        counts += gaps.sum(axis=0).tolist()
    return +Counter(dict(zip(model.target_names + model.given_names, counts, strict=False)))
