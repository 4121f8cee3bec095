"""The likelihood of the observations, learnt from simulations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_softmax

from switchflow.arrays import Floats, Mask
from switchflow.inference.simulation.emulator import Emulator
from switchflow.inference.simulation.outputs import LEAST_RARE, View, views

LEAST_ROWS = 30
"""The successful simulations that it takes to learn anything."""

_ROUGH_EFFORT, _FULL_EFFORT = 0.25, 1.0
_MEMBERS = 3
_COMPARED_ROWS, _ATOMS = 300, 400
_POWERS = 0.9 ** np.arange(40)
# Nats, over all held-out rows, that a power below 1 must gain to be believed.
_POWER_EVIDENCE = 2.0
# The simulations that it takes to know a likelihood as well as one more observation is worth.
_ROWS_PER_OBSERVATION = 4


@dataclass(frozen=True, eq=False)
class Candidate:
    """An `emulator` of one `view` of the outputs at `x`, and each of its flows' `held` rows."""

    view: View
    emulator: Emulator
    x: Floats
    held: list[Mask]

    @classmethod
    def fit(cls, view: View, x: Floats, final: bool, rng: np.random.Generator) -> "Candidate":
        held = _held(len(x), final)
        effort = _FULL_EFFORT if final else _ROUGH_EFFORT
        return cls(view, Emulator.fit(x, view.rows, held, effort, rng), x, held)

    @cached_property
    def comparisons(self) -> list[tuple[Floats, Floats]]:
        """For each flow, parameters x_j and log p(y_i | x_j). Its held-out rows i go first."""
        found = []
        for member, held in enumerate(self.held):
            atoms = self.x[np.argsort(~held, kind="stable")[:_ATOMS]]
            rows = self.emulator.encode(self.view.rows[held][:_COMPARED_ROWS])
            found.append((atoms, self.emulator.log_densities(member, rows, atoms).T.clip(-1e100)))
        return found

    def scores(self, power: float) -> Floats:
        """The log chance that the likelihood picks out each held-out row's own parameters.

        Unlike the likelihood itself, this can be compared between views (van den Oord et al. 2018).
        """
        picks = [log_softmax(power * matrix, axis=1).diagonal() for _, matrix in self.comparisons]
        return np.concatenate(picks)

    @cached_property
    def power(self) -> float:
        """1, unless held-out rows show the likelihood to be too sure of itself."""
        best, most = 1.0, self.scores(1.0).sum() + _POWER_EVIDENCE
        for power in _POWERS[1:]:
            if (total := self.scores(power).sum()) > most:
                best, most = float(power), total
            elif total < most - _POWER_EVIDENCE:
                break
        return best

    def beats(self, other: "Candidate") -> bool:
        """By more than a standard error, on the same rows."""
        gains = self.scores(self.power) - other.scores(other.power)
        return bool(gains.mean() > gains.std() / np.sqrt(len(gains)))


class LearntLikelihood:
    """log p(observed | x), from simulations in a random order. A failed one has NaN for outputs.

    The observations are runs that succeeded, so each has the chance of success as a factor.

    Attributes:
        fitted: The flows of the outputs; None if no output varies.
        power: What the likelihood is raised to, for its own errors.
    """

    def __init__(
        self, x: Floats, y: Floats, observed: Floats, final: bool, rng: np.random.Generator
    ) -> None:
        succeeded = np.asarray(np.isfinite(y).all(axis=1))
        self.x, self.y, self.observed = x[succeeded], y[succeeded], observed
        self.fitted = best_candidate(self.x, self.y, final, rng)
        self.power = 1 / (1 + _ROWS_PER_OBSERVATION * (len(observed) - 1) / len(self.x))
        self._success: Emulator | None = None
        if fitted := self.fitted:
            self._rows = fitted.emulator.encode(fitted.view.of(observed))
            # Flows share about half of their excess of confidence, and their mean sheds the rest.
            self.power /= 1 + (1 / fitted.power - 1) * (1 + 1 / len(fitted.held)) / 2
        if (~succeeded).sum() >= LEAST_RARE:
            flags, held = succeeded[:, None].astype(np.float64), _held(len(x), final)
            self._success = Emulator.fit(x, flags, held, _ROUGH_EFFORT, rng)

    def by_member(self, x: Floats) -> Floats:
        """Each flow's log-likelihood, as (flows, n)."""
        total = np.zeros((1, len(x)))
        if self.fitted:
            flows = self.fitted.emulator
            parts = [flows.log_densities(k, self._rows, x) for k in range(len(flows.flows))]
            total = total + np.sum(parts, axis=2)
        if self._success:
            parts = [self._success.log_chances(k, x) for k in range(len(self._success.flows))]
            total = total + len(self.observed) * np.array(parts)
        return np.where(np.isnan(total), -np.inf, total)

    def __call__(self, x: Floats) -> Floats:
        """The mean of the logs, which lets no single flow invent a mode."""
        return self.power * self.by_member(x).mean(axis=0)


def best_candidate(x: Floats, y: Floats, final: bool, rng: np.random.Generator) -> Candidate | None:
    """The view that held-out rows favour. Where there is a choice, rough fits make it."""
    options, best = list(views(x, y)), None
    if len(options) == 1:
        return Candidate.fit(options[0], x, final, rng)
    for view in options:
        candidate = Candidate.fit(view, x, False, rng)
        best = candidate if best is None or candidate.beats(best) else best
    return Candidate.fit(best.view, x, True, rng) if best and final else best


def _held(rows: int, final: bool) -> list[Mask]:
    folds = np.arange(rows) % int(np.clip(rows / 500, 7 if final else 5, 40))
    return [folds == fold for fold in range(_MEMBERS if final else 1)]
