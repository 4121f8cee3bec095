"""The construction of Theorem 1.2: a path, a Barron measure of its field, and sampled neurons."""

from collections.abc import Callable
from functools import partial

import numpy as np

from switchflow.arrays import Integers
from switchflow.constructions.maurey import barron, bounds, motion, sampling
from switchflow.constructions.maurey.barron import RESOLUTIONS, Measure, Resolution
from switchflow.constructions.problem import Family, Problem
from switchflow.constructions.stages import split, staged_family, whole
from switchflow.flow.control import Control, concatenate
from switchflow.maps.path import TimeDependent

# Above each of these many neurons, over the squared number of stages, the next resolution is used.
_FINER_FROM = (2**14, 2**20)


class RelaxedControl:
    """Measures on neurons whose mean fields carry the identity to a problem's map.

    They are fitted once, and any number of controls can be drawn from them. A larger control gets
    a finer fit, unless it is within `largest` neurons: all of those share one.
    """

    def __init__(
        self,
        problem: Problem,
        path: TimeDependent | None = None,
        velocity: TimeDependent | None = None,
        largest: int = 0,
    ) -> None:
        points = RESOLUTIONS[-1].points
        self.stages = [whole(problem, points)] if path or velocity else split(problem, points)
        if path:
            self._motions = [motion.along_path(problem, self.stages[0], path)]
        elif velocity:
            self._motions = [motion.along_velocity(self.stages[0], velocity)]
        else:
            self._motions = [motion.straight(stage) for stage in self.stages]
        self._seed, self._dim, self._largest = problem.seed, problem.dim, largest
        self._fitted: dict[Resolution, list[list[Measure]]] = {}

    def measures(self, neurons: int) -> list[list[Measure]]:
        """For each stage, its measures in the order of time, fitted finely enough for `neurons`."""
        neurons = max(neurons, self._largest)
        fineness = RESOLUTIONS[
            np.searchsorted(_FINER_FROM, neurons / max(len(self.stages), 1) ** 2)
        ]
        if fineness not in self._fitted:
            rng = np.random.default_rng(self._seed)
            times = (np.arange(fineness.slices) + 0.5) / fineness.slices
            self._fitted[fineness] = [
                [] if stage.is_affine else [barron.fit(stage, at(t), fineness, rng) for t in times]
                for stage, at in zip(self.stages, self._motions, strict=True)
            ]
        return self._fitted[fineness]

    def draw(self, neurons: int, seed: int, low_discrepancy: bool = False) -> Control:
        """A control on the time interval [0, 1], of sampled neurons and the stages' affine maps."""
        measures, rng = self.measures(neurons), np.random.default_rng([seed, neurons])
        counts = self._counts(neurons)
        control = concatenate(
            sampling.sample(*parts, rng, low_discrepancy)
            for parts in zip(self.stages, measures, counts, strict=True)
        )
        return Control(control.w * len(control), control.a, control.b, 1 / max(len(control), 1))

    def family(self, low_discrepancy: bool = False) -> Family:
        """One draw for each budget."""
        draw = partial(self.draw, seed=self._seed, low_discrepancy=low_discrepancy)
        return staged_family("maurey", self._dim, self.stages, draw, rate=0.5)

    def barron_norm(self) -> float:
        """At least the integral over time of the fitted field's B_1 norm: Definition 3.3."""
        return self._over_time(bounds.barron_norm)

    def spectral_norm(self, s: float = 1.0) -> float:
        """At least the integral over time of the fitted field's S_s norm: Definition 3.2."""
        return self._over_time(partial(bounds.spectral_norm, s=s))

    def error_bounds(self, pieces: int) -> tuple[float, float]:
        """Equation (3.17) for a budget of `pieces`, and the same without Gronwall's factor.

        The first bounds the root mean square of the L^2 error of independent draws, against the
        fitted field's flow, as long as they stay in the ball that the proof assumes.
        """
        neurons = max(pieces - sum(stage.overhead for stage in self.stages), 0)
        parts = zip(self.stages, self.measures(neurons), self._counts(neurons), strict=True)
        # No stage reads an axis that another has moved, so their squared errors add up.
        full, noise = np.hypot.reduce([(0, 0), *(bounds.sampling_error(*part) for part in parts)])
        return float(full), float(noise)

    def _counts(self, neurons: int) -> Integers:
        shares = np.cumsum([0.0, *map(sampling.mass, self.measures(neurons))])
        return np.diff(np.round(shares / (shares[-1] or 1) * neurons)).astype(np.int64)

    def _over_time(self, norm: Callable[[Measure], float]) -> float:
        return float(sum(np.mean(list(map(norm, stage))) for stage in self.measures(0) if stage))
