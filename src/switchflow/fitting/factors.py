"""A fit as a product of factors: one for each target that is a label, then one for the numbers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from typing import Any, cast

import numpy as np

from switchflow.fitting.extremes import with_matched_tails
from switchflow.fitting.phases import leader, train_in_phases
from switchflow.fitting.screening import ignoring, useless_columns, without
from switchflow.fitting.setup import Setup, trainer_for
from switchflow.flow.conditional import ConditionalControl
from switchflow.sampler.encodings.columns import Category
from switchflow.sampler.encodings.label import Label
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.sampler.labelled import LabelledSampler
from switchflow.sampler.sampler import Sampler
from switchflow.train.dataset import Dataset, Lots
from switchflow.workers import ProcessGroup


class Factor:
    """One flow: that of the label at `place` in the context, or with None that of the numbers.

    Attributes:
        givens: Its context: for a label, the columns before it.
        useless: Those of them that screening has left out.
    """

    def __init__(self, setup: Setup, place: int | None, seed: int, group: ProcessGroup) -> None:
        self.place, self.targets, self.givens = place, setup.rows.targets, setup.rows.givens
        if place is not None:
            self.targets = TargetColumns([Label.of(cast("Category", self.givens.columns[place]))])
            self.givens = ContextColumns(self.givens.columns[:place])
        rows = self._own(setup.rows)
        self.useless = group.from_rank_zero(lambda: useless_columns(rows, setup, seed))
        rows = without(self.useless, rows)
        self.rivals = trainer_for(
            rows, setup.validation, setup.sizes, seed, group, per_group=setup.per_group
        ).rivals()

    def _own(self, rows: Dataset) -> Dataset:
        if (j := self.place) is None:
            return rows
        sides = self.targets, self.givens
        return Dataset(
            rows.y[:, [j]], rows.y[:, :j], rows.weights, rows.places, *sides, rows.limits
        )

    def lots(self, stream: Lots) -> Lots:
        """Its part of the table's rows."""
        return lambda index, size: without(self.useless, self._own(stream(index, size)))

    def finish(self, rows: Dataset) -> tuple[ConditionalControl, float]:
        """The flow, with the tails of the table's `rows`, and its validation NLL."""
        flow, nll = leader(self.rivals).finish()
        flow = ignoring(self.useless, self.givens, flow)
        return with_matched_tails(flow, rows) if self.place is None else flow, nll


class Factors:
    """They share rows and splits, and are trained in turn.

    The `setup`'s rows have the numbers as their targets, and the labels as their last context.
    """

    def __init__(
        self, setup: Setup, targets: Sequence[str], seed: int, group: ProcessGroup
    ) -> None:
        self.rows, self.names, self.group = setup.rows, targets, group
        self.given = sum(name not in targets for name in self.rows.givens.names)
        places: list[int | None] = list(range(self.given, len(self.rows.givens.names)))
        places += [None] * bool(self.rows.targets.columns)
        # A trainer seeds its folds with the next few numbers.
        self.factors = [Factor(setup, j, seed + 100 * i, group) for i, j in enumerate(places)]
        self.trainers = [trainer for factor in self.factors for trainer in factor.rivals]

    def train(
        self, stream: Lots | None, stop: Callable[[], bool], after_steps: Callable[[], object]
    ) -> bool:
        """Run what is left, and tell whether that was all."""
        return all(
            train_in_phases(one.rivals, stream and one.lots(stream), stop, after_steps)
            for one in self.factors
        )

    def model(self, record: Mapping[str, Any]) -> Sampler:
        """The best so far. A factor whose training has not begun is its initialisation."""
        ends = self.group.from_rank_zero(lambda: [one.finish(self.rows) for one in self.factors])
        flows, scores = zip(*ends, strict=True)
        record = {**record, "steps": self.total_steps, "held_out_nll": sum(scores)}
        numbers, givens = self.rows.targets.columns, self.rows.givens.columns
        useless = np.all([one.useless[: self.given] for one in self.factors], axis=0)
        if useless.any():
            record["screened_out"] = [givens[j].name for j in np.flatnonzero(useless)]
        if self.given == len(givens):
            return Sampler(flows[0], numbers, givens, record=record)
        targets: Any = sorted(
            numbers + givens[self.given :], key=lambda c: self.names.index(c.name)
        )
        return LabelledSampler(flows, targets, givens[: self.given], record)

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
