"""Everything that a fit settles from its sample before the first step."""

from dataclasses import dataclass

import numpy as np

from switchflow.arrays import Mask
from switchflow.data.hashing import Hashes
from switchflow.data.sources import TableSource
from switchflow.data.statistics import Statistics
from switchflow.fitting import splits
from switchflow.fitting.clustered import drift_of_clusters
from switchflow.kernels.threads import in_threads
from switchflow.preprocess.choose import choose_encodings
from switchflow.train.dataset import Dataset
from switchflow.train.hyperparameters import Hyperparameters
from switchflow.train.network import Network
from switchflow.train.run import Run
from switchflow.train.trainer import Trainer
from switchflow.workers import ALONE, ProcessGroup

_LEAST_ENCODED_ROWS = 30_000
# Choosing the encodings expands the categories of all the rows that it is given.
_EXPANDED_CELLS = 2**24


@dataclass(frozen=True)
class Setup:
    """The encoded sample, the rows of it that validate, and the sizes of the fit.

    Attributes:
        validation: One mask for a hold-out, or one for each fold of cross-validation.
        keys: Each row's `splits.copy_keys`.
        varied: Whether those were made from whole rows.
    """

    rows: Dataset
    validation: list[Mask]
    keys: Hashes
    varied: bool
    sizes: Hyperparameters

    @classmethod
    def of(cls, source: TableSource, table: Statistics, effort: float, seed: int) -> "Setup":
        rng, sample = np.random.default_rng(seed), table.reservoir.sample()
        most = max(_EXPANDED_CELLS // sum(table.label_counts), _LEAST_ENCODED_ROWS)
        rows = Dataset.of(sample, *choose_encodings(table.reservoir.sample(most, True), source))
        varied = splits.has_varied_rows(rows, table.rows)
        keys = splits.copy_keys(rows, varied)
        # Replicates of a few values leave as little to validate by as a small table does.
        if table.is_whole and (distinct := len(np.unique(keys))) <= splits.MAX_CROSS_VALIDATED_ROWS:
            validation, effective = (
                splits.folds(keys, rng),
                min(table.effective_rows, 10 * distinct),
            )
        else:
            validation = [splits.hold_out(rows, keys, table.rows, rng)]
            effective = table.effective_rows * (1 - validation[0].sum() / table.rows)
        sizes = Hyperparameters.for_table(float(effective), rows.x.shape[1], effort)
        return cls(rows, validation, keys, varied, sizes)


def trainer_for(
    rows: Dataset,
    validation: list[Mask],
    sizes: Hyperparameters,
    seed: int,
    group: ProcessGroup = ALONE,
    network: Network | None = None,
) -> Trainer:
    """One mask holds rows out of the model. Several make folds, beside a model of all the rows.

    A `network` of the caller's own needs a hold-out.
    """
    drift = drift_of_clusters(rows, validation[0])

    def fold(index: int, samples: int | None = None) -> Run:
        held = validation[index]
        return Run(rows[~held], rows[held], sizes, seed + 1 + index, network, samples, drift)

    if len(validation) == 1:
        return Trainer(model := fold(0), [model], sizes, group)
    model = Run(rows, None, sizes, seed, drift=drift)
    folds = in_threads(lambda index: fold(index, model.samples), range(len(validation)))
    return Trainer(model, folds, sizes, group)
