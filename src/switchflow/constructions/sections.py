"""A map of the form (1.6) as a problem whose error is the TV error of its worst context."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from switchflow.arrays import Floats
from switchflow.constructions.problem import Built, Problem
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.maps.density import as_density
from switchflow.maps.domain import Domain, Function
from switchflow.maps.error import Distances, Errors, Yardstick
from switchflow.maps.target import TargetMap

NORMAL_RADIUS = 5.0
"""Normal noise is followed this far, which leaves out 6e-7 of it on each axis."""

_RANDOM_CONTEXTS, _MOST_CORNERS, _POINTS = 32, 64, 2048


@dataclass(frozen=True)
class ByContext(Errors):
    """The errors at the worst of some contexts, and those at `each` of them."""

    contexts: Floats
    each: list[Distances]

    @property
    def bound(self) -> float:
        return self.tv + 2 * self.tv_stderr


class ConditionalProblem(Problem):
    """A map that keeps `given` contexts in the unit cube, and moves normal or uniform noise."""

    def __init__(self, phi: Function, given: int, targets: int, normal: bool, seed: int) -> None:
        side = (-NORMAL_RADIUS, NORMAL_RADIUS) if normal else (0.0, 1.0)
        self.given, self._noise = given, Domain([side] * targets)
        noise = [stats.norm() if normal else stats.uniform()] * targets
        self._base = as_density(noise if normal else None, None, self._noise)
        # A fit errs most at the faces of the contexts, so they get more than their share of it.
        contexts = [stats.beta(0.7, 0.7)] * given
        super().__init__(phi, [(0.0, 1.0)] * given + [side] * targets, contexts + noise, seed=seed)

    def measure(self, control: Control) -> Distances:
        flow = conditional(control, self.given)
        errors = [yardstick.tv(flow.at(y)) for y, yardstick in self._sections]
        tv, stderr = max(errors, key=lambda error: error[0] + 2 * error[1])
        return Distances(0.0, tv, 0.0, stderr, self.p)

    def confirm(self, control: Control, method: str) -> Built:
        flow, sections = conditional(control, self.given), self._new_sections()
        each = [yardstick.measure(flow.at(y)) for y, yardstick in sections]
        worst = int(np.argmax([errors.tv + 2 * errors.tv_stderr for errors in each]))
        y, yardstick = sections[worst]
        errors = asdict(yardstick.report(flow.at(y)))
        each[worst] = Distances(**{name: errors[name] for name in asdict(each[worst])})
        contexts = np.array([y for y, _ in sections])
        return Built(control, method, ByContext(**errors, contexts=contexts, each=each))

    @cached_property
    def _sections(self) -> list[tuple[Floats, Yardstick]]:
        return self._new_sections()

    def _new_sections(self) -> list[tuple[Floats, Yardstick]]:
        """A yardstick at the corners and faces of the contexts, and at random ones."""
        rng, contexts = self.new_generator(), np.empty((1, 0))
        if self.given:
            box = Domain([(0, 1)] * self.given)
            marks = box.landmarks()
            if self.given > 3:
                marks = np.unique(rng.integers(2, size=(_MOST_CORNERS, self.given)), axis=0)
            contexts = np.vstack([marks, box.points(_RANDOM_CONTEXTS, rng)])
        points = _POINTS if self.given else 16 * _POINTS
        return [(y, Yardstick(self._section(y), self._base, self.p, rng, points)) for y in contexts]

    def _section(self, context: Floats) -> TargetMap:
        def phi(z: Floats) -> Any:
            return self.target(np.hstack([np.tile(context, (len(z), 1)), z]))[:, self.given :]

        section = TargetMap(phi, self._noise)
        # In float32, finding the step anew would take most of the calls to phi.
        section.step = self.target.step
        return section


def conditional(control: Control, given: int) -> ConditionalControl:
    """A control that keeps its first `given` axes, as one on the rest whose biases follow those."""
    assert not control.w[:, :given].any()
    pieces = Control(control.w[:, given:], control.a[:, given:], control.b, control.duration)
    return ConditionalControl(pieces, np.ascontiguousarray(control.a[:, :given].T))
