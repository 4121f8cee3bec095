"""`SimulatedPosterior`: a `Posterior` that keeps its simulations, and the checks made on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from switchflow.arrays import Floats, Integers, Mask, finite, whole_number
from switchflow.data.arguments import default_names
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.model_file import Arrays, Header
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.noise import entropy, noise
from switchflow.sampler.posterior import Posterior, Reweighted, WeightedPoints
from switchflow.sampler.sampler import Seed

ALARM = 0.01
"""The p-value below which the simulator is said not to produce the observation."""

# The length of the step that moves a draw off its weighted point, in the flow's noise.
_STEP = 0.02
_BINS, _LEVELS = 10, (0.5, 0.9)
# The shortfall of coverage that matters.
_TOLERANCE = 0.05


class Simulations(NamedTuple):
    """(n, d) parameters `x`, and their (n, c) outputs `y`, which are not finite if a run failed."""

    x: Floats
    y: Floats

    @classmethod
    def joined(cls, parts: Sequence["Simulations"]) -> "Simulations":
        return cls(*map(np.vstack, zip(*parts, strict=True)))

    @property
    def succeeded(self) -> Mask:
        return np.asarray(np.isfinite(self.y).all(axis=1))


@dataclass(frozen=True, eq=False)
class Coverage:
    """How often regions of the posterior hold the truth, for held-out simulations near it.

    Attributes:
        ranks: From 0 to 1, and uniform if the learnt likelihood is right: each parameter's, and in
            the last column that of the likelihood itself.
    """

    target_names: tuple[str, ...]
    ranks: Floats

    def shares(self, level: float = 0.9) -> dict[str, float]:
        """For each parameter's central interval of that level, and last for the "joint" region."""
        inside = np.c_[abs(2 * self.ranks[:, :-1] - 1), self.ranks[:, -1]] <= level
        shares = inside.mean(axis=0) if len(inside) else np.full(inside.shape[1], np.nan)
        return dict(zip([*self.target_names, "joint"], shares.tolist(), strict=True))

    @property
    def passed(self) -> bool:
        """False if a 90% region holds under 85% of the truths, and chance does not explain it."""
        error = np.sqrt(0.9 * 0.1 / max(self.ranked_rows, 1))
        return not min(self.shares().values()) < 0.9 - max(_TOLERANCE, 4 * error)

    @property
    def ranked_rows(self) -> int:
        return len(self.ranks)

    @property
    def rank_histograms(self) -> Integers:
        return np.array([np.histogram(ranks, _BINS, (0, 1))[0] for ranks in self.ranks.T[:-1]])

    @property
    def joint_histogram(self) -> Integers:
        return np.histogram(self.ranks[:, -1], _BINS, (0, 1))[0]

    def __repr__(self) -> str:
        lines = [
            f"{level:.0%} regions hold: "
            + ", ".join(f"{name} {share:.0%}" for name, share in self.shares(level).items())
            for level in _LEVELS
        ]
        verdict = "passed" if self.passed else "failed"
        return "\n".join([f"coverage on {self.ranked_rows:,} simulations: {verdict}", *lines])


@dataclass(frozen=True, eq=False)
class _Smoothed(Reweighted):
    """Each resampled point takes a short Crank-Nicolson step, which keeps the flow's own law."""

    def draw(self, y: Floats, n: int, entropy: int, first: int, start: int, stop: int) -> Floats:
        z = self.to_noise(super().draw(y, n, entropy, first, start, stop))
        fresh = noise(self.base, entropy, self.dim, first + start, first + stop)
        return self.targets.decode(_moved(self.flow, (1 - _STEP**2) ** 0.5 * z + _STEP * fresh))

    def to_noise(self, x: Floats) -> Floats:
        return _moved(self.flow.reversed, self.targets.encode(x)[0])


def _moved(flow: ConditionalControl, points: Floats) -> Floats:
    return flow.move(points, np.empty((1, 0)), np.array([0, len(points)]))[0]


