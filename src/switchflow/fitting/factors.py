"""A fit as a product of factors: one for each target that is a label, then one for the numbers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np

from switchflow.fitting.extremes import with_matched_tails
from switchflow.fitting.phases import train_in_phases
from switchflow.fitting.setup import Setup, trainer_for
from switchflow.flow.conditional import ConditionalControl
from switchflow.sampler.encodings.label import Label
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.sampler.labelled import LabelledSampler
from switchflow.sampler.sampler import Sampler
from switchflow.train.dataset import Dataset, Lots
from switchflow.workers import ProcessGroup


class Factors:
    """A trainer for each, on the same rows and splits. They are trained in turn.

    The `setup`'s rows have the numbers as their targets, and the labels as their last context.
    """

    def __init__(
        self, setup: Setup, targets: Sequence[str], seed: int, group: ProcessGroup
    ) -> None:
        self.rows, self.names, self.group = setup.rows, targets, group
        self.given = sum(name not in targets for name in self.rows.givens.names)
        places = range(self.given, len(self.rows.givens.names))
        self._views: list[Callable[[Dataset], Dataset]] = [self._label_view(j) for j in places]
        self._views += [lambda rows: rows] * bool(self.rows.targets.columns)
        # Over the rows, so that a few large groups count among many single rows.
        counts = np.unique(setup.keys, return_counts=True)[1]
        shared: Any = {"group": group, "per_group": counts @ counts / counts.sum()}
        # A trainer seeds its folds with the next few numbers.
        self.trainers = [
            trainer_for(view(self.rows), setup.validation, setup.sizes, seed + 100 * i, **shared)
            for i, view in enumerate(self._views)
        ]

    def _label_view(self, j: int) -> Callable[[Dataset], Dataset]:
        columns: Any = self.rows.givens.columns
        sides: Any = {
            "targets": TargetColumns([Label.of(columns[j])]),
            "givens": ContextColumns(columns[:j]),
        }
        return lambda rows: replace(rows, x=rows.y[:, [j]], y=rows.y[:, :j], **sides)

    def train(
        self, stream: Lots | None, stop: Callable[[], bool], after_steps: Callable[[], object]
    ) -> bool:
        """Run what is left, and tell whether that was all."""
        return all(
            train_in_phases(
                trainer, stream and partial(_lot, stream, view), stop, lambda _: after_steps()
            )
            for trainer, view in zip(self.trainers, self._views, strict=True)
        )

    def model(self, record: Mapping[str, Any]) -> Sampler:
        """The best so far. A factor whose training has not begun is its initialisation."""
        flows, scores = zip(*self.group.from_rank_zero(self._finish), strict=True)
        record = {**record, "steps": self.total_steps, "held_out_nll": sum(scores)}
        numbers, givens = self.rows.targets.columns, self.rows.givens.columns
        if self.given == len(givens):
            return Sampler(flows[0], numbers, givens, record=record)
        targets: Any = sorted(
            numbers + givens[self.given :], key=lambda c: self.names.index(c.name)
        )
        return LabelledSampler(flows, targets, givens[: self.given], record)

    def _finish(self) -> list[tuple[ConditionalControl, float]]:
        ends = [trainer.finish() for trainer in self.trainers]
        if self.rows.targets.columns:
            ends[-1] = with_matched_tails(ends[-1][0], self.rows), ends[-1][1]
        return ends

    @property
    def total_steps(self) -> int:
        return sum(trainer.total_steps for trainer in self.trainers)

    def figures(self) -> list[float]:
        """Before the first step, some numbers by which to tell that two fits set out alike."""
        parts = [(t.stopping.best, len(t.runs), *astuple(t.sizes)) for t in self.trainers]
        return [float(figure) for part in parts for figure in part]

    def state(self) -> dict[str, np.ndarray]:
        """Everything that training changes, for a checkpoint."""
        states = enumerate(trainer.state() for trainer in self.trainers)
        return {f"{i}_{name}": array for i, state in states for name, array in state.items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from the `state` of a fit that was made with the same arguments."""
        for i, trainer in enumerate(self.trainers):
            trainer.restore({name: state[f"{i}_{name}"] for name in trainer.state()})


def _lot(stream: Lots, view: Callable[[Dataset], Dataset], index: int, size: int) -> Dataset:
    return view(stream(index, size))
