"""One model in training: its rows, initialisation, network and optimiser."""

import itertools
from collections.abc import Iterator, Sequence
from copy import copy

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow.conditional import ConditionalControl
from switchflow.kernels.network import Batch
from switchflow.train.curves import Curves
from switchflow.train.dataset import Dataset, Lots
from switchflow.train.hyperparameters import Hyperparameters
from switchflow.train.network import Network
from switchflow.train.optimizer import Optimizer
from switchflow.train.rare_labels import RareLabels, widened
from switchflow.train.switches import initialise
from switchflow.train.validation import Noise
from switchflow.workers import ProcessGroup

_INITIALISING_ROWS = 30_000
_SUBSAMPLE_ROWS = 2_048
_ENCODED_CELLS = 2**21
# The soft threshold, in steps, for each nat by which validation rows score worse than others.
_SHRINK_PER_NAT = 0.1
# From this many targets on it grows, up to twofold, as the weights that each row must fix do.
_FEW_TARGETS = 5
# Nats per row that setting the smallest weights to zero may cost. Zeros cost no time to evaluate.
_PRUNING_PRICE = 0.002
_OVERFIT_ERRORS = 1.5


class Run:
    """A network that learns from `training` rows, and is scored on `validation` rows if it has any.

    Attributes:
        best: The weights that early stopping has chosen so far.
        shrink: The soft threshold.
    """

    parent_price = 0.0

    def __init__(
        self,
        training: Dataset,
        validation: Dataset | None,
        sizes: Hyperparameters,
        seed: int,
        network: Network | None = None,
        samples: int | None = None,
        drift: Floats | None = None,
    ) -> None:
        self.training, self.seed, rng = training, seed, np.random.default_rng(seed)
        some = training[rng.permutation(len(training))[:_INITIALISING_ROWS]]
        needed = self._initialise(some, drift, rng)
        self.samples = samples or needed
        self.subsample = self._encode(some[np.arange(len(some))[:_SUBSAMPLE_ROWS]], rng)
        self.rare_labels = RareLabels(training)
        if validation is not None:
            validation = self.rare_labels.as_new(validation)
            self._validate_by(validation.partly_hidden(rng), rng)
        self._unhidden = validation
        self._adopt(network or self._network(sizes, rng))

    def with_curves(self, curves: Curves, sizes: Hyperparameters) -> "Run":
        """A rival on the same rows and initialisation, whose network also reads those curves."""
        rival, own, rng = copy(self), self.network, np.random.default_rng([self.seed, 1])
        rival._adopt(type(own)(own.dim, own.context_dim, sizes, rng, curves=curves))
        return rival

    def _adopt(self, network: Network) -> None:
        self.network, self.parameters = network, network.parameters
        self.optimizer, self.shrink = Optimizer(self.parameters), 0.0
        self.initial, self.best = self.parameters.values.copy(), self.parameters.values.copy()

    def _initialise(self, rows: Dataset, drift: Floats | None, rng: np.random.Generator) -> int:
        """Fit the initialisation, and return the samples of dequantisation noise that it needs."""
        self.start = initialise(rows, drift, rng, self.parent_price)
        return rows.samples_needed(self.start.spread)

    def _network(self, sizes: Hyperparameters, rng: np.random.Generator) -> Network:
        return Network(self.training.x.shape[1], self.training.givens.width, sizes, rng)

    def _batch(self, rows: Dataset, rng: np.random.Generator) -> Batch:
        return rows.batch(self.start, self.samples, rng)

    def _mean_log_det(self, rows: Dataset, rng: np.random.Generator) -> float:
        """That of the encodings and the initialisation, which a batch leaves out."""
        u, log_jacobian = rows.encoded(rng)
        log_det = log_jacobian + self.start.residuals(u, rows.contexts)[1]
        return float(np.average(log_det, weights=rows.weights))

    def _encode(self, rows: Dataset, rng: np.random.Generator) -> Batch:
        return self._batch(rows.partly_hidden(rng), rng)

    def _validate_by(self, rows: Dataset, rng: np.random.Generator) -> None:
        self._validation, self._log_det = self._batch(rows, rng), self._mean_log_det(rows, rng)

    def unhide(self) -> None:
        """From now on validate by the rows as the table has them."""
        if self._unhidden is not None and self._unhidden.givens.hidden:
            self._validate_by(self._unhidden, np.random.default_rng(self.seed))

    def rare_classes(self) -> Floats:
        """For each validation row, the classes of its rare labels."""
        return self._validation.contexts @ self.rare_labels.indicators

    def finish(
        self, noise: Noise, folds: Sequence["Run"], rows: float
    ) -> tuple[ConditionalControl, Floats]:
        """The map from noise to the encoded targets, and the NLL of each of the folds' rows.

        Its spread and tails are set by their pooled `noise`. Every run holds its final weights.
        """
        start, trained, plain = self.start.control, self._trained(), noise
        if self.rare_labels.indicators.size:
            noise, log_c = widened(noise, np.vstack([fold.rare_classes() for fold in folds]))
            trained = trained.then(self.rare_labels.control(log_c, len(noise.z)))
        tails, nll = noise.calibrated(rows)
        seen = Noise.pooled([fold.network.noise(fold.subsample) for fold in folds])
        if self not in folds:
            ratio = len(self.training) / len(folds[0].training)
            tails = tails.for_more_rows(ratio, plain.spread / seen.spread)
        elif tails.spread != 1 and len(folds) == 1 and not self.training.givens.hidden:
            # A few rows ask for another spread by chance. With no overfit, the others may vote too.
            gap, error = self._overfit(plain, seen)
            if gap < _OVERFIT_ERRORS * error:
                tails = Noise.pooled([noise, seen]).calibrated(rows)[0]
        if not start.context_dim:
            start = ConditionalControl.ignoring_context(start.pieces, trained.context_dim)
        return start.then(trained).then(tails.control(len(noise.z))).pruned().reversed, nll

    def _trained(self) -> ConditionalControl:
        """The network's control, held to what it does on the rows, with cells hidden or not."""
        rows, rng = self.training, np.random.default_rng(self.seed)
        # An embedding network makes its own context, and the rows have none.
        views = [rows] if rows.givens.width else []
        views += [rows.partly_hidden(rng)] if rows.givens.hidden else []
        return self.network.control(view[part].contexts for view in views for part in rows.parts())

    def batches(self, lots: Lots, size: int, first: int, group: ProcessGroup) -> Iterator[Batch]:
        """This worker's part of each batch of `size` rows, from step `first` on."""
        own = -(-size // group.size)
        steps = int(np.clip(_ENCODED_CELLS // (size * (self.training.givens.width + 1)), 1, 64))
        for index in itertools.count(first // steps):
            rows = lots(index, steps * own * group.size)
            rows = rows[np.arange(group.rank, len(rows), group.size)] if group.size > 1 else rows
            lot = self._encode(rows, np.random.default_rng([self.seed, index]))
            for step in range(max(first - index * steps, 0), steps):
                yield Batch(*(array[step * own : (step + 1) * own] for array in lot))

    def validate(self, weights: np.ndarray) -> Noise:
        """The validation rows' noise under those weights, with log dets in the data's units."""
        noise = self._noise(weights, self._validation)
        return noise._replace(log_det=noise.log_det + self._log_det)

    def noise(self, rows: Dataset) -> Noise:
        """The same for any rows under the latest weights, which no validation row has chosen."""
        rng = np.random.default_rng(self.seed)
        noise = self._noise(self.optimizer.average, self._batch(rows, rng))
        return noise._replace(log_det=noise.log_det + self._mean_log_det(rows, rng))

    def evaluate(self) -> Noise:
        """Validate the averaged weights, and shrink harder the more they overfit beyond chance."""
        noise = self.validate(average := self.optimizer.average)
        gap, error = self._overfit(noise, self._noise(average, self.subsample))
        if np.isfinite(gap - error):
            per_nat = _SHRINK_PER_NAT * np.clip(len(noise.z) / _FEW_TARGETS, 1, 2)
            self.shrink = float(per_nat * np.clip(gap - error, 0, 3))
        return noise

    def _overfit(self, validated: Noise, seen: Noise) -> tuple[float, float]:
        """How much worse validation rows score than training rows, and its standard error."""
        (new, new_error), (old, old_error) = validated.loss(), seen.loss()
        return new + self._log_det - old, float(np.hypot(new_error, old_error))

    def sparsest(self) -> np.ndarray:
        """The best weights with the smallest set to zero; the initial ones if those overflow."""
        if not np.isfinite(allowed := self._loss(self.best) + _PRUNING_PRICE):
            return self.initial
        for steps in (2.0, 1.0, 0.5, 0.25, 0.12, 0.06, 0.03):
            pruned = self.best * (abs(self.best) >= steps * self.optimizer.thresholded_rates)
            if self._loss(pruned) <= allowed:
                return pruned
        return self.best

    def _loss(self, weights: np.ndarray) -> float:
        return self._noise(weights, self.subsample).loss()[0]

    def _noise(self, weights: np.ndarray, rows: Batch) -> Noise:
        with self.parameters.replaced_by(weights):
            return self.network.noise(rows)