class SimulatedPosterior(Posterior):
    """What `infer` returns. Its draws never repeat, however many are asked for.

    Attributes:
        observed: The (k, c) observations.
        output_names: Their columns.
        simulations: Every simulation, as `x` and `y`. `infer` takes them back as `simulations=`.
        p_value: The chance that the simulator gives observations as strange as these.
        coverage: A check of the learnt likelihood on simulations that it never saw.
        log_evidence: Under the learnt likelihood. NaN unless `record["route"]` is "all".
    """

    kind = "simulated_posterior"

    def __init__(
        self,
        flow: ConditionalControl,
        targets: Sequence[Target],
        points: WeightedPoints,
        record: Mapping[str, Any],
        observed: Floats,
        simulations: Simulations,
        ranks: Floats,
    ) -> None:
        super().__init__(flow, targets, points, record)
        self.observed = finite(observed, "observed")
        self.simulations, self.p_value = simulations, float(record["p_value"])
        self.coverage = Coverage(self.target_names, finite(ranks, "ranks"))
        self.output_names = tuple(record["outputs"] or default_names("given", observed.shape[1]))
        dim, width, count = len(targets), len(self.output_names), len(simulations.x)
        shapes = [
            part.shape for part in (finite(simulations.x, "x"), simulations.y, observed, ranks)
        ]
        if shapes != [(count, dim), (count, width), (len(observed), width), (len(ranks), dim + 1)]:
            raise ValueError("the simulations do not match the columns")
        if not all(isinstance(name, str) for name in self.output_names):
            raise ValueError("the outputs' names are not text")
        if not (0 <= self.p_value <= 1 and simulations.succeeded.any()):
            raise ValueError("the p-value is not a chance, or no simulation succeeded")
        parts = {part.name: getattr(self.distribution, part.name) for part in fields(Reweighted)}
        self.distribution = self._smoothed = _Smoothed(**parts)

    def __repr__(self) -> str:
        return (
            f"SimulatedPosterior(parameters={list(self.target_names)}, "
            f"simulations={len(self.simulations.x)}, p_value={self.p_value:.2g})"
        )

    def _warn_of_repeats(self, n: int) -> None:
        pass

    def predictive(self, n: int, seed: Seed = None) -> Floats:
        """(n, c) outputs: for each of n draws, that of the nearest simulation that succeeded.

        They cost no simulation, and repeat. `simulator(posterior.sample(n))` gives new ones.
        """
        n, x = whole_number(n, "n"), self.simulations.x[self.simulations.succeeded]
        draws = self.distribution.draw(np.empty((1, 0)), n, entropy(seed), 0, 0, n)
        return self.simulations.y[self.simulations.succeeded][self._nearest(x, draws)]

    def _nearest(self, x: Floats, draws: Floats) -> Integers:
        from scipy.spatial import KDTree

        known = np.nan_to_num(self._smoothed.to_noise(x), nan=1e100).clip(-1e100, 1e100)
        return np.asarray(KDTree(known).query(self._smoothed.to_noise(draws))[1])

    def doubts(self) -> list[str]:
        """Each reason not to trust this posterior. `infer` gives them as warnings."""
        doubts = []
        if self.p_value < ALARM:
            doubts.append(
                "the simulator does not seem able to produce the observation "
                f"(p = {self.p_value:.1g}), so the posterior may mean nothing: see plot.predictive"
            )
        if not self.coverage.passed:
            doubts.append(f"the posterior is too narrow, so raise the budget; {self.coverage}")
        if shortfall := self.record.get("shortfall"):
            doubts.append(
                f"the run did not converge: {shortfall}; simulate more, with these as simulations="
            )
        if exception := self.record.get("exception"):
            doubts.append(f"runs that raised were counted as failed; the first raised {exception}")
        return doubts

    def to_arrays(self) -> Arrays:
        own = {f"simulations_{name}": v for name, v in self.simulations._asdict().items()}
        return super().to_arrays() | own | {"observed": self.observed, "ranks": self.coverage.ranks}

    @classmethod
    def from_file(cls, header: Header, arrays: Arrays) -> Self:
        simulations = Simulations(*(arrays.pop(f"simulations_{k}") for k in Simulations._fields))
        own = arrays.pop("observed"), simulations, arrays.pop("ranks")
        plain = Posterior.from_file(header, arrays)
        return cls(plain.flow, plain.targets.columns, plain.points, plain.record, *own)
