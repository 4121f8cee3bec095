"""Training the probabilities of a label: the same conditioner, whose shift is the log odds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow.conditional import ConditionalControl
from switchflow.kernels import network as kernels
from switchflow.kernels.network import Batch
from switchflow.sampler.chain import log_odds, log_shares
from switchflow.train.dataset import Dataset
from switchflow.train.hyperparameters import SHARING, Hyperparameters
from switchflow.train.log_odds import fit_log_odds
from switchflow.train.network import Network
from switchflow.train.optimizer import Group
from switchflow.train.run import Run
from switchflow.train.validation import Noise


class Classifier(Network):
    """A batch's residuals are the initial log odds, and its `places` are the labels' codes.

    A label has no noise, so its `Noise` has no coordinates, and the log probability as its log det.
    """

    kernel = staticmethod(kernels.classify)

    def _conditioner(self, rng: np.random.Generator) -> dict[str, Group]:
        return {name: _restrained(group) for name, group in super()._conditioner(rng).items()}

    def _pieces(self, count: int, rng: np.random.Generator) -> dict[str, Group]:
        # The kernels need some pieces. These stay at the identity, and are pruned at the end.
        groups = super()._pieces(SHARING, rng)
        still = {name: Group(group.initial, 0.0) for name, group in groups.items()}
        return still | {"shift": _restrained(groups["shift"])}

    def noise(self, batch: Batch) -> Noise:
        z, _, weights = super().noise(batch)
        own = log_shares(z[:, 0].T)[np.arange(len(weights)), batch.places]
        return Noise(z[:0], own[None], weights)


def _restrained(group: Group) -> Group:
    """A label tells less than a number does, and at a flow's settings is soon learnt by heart."""
    return replace(group, rate=group.rate / 2, decay=20 * group.decay, shrink=20 * group.shrink)


class LabelRun(Run):
    """A run on rows whose one target is a label."""

    def _initialise(self, rows: Dataset, drift: Floats | None, rng: np.random.Generator) -> int:
        rows, count = rows.partly_hidden(rng), len(rows.targets.columns[0].labels)
        widths = [column.width for column in rows.givens.columns]
        columns, codes = np.repeat(np.arange(len(widths)), widths), rows.x[:, 0].astype(np.int64)
        self._log_odds = fit_log_odds(codes, count, rows.contexts, columns, rows.weights)
        return 1

    def _network(self, sizes: Hyperparameters, rng: np.random.Generator) -> Network:
        return Classifier(self._log_odds.pieces.dim, self.training.givens.width, sizes, rng)

    def _batch(self, rows: Dataset, rng: np.random.Generator) -> Batch:
        contexts = rows.contexts
        first = log_odds(self._log_odds, contexts)[:, None]
        arrays = first, contexts, rows.weights, np.zeros((len(rows), 1))
        codes = rows.x[:, 0].astype(np.int64)
        return Batch._make([*(array.astype(np.float32, order="C") for array in arrays), codes])

    def _mean_log_det(self, rows: Dataset, rng: np.random.Generator) -> float:
        return 0.0

    def finish(
        self, noise: Noise, folds: Sequence[Run], rows: float
    ) -> tuple[ConditionalControl, Floats]:
        return self._log_odds.then(self.network.control()).pruned(), -noise.log_det[0]
