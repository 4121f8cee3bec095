"""Runs in step with each other, stopped early by their pooled validation rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple

import numpy as np

from switchflow.flow.conditional import ConditionalControl
from switchflow.kernels.network import Batch
from switchflow.kernels.threads import in_threads
from switchflow.train.curves import Curves
from switchflow.train.dataset import Lots
from switchflow.train.hyperparameters import Hyperparameters
from switchflow.train.loop import Schedule, optimise
from switchflow.train.run import Run
from switchflow.train.validation import EarlyStopping, Noise
from switchflow.workers import ALONE, ProcessGroup

_EVALUATIONS = 12
# The steps between two looks at the clock, the signals and the other workers.
_STRIDE = 20, 64
# This share of the pieces' weights is pruned, little by little, in the first half of a phase.
_SPARSITY = 0.45
# The nats by which two good fits differ on one value of a row.
_DISAGREEMENT = 0.3


class Trainer:
    """Trains `model`, and stops by the validation rows of the `folds`.

    With rows held out, the model is the only fold. Under cross-validation it has all the rows, and
    follows what the folds find.

    Attributes:
        phase: The caller's number for the phase that is running.
        step: The steps taken in that phase.
        luck: About the standard error of the gap between two models' validation scores.
    """

    def __init__(
        self, model: Run, folds: Sequence[Run], sizes: Hyperparameters, group: ProcessGroup = ALONE
    ) -> None:
        self.model, self.folds, self.sizes, self.group = model, folds, sizes, group
        self.runs = list(dict.fromkeys([model, *folds]))
        self.phase = self.step = self._earlier_steps = 0
        initial = Noise.pooled([fold.validate(fold.initial) for fold in folds])
        self.luck = _DISAGREEMENT * np.sqrt(len(initial.z) / len(initial.weights))
        self._initial_nll = initial.calibrated(sizes.rows)[1]
        self.stopping = EarlyStopping(initial.mean(self._initial_nll)[0])
        self.stopping.begin_phase()

    def rivals(self) -> list["Trainer"]:
        """Before training: this one, and one with `Curves` if the context has a use for them."""
        if not (curves := Curves.of(self.model.subsample.contexts)):
            return [self]
        runs = {run: run.with_curves(curves, self.sizes) for run in self.runs}
        folds = [runs[fold] for fold in self.folds]
        return [self, Trainer(runs[self.model], folds, self.sizes, self.group)]

    @property
    def total_steps(self) -> int:
        return self._earlier_steps + self.step

    def begin(self, phase: int, hurdle: float = 0.0) -> None:
        """Go back to the best weights, and start a phase from there with large steps again.

        They stay the best until the phase beats them by `hurdle` nats.
        """
        self.phase, self.step, self._earlier_steps = phase, 0, self.total_steps
        self.stopping.begin_phase(hurdle)
        for run in self.runs:
            run.parameters.values[:], run.shrink = run.best, 0.0
            run.optimizer.restart()

    def train(
        self,
        schedule: Schedule,
        batch: int,
        lots: Sequence[Lots] | None = None,
        patience: float = 0.5,
        stop: Callable[[], bool] = lambda: False,
        after_steps: Callable[[], object] = lambda: None,
        description: str | None = "Fitting",
    ) -> bool:
        """Run the rest of a phase, and tell whether it ended by itself.

        Args:
            lots: The rows of each of `runs`; by default, its training rows.
            patience: The share of the steps without a better score that ends the phase.
            stop: Ends the phase for every worker, within a few steps.
            after_steps: Called every few steps, when `state` is fit to save.
        """
        lots = lots or [run.training.shuffled(run.seed + self.phase) for run in self.runs]
        feeds = [
            (run, run.batches(rows, batch, self.step, self.group))
            for run, rows in zip(self.runs, lots, strict=True)
        ]
        interval = max(schedule.steps // _EVALUATIONS, _STRIDE[0])
        stride = interval // (strides := -(-interval // _STRIDE[1]))

        def advance(feed: tuple[Run, Iterator[Batch]]) -> None:
            run, steps = feed[0], range(self.step, min(self.step + stride, schedule.steps))
            optimise(run.optimizer, run.network.add_gradient, feed[1], schedule, run.shrink, steps)

        with self.group.progress(description, schedule.steps) as show:
            show(self.step)
            while self.step < schedule.steps and not self._has_stalled(patience * schedule.steps):
                if self.group.any(stop()):
                    return False
                in_threads(advance, feeds)
                self.group.average(
                    [v for r in self.runs for v in (r.parameters.values, r.optimizer.average)]
                )
                self.step = min(self.step + stride, schedule.steps)
                if self.step == schedule.steps or self.step % (stride * strides) == 0:
                    self._evaluate(self.step / schedule.steps)
                show(stride)
                after_steps()
        return True

    def _has_stalled(self, patience: float) -> bool:
        return self.step - self.stopping.last_gain > patience + _STRIDE[0]

    def _evaluate(self, progress: float) -> None:
        def decide() -> dict[str, np.ndarray]:
            noise = Noise.pooled(in_threads(Run.evaluate, self.folds))
            self.model.shrink = float(np.mean([fold.shrink for fold in self.folds]))
            is_best = np.isfinite(noise.z.sum() + noise.log_det.sum()) and self.stopping.update(
                self.step, noise, noise.calibrated(self.sizes.rows)[1], self._initial_nll
            )
            for run in self.runs:
                run.best[:] = run.optimizer.average if is_best else run.best
                if 0.15 < progress < 0.55:
                    run.optimizer.prune(_SPARSITY * min(2 * progress, 1))
            return self.state()

        # Processors of two kinds round differently, so one worker decides for all.
        self.restore(self.group.from_rank_zero(decide))

    def finish(self) -> tuple[ConditionalControl, float]:
        """The model's map from noise to the encoded targets, and the validation NLL."""
        for run in self.runs:
            run.unhide()
            if self.stopping.trained:
                run.parameters.values[:] = run.sparsest() if run is self.model else run.best
            else:
                run.parameters.values[:] = run.initial
        noise = Noise.pooled([fold.validate(fold.parameters.values) for fold in self.folds])
        flow, nll = self.model.finish(noise, self.folds, self.sizes.rows)
        return flow, noise.mean(nll)[0]

    def state(self) -> dict[str, np.ndarray]:
        """Everything that training changes, for a checkpoint."""
        counts = [self.phase, self.step, self._earlier_steps, *astuple(self.stopping)]
        scalars = {"counts": counts, "shrinks": [run.shrink for run in self.runs]}
        return self._arrays() | {name: np.array(v, np.float64) for name, v in scalars.items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from the `state` of a trainer that was made with the same arguments."""
        self.phase, self.step, self._earlier_steps = map(int, state["counts"][:3])
        self.stopping = EarlyStopping(*state["counts"][3:].tolist())
        for run, shrink in zip(self.runs, state["shrinks"].tolist(), strict=True):
            run.shrink = shrink
        for name, array in self._arrays().items():
            array[...] = state[name]

    def _arrays(self) -> dict[str, np.ndarray]:
        states = [run.optimizer.state() | {"best": run.best} for run in self.runs]
        return {f"{name}{i}": v for i, own in enumerate(states) for name, v in own.items()}
