"""Everything that a fit settles from its sample before the first step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from switchflow.arrays import Mask
from switchflow.data.groups import Grouping, find_groups
from switchflow.data.hashing import Hashes
from switchflow.data.rows import Rows
from switchflow.data.sources import TableSource
from switchflow.data.statistics import Statistics
from switchflow.fitting import splits
from switchflow.fitting.clustered import drift_of_clusters
from switchflow.kernels.threads import in_threads
from switchflow.preprocess.choose import choose_encodings
from switchflow.train.classifier import LabelRun, worth_of_a_row
from switchflow.train.dataset import Dataset
from switchflow.train.hyperparameters import Hyperparameters
from switchflow.train.network import Network
from switchflow.train.run import Run
from switchflow.train.trainer import Trainer
from switchflow.workers import ALONE, ProcessGroup

_LEAST_ENCODED_ROWS = 30_000
# Choosing the encodings expands the categories of all the rows that it is given.
_EXPANDED_CELLS = 2**24
# The model's size is set as if a group had this many rows at most, or one in this many of its own.
ROWS_PER_GROUP = 10


@dataclass(frozen=True)
class Setup:
    """The encoded sample, the rows of it that validate, and the sizes of the fit.

    Attributes:
        validation: One mask for a hold-out, or one for each fold of cross-validation.
        keys: Each row's group, or its `splits.copy_keys` where the rows are independent.
        varied: Whether those were made from whole rows.
    """

    rows: Dataset
    validation: list[Mask]
    keys: Hashes
    varied: bool
    sizes: Hyperparameters
    grouping: Grouping | None

    @classmethod
    def of(cls, source: TableSource, table: Statistics, effort: float, seed: int) -> "Setup":
        rng, sample = np.random.default_rng(seed), table.reservoir.sample()
        most = max(_EXPANDED_CELLS // sum(table.label_counts), _LEAST_ENCODED_ROWS)
        grouping = grouping_of(source, sample)
        encoded = table.reservoir.sample(most, with_rare=True)
        encodings = choose_encodings(encoded, source, grouping, table.context_gaps)
        rows = Dataset.of(sample, *encodings)
        varied = splits.are_varied((*rows.x.T, *rows.y.T), table.rows)
        keys = grouping.groups if grouping else splits.copy_keys(rows, varied)
        distinct = len(np.unique(keys))
        worth = max(ROWS_PER_GROUP * distinct, len(rows) / ROWS_PER_GROUP if grouping else 0)
        # Replicates of a few values leave as little to validate by as a small table does.
        if table.is_whole and distinct <= splits.MAX_CROSS_VALIDATED_ROWS:
            validation = splits.folds(keys, rng)
            effective = min(table.effective_rows, worth)
        else:
            validation = [splits.hold_out(rows, keys, table.rows, rng, bool(grouping))]
            effective = table.effective_rows * (1 - validation[0].sum() / table.rows)
            if grouping:
                effective *= min(worth / len(rows), 1)
        # With optional cells, each row poses many questions.
        effort *= 1 + len(source.optional) / max(len(source.roles.givens), 1)
        sizes = Hyperparameters.for_table(float(effective), rows.x.shape[1] or 1, effort)
        return cls(rows, validation, keys, varied, sizes, grouping)

    @property
    def per_group(self) -> float:
        """The rows that share a row's key. So a few large groups count among many single rows."""
        counts = np.unique(self.keys, return_counts=True)[1]
        return float(counts @ counts / counts.sum())


def grouping_of(source: TableSource, sample: Rows) -> Grouping | None:
    """The groups that are held out whole, if the rows have any."""
    grouping = (
        None if source.independent else find_groups(sample, source.roles.targets, source.times)
    )
    if grouping and grouping.count < 2:
        raise ValueError("every row is in one group, so none can be held out to validate by")
    if grouping and grouping.label:
        raise ValueError(
            f"the category {grouping.label!r} tells the groups apart, so the model could not be "
            f"asked about a new one: leave it out of the context, or leave the groups out"
        )
    return grouping


def trainer_for(
    rows: Dataset,
    validation: list[Mask],
    sizes: Hyperparameters,
    seed: int,
    group: ProcessGroup = ALONE,
    network: Network | None = None,
    per_group: float = 1.0,
) -> Trainer:
    """One mask holds rows out of the model. Several make folds, beside a model of all the rows.

    A `network` of the caller's own needs a hold-out. `per_group` rows share a key, on average.
    """
    kind: Callable[..., Run]
    if rows.targets.columns[0].labels:
        worth = group.from_rank_zero(lambda: worth_of_a_row(rows, validation, per_group))
        kind, drift = partial(LabelRun, worth=worth), None
    else:
        kind, drift = Run, drift_of_clusters(rows, validation[0])

    def fold(index: int, samples: int | None = None) -> Run:
        held = validation[index]
        return kind(rows[~held], rows[held], sizes, seed + 1 + index, network, samples, drift)

    if len(validation) == 1:
        return Trainer(model := fold(0), [model], sizes, group)
    model = kind(rows, None, sizes, seed, None, None, drift)
    folds = in_threads(lambda index: fold(index, model.samples), range(len(validation)))
    return Trainer(model, folds, sizes, group)
