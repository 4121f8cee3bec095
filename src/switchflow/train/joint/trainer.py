"""Stochastic EM in rounds: fill the gaps with the model's own draws, then train on whole rows.

Leaving the gaps out would teach the law of the cells that happen to be filled. That is not the
column's law wherever being missing depends on the other columns.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats
from switchflow.kernels.joint.gradient import Batch
from switchflow.progress import progress
from switchflow.sampler.encodings.joint import EXEMPT
from switchflow.sampler.joint.chain import Chain
from switchflow.sampler.joint.schema import Schema
from switchflow.sampler.noise import entropy
from switchflow.train.joint.copula import fit_copula
from switchflow.train.joint.masks import masked
from switchflow.train.joint.network import JointSizes, Trainable
from switchflow.train.loop import Schedule, optimise
from switchflow.train.optimizer import Optimizer

_ROUNDS = 12
_ROUND_CELLS = 2**23
# Gaps are left out for this share of the steps, until the model's draws are worth learning from.
_UNFILLED = 0.15
# Shares of the steps: that without a better score ends the fit, and that the last phase takes.
_PATIENCE, _FINISH = 0.4, 0.15
_VALIDATION_BATCHES = 16
_STRIDE = 20
# Later weights have had smaller steps. They are kept unless they are worse by this many nats, over
# the root of the number of validation rows, which is about the score's noise.
_TOLERANCE = 0.08
# A row's gaps are filled this many times in a round, lest the network learn one draw by heart.
_FILLINGS = 2
# A column is tempered by one of these shares, if it has that many validation cells to judge by.
_TEMPERINGS, _LEAST_CELLS = np.array([1, 0.9, 0.75, 0.5, 0.25, 0]), 10


class Lot(NamedTuple):
    """Rows of values, with NaN in a gap and `EXEMPT` where a cell does not apply."""

    values: Floats
    weights: Floats

    def picks(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """That many rows in proportion to their weights, as evenly as can be, in a random order."""
        order = rng.permutation(len(self.weights))
        totals = self.weights[order].cumsum()
        marks = (np.arange(count) + rng.random()) / count * totals[-1]
        return rng.permutation(order[totals[:-1].searchsorted(marks)])


class JointTrainer:
    """Trains `chain`, and keeps the weights that suit the `validation` rows best."""

    def __init__(
        self, schema: Schema, sample: Lot, validation: Lot, sizes: JointSizes, seed: int
    ) -> None:
        self.schema, self.sizes, self.rng = schema, sizes, np.random.default_rng(seed)
        cells, held = schema.encode(sample.values), schema.encode(validation.values)
        copula = fit_copula(schema, cells[0], sample.weights, held[0], self.rng)
        typical = cells[0, sample.picks(len(sample.weights), self.rng)]
        self.model = Trainable(schema, copula, typical, sizes, self.rng)
        self.chain = Chain(schema, self.model.network)
        self.optimizer = Optimizer(self.model.parameters)
        picks = validation.picks(_VALIDATION_BATCHES * sizes.batch, self.rng)
        self._validation, self._best_step = list(self._batches(held, picks, False)), 0
        self._judged = np.isfinite(held[0]).sum(axis=0) >= _LEAST_CELLS
        self._tolerance = _TOLERANCE / len(validation.weights) ** 0.5
        self._best, self._shares = self.optimizer.average.copy(), np.ones(len(schema.labels))

    def train(self, lots: Callable[[int, int], Lot], stop: Callable[[], bool]) -> None:
        """Train on `lots(round, rows wanted)`, until the end, the loss of hope, or `stop()`."""
        sizes, parameters, schedule = self.sizes, self.model.parameters, Schedule(self.sizes.steps)
        rounds = max(_ROUNDS, sizes.steps * sizes.batch * len(self.schema.labels) // _ROUND_CELLS)
        length = max(-(-sizes.steps // rounds), _STRIDE)
        least = np.inf
        with progress("Fitting", sizes.steps) as advance:
            for index, first in enumerate(range(0, sizes.steps, length)):
                if stop() or first - self._best_step > _PATIENCE * sizes.steps:
                    break
                steps = range(first, min(first + length, sizes.steps))
                fills = first > _UNFILLED * sizes.steps or steps.stop == sizes.steps
                lot = lots(index, len(steps) * sizes.batch)
                self._round(lot, fills, schedule, steps, stop, advance)
                with parameters.replaced_by(self.optimizer.average):
                    loss = float(self._losses().sum())
                if loss < least + self._tolerance:
                    self._best, self._best_step = self.optimizer.average.copy(), steps.stop
                    # Weights that never saw a filled row last only until the next round's.
                    least = min(loss, least) if fills or not self.schema.flagged else np.inf
        self._shares = self._tempering()
        parameters.values[:] = self._best
        self.model.temper(self._shares)

    def _tempering(self) -> Floats:
        """How much of what each column has learnt the validation rows bear out."""
        losses = []
        for share in _TEMPERINGS:
            self.model.parameters.values[:] = self._best
            self.model.temper(np.full_like(self._shares, share))
            losses.append(self._losses())
        return np.where(self._judged, _TEMPERINGS[np.argmin(losses, axis=0)], 1.0)

    def _losses(self) -> Floats:
        return np.mean([self.model.loss(batch) for batch in self._validation], axis=0)

    def finish(self, rows: Lot, stop: Callable[[], bool]) -> None:
        """Go on from the best weights with the validation rows too, too briefly to overfit."""
        count = 1 + round(_FINISH * (self._best_step + self.sizes.steps) / 2)
        self.model.parameters.values[:] = self._best
        self.optimizer.restart()
        # The last quarter of a schedule has small steps.
        steps = range(3 * count, 4 * count)
        self._round(rows, True, Schedule(4 * count), steps, stop, lambda _: None)
        self.model.parameters.values[:] = self.optimizer.average
        self.model.temper(self._shares)

    def _round(
        self,
        lot: Lot,
        fills: bool,
        schedule: Schedule,
        steps: range,
        stop: Callable[[], bool],
        advance: Callable[[int], object],
    ) -> None:
        picks = lot.picks(len(steps) * self.sizes.batch, self.rng)
        holed = fills & np.take(np.isnan(lot.values).any(axis=1), picks)
        picks = picks * _FILLINGS + holed * self.rng.integers(_FILLINGS, size=len(picks))
        used, picks = np.unique(picks, return_inverse=True)
        batches = self._batches(self._cells(lot.values[used // _FILLINGS], fills), picks, fills)
        for first in range(0, len(steps), _STRIDE):
            if not stop():
                some = steps[first : first + _STRIDE]
                optimise(
                    self.optimizer,
                    self.model.add_gradient,
                    batches,
                    schedule,
                    self.sizes.shrink,
                    some,
                )
                advance(len(some))

    def _cells(self, values: Floats, fills: bool) -> np.ndarray:
        """As `Schema.encode` has them; if it `fills`, with draws in the gaps, and with flags."""
        if not fills:
            return self.schema.encode(values)
        gaps = np.isnan(values)
        holed = np.flatnonzero(gaps.any(axis=1))
        with self.model.parameters.replaced_by(self.optimizer.average):
            values[holed] = self.chain.draw(values, holed, entropy(self.rng))
        cells = self.schema.encode(values)
        flags = np.where(values == EXEMPT, EXEMPT, gaps)[:, self.schema.flagged]
        cells[:, :, values.shape[1] :] = flags
        return cells

    def _batches(self, cells: np.ndarray, picks: np.ndarray, flags: bool) -> Iterator[Batch]:
        for rows in picks.reshape(-1, self.sizes.batch):
            yield masked(cells.take(rows, axis=1), self.schema, flags, self.rng)
