"""The likelihood of the observations, learnt from simulations."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from switchflow.arrays import Floats, Mask
from switchflow.data.hashing import hash_rows
from switchflow.inference.simulation.emulator import Emulator
from switchflow.inference.simulation.outputs import LEAST_RARE, View, views

LEAST_ROWS = 30
"""The successful simulations that it takes to learn anything."""

_ROUGH_EFFORT, _KIND_EFFORT = 0.25, 0.3
# Numbers of rows, and the last fit's effort for them. On few rows, more steps gain nothing.
_FULL_EFFORTS = (1_500, 7_000), (1.0, 2.0)
_ATOM_SHARE = 0.03
_MEMBERS = 3
_COMPARED_ROWS, _ATOMS = 300, 400
_FLOW_ALONE, _TREND_ALONE = np.eye(3)[:2]
_LEAST_POWER, _HOPELESS = 0.015, 1e6
# Nats, over all held-out rows, that other powers must gain to be believed.
_POWER_EVIDENCE = 2.5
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
        effort = float(np.interp(len(x), *_FULL_EFFORTS)) if final else _ROUGH_EFFORT
        return cls(view, Emulator.fit(x, view.rows, held, effort, rng), x, held)

    @cached_property
    def comparisons(self) -> list[tuple[Floats, Floats]]:
        """For each member, parameters x_j and log p(y_i | x_j) - log p(y_i | x_i), as (3, i, j).

        Its held-out rows i go first among the j.
        """
        found = []
        for member, held in enumerate(self.held):
            atoms = self.x[np.argsort(~held, kind="stable")[:_ATOMS]]
            rows = self.emulator.encode(self.view.rows[held][:_COMPARED_ROWS])
            values = self.emulator.log_densities(member, rows, atoms).mT.clip(-_HOPELESS)
            found.append((atoms, values - values.diagonal(axis1=1, axis2=2)[:, :, None]))
        return found

    @cached_property
    def _contrasts(self) -> Floats:
        return np.concatenate([values for _, values in self.comparisons], axis=1)

    def scores(self, powers: Floats) -> Floats:
        """The log chance that the likelihood picks out each held-out row's own parameters.

        Unlike the likelihood itself, this can be compared between views (van den Oord et al. 2018).
        """
        return -logsumexp(np.tensordot(powers, self._contrasts, 1), axis=1)

    @cached_property
    def powers(self) -> Floats:
        """Those of the three densities whose product scores best; or the flow alone, if as good.

        A flow that is too sure of itself gets a power below 1. One that has learnt a mean's bend,
        but not the skew that goes with it, can be a worse likelihood than a line.
        """
        contrasts = self._contrasts.reshape(3, -1)

        def loss(powers: Floats) -> tuple[float, Floats]:
            logits = (powers @ contrasts).reshape(self._contrasts.shape[1:])
            peaks = logits.max(axis=1, keepdims=True)
            totals = (odds := np.exp(logits - peaks)).sum(axis=1, keepdims=True)
            return (peaks + np.log(totals)).sum(), contrasts @ (odds / totals).ravel()

        bounds, options = [(_LEAST_POWER, 1), (0, 1), (0, 1)], {"ftol": 1e-5, "maxfun": 30}
        best = minimize(loss, _FLOW_ALONE, jac=True, bounds=bounds, options=options)
        is_real = best.fun < loss(_FLOW_ALONE)[0] - _POWER_EVIDENCE
        return best.x / max(best.x.sum(), 1) if is_real else _FLOW_ALONE

    def powers_for(self, observations: int) -> Floats:
        """A flow's chance ripples add up over observations, so there it must beat its trend."""
        gain = self.scores(self.powers).sum() - self.scores(_TREND_ALONE).sum()
        return _TREND_ALONE if observations > 1 and gain < _POWER_EVIDENCE else self.powers

    def beats(self, other: "Candidate") -> bool:
        """By more than a standard error, on the same rows."""
        gains = self.scores(self.powers) - other.scores(other.powers)
        return bool(gains.mean() > gains.std() / np.sqrt(len(gains)))


