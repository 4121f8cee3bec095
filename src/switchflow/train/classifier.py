"""Training the probabilities of a label: the same conditioner, whose shift is the log odds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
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

_FEW_PER_GROUP = 1.1
_TRIAL_ROWS = 30_000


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


def worth_of_a_row(rows: Dataset, validation: Sequence[Mask], per_group: float) -> float:
    """How much a row tells the regression: 1, or down to its share of a group or of its copies.

    Otherwise a subject's traits would be taken as evidence once for each visit.
    """
    if per_group < _FEW_PER_GROUP:
        return 1.0

    def loss(worth: float) -> float:
        total, rng = 0.0, np.random.default_rng(0)
        for held in validation:
            some, new = rows[rng.permutation(np.flatnonzero(~held))[:_TRIAL_ROWS]], rows[held]
            scores = log_shares(log_odds(_regression(some, worth, rng), new.contexts))
            total -= float(new.weights @ scores[np.arange(len(new)), _codes(new)])
        return total

    # The least worth is the safe one, and a greater one must do better than the last.
    worths = np.geomspace(1 / per_group, 1, 2 + (per_group > 3) + (per_group > 30)).tolist()
    best, least = worths[0], loss(worths[0])
    for worth in worths[1:]:
        if (score := loss(worth)) > least:
            break
        best, least = worth, score
    return best


def _regression(rows: Dataset, worth: float, rng: np.random.Generator) -> ConditionalControl:
    widths = [column.width for column in rows.givens.columns]
    columns, count = np.repeat(np.arange(len(widths)), widths), len(rows.targets.columns[0].labels)
    # Weights count for as many rows as would tell as much.
    weights = worth * rows.weights * rows.weights.sum() / (rows.weights @ rows.weights)
    return fit_log_odds(_codes(rows), count, rows.partly_hidden(rng).contexts, columns, weights)


def _codes(rows: Dataset) -> Integers:
    return rows.x[:, 0].astype(np.int64)


class LabelRun(Run):
    """A run on rows whose one target is a label, and which each have that `worth`."""

    def __init__(
        self,
        training: Dataset,
        validation: Dataset | None,
        sizes: Hyperparameters,
        *others: Any,
        worth: float = 1.0,
    ) -> None:
        # One row's weight is spread over all the labels (Platt 1999). Where the rows are separable,
        # the log odds would otherwise grow without end.
        self._worth, self._spare = worth, 1 / (sizes.rows * len(training.targets.columns[0].labels))
        super().__init__(training, validation, sizes, *others)

    def _initialise(self, rows: Dataset, drift: Floats | None, rng: np.random.Generator) -> int:
        self._log_odds = _regression(rows, self._worth, rng)
        return 1

    def _network(self, sizes: Hyperparameters, rng: np.random.Generator) -> Network:
        return Classifier(self._log_odds.pieces.dim, self.training.givens.width, sizes, rng)

    def _batch(self, rows: Dataset, rng: np.random.Generator) -> Batch:
        contexts = rows.contexts
        first = log_odds(self._log_odds, contexts)[:, None]
        arrays = first, contexts, rows.weights, np.full((len(rows), 1), self._spare)
        return Batch._make(
            [*(array.astype(np.float32, order="C") for array in arrays), _codes(rows)]
        )

    def _mean_log_det(self, rows: Dataset, rng: np.random.Generator) -> float:
        return 0.0

    def finish(
        self, noise: Noise, folds: Sequence[Run], rows: float
    ) -> tuple[ConditionalControl, Floats]:
        return self._log_odds.then(self._trained()).pruned(), -noise.log_det[0]
