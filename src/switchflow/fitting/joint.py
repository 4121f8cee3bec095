"""`fit_joint`: from a table to a `JointSampler`."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from switchflow.arrays import Floats, whole_number
from switchflow.data.groups import Grouping
from switchflow.data.hashing import Hashes, hash_rows
from switchflow.data.rows import Rows
from switchflow.data.shuffling import Shuffle
from switchflow.data.sources import TableSource
from switchflow.data.statistics import Statistics
from switchflow.fitting import interrupts, splits
from switchflow.fitting.fit import FOUND_GROUPS
from switchflow.fitting.setup import ROWS_PER_GROUP, grouping_of
from switchflow.preprocess.joint import choose_schema
from switchflow.sampler.inputs import table_matrix
from switchflow.sampler.joint.sampler import JointSampler
from switchflow.sampler.joint.schema import Schema
from switchflow.tables.frames import frame_library, whole_columns
from switchflow.tables.table import DataWarning
from switchflow.train.hyperparameters import check_effort
from switchflow.train.joint.network import JointSizes
from switchflow.train.joint.trainer import JointTrainer, Lot
from switchflow.train.loop import serial_blas
from switchflow.workers import ALONE

# With no more than this share of the rows held out, the model does not miss them.
_FEW_HELD_OUT = 0.05


def fit_joint(
    table: Any,
    *,
    columns: Sequence[str] | None = None,
    bounds: Any = None,
    weights: Any = None,
    groups: Any = None,
    encodings: Mapping[str, str] | None = None,
    effort: float = 1.0,
    seed: int = 0,
) -> JointSampler:
    """Fit all the columns of a table at once, so that any of them can be drawn given any others.

    Columns may hold numbers, labels or dates. Rows with gaps are used, whatever their pattern, on
    the assumption that being missing depends only on cells that are there.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(2, 1000))
        >>> joint = fit_joint({"a": x[0], "b": x[0] + 0.1 * x[1]}, effort=0.1)
        >>> round(float(joint.sample(1000, given={"b": 1.0}, seed=0)["a"].mean()), 1)
        1.0

    Args:
        table: A data frame, a dictionary of columns or an array. Or a table file, a folder of them
            or a `TableFile`, which need not fit in memory.
        columns: The names of those to fit. By default, all that no other argument names.
        bounds: As for `fit`, as are `weights`, `groups`, `encodings` and `effort`.
        seed: Fixes the fit.

    Raises:
        ValueError: A column is empty or names each row, a value is outside its bounds, a weight is
            negative, or the table is past a stated limit.
        KeyboardInterrupt: Ctrl-C. Once training has begun, its `model` is the best one so far.
    """
    check_effort(effort)
    seeds = np.random.default_rng(whole_number(seed, "seed")).integers(2**62, size=4).tolist()
    source = TableSource.open(table, None, columns, weights, bounds, encodings, groups)
    source = replace(source, keeps_gaps=True)
    with serial_blas():
        counts = Statistics.of(source, seeds[0], ALONE)
        record = counts.account(source.roles.names) | _kind_of(table)
        split = _Split.of(source, counts, np.random.default_rng(seeds[1]))
        if grouping := split.grouping:
            record["groups"] = grouping.describe()
            if not grouping.is_given:
                warnings.warn(FOUND_GROUPS.format(record["groups"]), DataWarning, 2)
        schema, held_out = split.schema, split.validation
        sizes = JointSizes.for_table(counts.effective_rows * split.worth, len(schema.order), effort)
        trainer = JointTrainer(schema, split.training, held_out, sizes, seeds[2])
        used = sizes.steps * sizes.batch
        with _lots(source, counts, split, used, seeds[3]) as lots, interrupts.held_back() as held:
            trainer.train(lots, lambda: bool(held.number))
            scores = trainer.chain.log_prob(held_out.values, schema.order)
            if len(held_out.values) > _FEW_HELD_OUT * counts.rows:
                whole = Lot._make(map(np.concatenate, zip(split.training, held_out, strict=True)))
                trainer.finish(whole, lambda: bool(held.number))
    record["steps"], possible = int(trainer.optimizer.steps), np.isfinite(scores)
    record["held_out_nll"] = -float(np.average(scores[possible], 0, held_out.weights[possible]))
    if held.number:
        interrupts.deliver(held.number, JointSampler(trainer.chain, record | {"interrupted": True}))
    return JointSampler(trainer.chain, record)


def _kind_of(table: Any) -> dict[str, Any]:
    """What draws need to come back as the same kind of table: an array, or a typed frame."""
    if isinstance(table, np.ndarray | list):
        return {"frames": None}
    return {"frames": frame_library(table) or "pandas", "types": whole_columns(table)}


@dataclass(frozen=True)
class _Split:
    """The sample under its schema, and the keys that keep rows on one side of the hold-out.

    Attributes:
        varied: Whether equal rows are copies, and not chance.
        worth: How many independent rows each row of the table counts as.
    """

    schema: Schema
    grouping: Grouping | None
    varied: bool
    training: Lot
    validation: Lot
    held_keys: Hashes
    worth: float

    @classmethod
    def of(cls, source: TableSource, counts: Statistics, rng: np.random.Generator) -> "_Split":
        sample = counts.reservoir.sample(with_rare=True)
        # Runs of neighbours are not sought: held out of a sorted table, they would leave holes.
        grouping = grouping_of(replace(source, times={}), sample[rng.permutation(len(sample))])
        schema = choose_schema(sample, source, grouping)
        values = _values(sample, schema)
        varied = splits.are_varied(values.T, counts.rows)
        keys = _keys(sample, values, grouping, varied)
        labels = values.T[[j for j in schema.order if schema.labels[j]]]
        held = splits.held_out(keys, labels, counts.rows, rng, bool(grouping))
        training, validation = (Lot(values[rows], sample.weights[rows]) for rows in (~held, held))
        worth = len(np.unique(keys)) / len(keys)
        if grouping:
            worth = np.clip(worth * ROWS_PER_GROUP, 1 / ROWS_PER_GROUP, 1)
        return cls(schema, grouping, varied, training, validation, np.unique(keys[held]), worth)


def _values(rows: Rows, schema: Schema) -> Floats:
    return schema.with_exempt(table_matrix(rows.columns, schema.encodings))


def _keys(rows: Rows, values: Floats, grouping: Grouping | None, varied: bool) -> Hashes:
    if grouping:
        return grouping.of(rows)
    return hash_rows(np.nan_to_num(values.T, nan=np.inf) if varied else [rows.places])


@contextmanager
def _lots(
    source: TableSource, counts: Statistics, split: _Split, used: int, seed: int
) -> Iterator[Callable[[int, int], Lot]]:
    """The sample if that is the table; or else, by a second pass, the rows that will be `used`."""
    if counts.is_whole:
        yield lambda *_: split.training
        return

    def blocks() -> Iterator[Floats]:
        for rows in (part.rows for part in source.parts(ALONE) if len(part.rows)):
            values = _values(rows, split.schema)
            held = np.isin(_keys(rows, values, split.grouping, split.varied), split.held_keys)
            yield np.column_stack([values, counts.normalised(rows.weights)])[~held]

    def lot(index: int, size: int) -> Lot:
        packed = shuffle.chunk(index, size)
        return Lot(packed[:, :-1], packed[:, -1])

    with Shuffle(len(split.schema.order) + 1, source.in_memory) as shuffle:
        shuffle.write(blocks(), min(used / counts.rows, 1), np.random.default_rng(seed))
        yield lot