class LearntLikelihood:
    """log p(observed | x), from simulations in a random order.

    A run may fail, which gives NaN; or give an atom, one row that many runs share, such as all
    zeros; or give an ordinary row. Each observation has the chance of its kind as a factor, and an
    ordinary one has its density too.

    Attributes:
        x, y: The simulations that succeeded.
        ordinary: The observations that are not the atom.
        fitted: The flows of ordinary rows; None if they are not needed, or no output varies.
        fullest: Those of the most complete view that was tried, which may be the same.
        power: What the likelihood is raised to, for its own errors.
    """

    def __init__(
        self, x: Floats, y: Floats, observed: Floats, final: bool, rng: np.random.Generator
    ) -> None:
        succeeded = np.asarray(np.isfinite(y).all(axis=1))
        self.x, self.y, self.observed = x[succeeded], y[succeeded], observed
        atom = _atom(self.y, observed)
        is_atom, self.ordinary = (y == atom).all(axis=1), observed[(observed != atom).any(axis=1)]
        count, is_ordinary = len(self.ordinary), succeeded & ~is_atom
        self.fitted = self.fullest = None
        self._shares = _FLOW_ALONE
        self.power = 1 / (1 + _ROWS_PER_OBSERVATION * (len(observed) - 1) / len(self.x))
        if count and (found := _candidates(x[is_ordinary], y[is_ordinary], final, rng)):
            self.fitted, self.fullest = fitted, _ = found
            self._rows = fitted.emulator.encode(fitted.view.of(self.ordinary))
            # Flows share about half of their excess of confidence, and their mean sheds the rest.
            total = float((powers := fitted.powers_for(count)).sum())
            self.power /= 1 + (1 / total - 1) * (1 + 1 / len(fitted.held)) / 2
            self._shares = powers / total
        self._chances = [
            (times, Emulator.fit(x, np.c_[kind * 1.0], _held(len(x), final), _KIND_EFFORT, rng))
            for times, kind in ((count, is_ordinary), (len(observed) - count, is_atom))
            if times and (~kind).sum() >= LEAST_RARE
        ]

    def by_member(self, x: Floats) -> Floats:
        """Each member's three log-likelihoods, as (members, 3, n)."""
        total = np.zeros((1, 3, len(x)))
        if self.fitted:
            own = self.fitted.emulator
            parts = [own.log_densities(k, self._rows, x) for k in range(len(own.flows))]
            total = total + np.sum(parts, axis=3)
        for times, own in self._chances:
            total = total + [[times * own.log_chances(k, x)] for k in range(len(own.flows))]
        return np.where(np.isnan(total), -np.inf, total)

    def __call__(self, x: Floats) -> Floats:
        """The mean of the logs, which lets no single flow invent a mode."""
        used = self._shares > 0
        return self.power * self._shares[used] @ self.by_member(x).mean(axis=0)[used]


def _atom(y: Floats, observed: Floats) -> Floats:
    """The commonest row, if it is common and leaves enough others to learn from; or else NaN."""
    _, firsts, counts = np.unique(hash_rows(y.T), return_index=True, return_counts=True)
    atom, count = y[firsts[counts.argmax()]], counts.max()
    is_learnable = len(y) - count >= LEAST_ROWS or (observed == atom).all()
    is_common = count >= max(_ATOM_SHARE * len(y), LEAST_RARE)
    # A flow finds the point masses of a single column by itself.
    return atom if is_common and is_learnable and len(atom) > 1 else atom * np.nan


def _candidates(
    x: Floats, y: Floats, final: bool, rng: np.random.Generator
) -> tuple[Candidate, Candidate] | None:
    """Of the view that held-out rows favour, and of the fullest. Rough fits make the choice."""
    if not (options := list(views(x, y))):
        return None
    tried = [Candidate.fit(view, x, final and len(options) == 1, rng) for view in options]
    best = reduce(lambda best, other: other if other.beats(best) else best, tried)
    fitted = Candidate.fit(best.view, x, True, rng) if final and len(options) > 1 else best
    return fitted, fitted if best is tried[0] else tried[0]


def _held(rows: int, final: bool) -> list[Mask]:
    folds = np.arange(rows) % int(np.clip(rows / 500, 7 if final else 5, 40))
    return [folds == fold for fold in range(_MEMBERS if final else 1)]
