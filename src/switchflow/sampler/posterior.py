"""`Posterior`: a sampler with no context, whose draws are corrected by importance weights."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from switchflow.arrays import Floats, finite
from switchflow.extras import extra
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.flow.model_file import Arrays, Header
from switchflow.sampler.distribution import Distribution
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.sampler import Sampler, Seed
from switchflow.sampler.summary import Marginal, Request, marginal_of, summary_frame
from switchflow.tables.table import DataWarning

# Draws that are resampled together. Changing it changes every seeded draw.
_BLOCK = 2**18


class WeightedPoints(NamedTuple):
    """(n, d) points `x`, their `weights`, which sum to 1, and two log densities at each."""

    x: Floats
    weights: Floats
    log_likelihood: Floats
    log_prior: Floats


@dataclass(frozen=True, eq=False)
class Reweighted(Distribution):
    """The flow's density, but the draws and marginals of weighted points."""

    points: WeightedPoints

    def draw(self, y: Floats, n: int, entropy: int, first: int, start: int, stop: int) -> Floats:
        rows = [np.empty(0, np.int64)]
        for begin in range(start - start % _BLOCK, stop, _BLOCK):
            rng = np.random.default_rng([entropy, first + begin])
            # Systematic resampling repeats a point only if its weight asks for more than one draw.
            count, ends = min(len(y) * n - begin, _BLOCK), self.points.weights.cumsum()
            chosen = ends[:-1].searchsorted((rng.random() + np.arange(count)) / count)
            rows.append(rng.permutation(chosen)[max(start - begin, 0) : stop - begin])
        return self.points.x[np.concatenate(rows)]

    @cached_property
    def _steps(self) -> list[tuple[Floats, Floats]]:
        """For each parameter, its sorted values, and the weight below each and below all."""
        x, weights = self.points[:2]
        return [
            (values[order], np.r_[0, weights[order].cumsum()].clip(0, 1))
            for values, order in zip(x.T, x.T.argsort(), strict=True)
        ]

    def cdf(self, x: Floats, y: Floats) -> Floats:
        shares = np.empty(x.shape)
        for j, (values, below) in enumerate(self._steps):
            shares[:, j] = below[values.searchsorted(x[:, j], side="right")]
        return shares

    def quantile(self, q: Floats, y: Floats) -> Floats:
        values = np.quantile(
            self.points.x, q, 0, weights=self.points.weights, method="inverted_cdf"
        )
        return np.tile(values, (len(y), 1, 1))


class Posterior(Sampler):
    """What `from_likelihood` returns: weighted points, the evidence, and a flow close to both.

    `sample`, `summary`, `quantile` and `cdf` come from the weighted points. Draws repeat more and
    more as their number nears `ess`, and past it they add nothing. `log_prob` and `control` are the
    flow's, which lies `record["flow_tv"]` (from 0 to 2) and `record["flow_kl"]` nats from them.

    Attributes:
        points: The weighted points: `x`, `weights`, `log_likelihood` and `log_prior`.
        log_evidence: The log of the integral of the prior times the likelihood.
        log_evidence_error: Its standard error.
        ess: The points' effective sample size.
        record: Those figures, the number of `calls`, `pareto_k`, and the `best` point seen.
    """

    kind = "posterior"

    def __init__(
        self,
        flow: ConditionalControl,
        targets: Sequence[Target],
        points: WeightedPoints,
        record: Mapping[str, Any],
    ) -> None:
        super().__init__(flow, targets, (), "normal", record)
        self.points = points = WeightedPoints(*map(finite, points, points._fields))
        count = len(points.weights)
        if [part.shape for part in points] != [(count, len(targets)), *[(count,)] * 3]:
            raise ValueError("the weighted points do not match the columns")
        if not ((points.weights > 0).all() and np.isclose(points.weights.sum(), 1)):
            raise ValueError("the weights must be positive, and sum to 1")
        # A record holds None for NaN.
        self.log_evidence = float(np.float64(record["log_evidence"]))
        self.log_evidence_error = float(np.float64(record["log_evidence_error"]))
        self._best = finite(record["best"], "the best point").reshape(len(targets))
        self.ess = float(1 / (points.weights @ points.weights))
        parts = {part.name: getattr(self.distribution, part.name) for part in fields(Distribution)}
        self.distribution = Reweighted(**parts, points=points)

    def __repr__(self) -> str:
        return (
            f"Posterior(parameters={list(self.target_names)}, ess={self.ess:.0f}, "
            f"log_evidence={self.log_evidence:.3f} +- {self.log_evidence_error:.3f})"
        )

    def sample(self, n: int, seed: Seed = None, *, given: Any = None) -> Any:  # type: ignore[override]
        """`n` equally weighted draws, (n, d). With names and pandas, they come as a frame."""
        draws = super().sample(n, given, seed)
        self._warn_of_repeats(n)
        return draws

    def written_batches(self, n: int, *args: Any, **options: Any) -> Any:
        batches = super().written_batches(n, *args, **options)
        self._warn_of_repeats(n)
        return batches

    def _warn_of_repeats(self, n: int) -> None:
        if n > self.ess:
            message = (
                f"these {n:,} draws repeat points, and are worth {self.ess:,.0f} independent ones; "
                "for more, raise ess"
            )
            warnings.warn(message, DataWarning, stacklevel=3)

    def summary(self, given: Any = None, level: float = 0.9, *, quantiles: Any = None) -> Any:  # type: ignore[override]
        """Each parameter's mean, sd, median, central interval, and value at the best point seen.

        That is the point of highest posterior density. The result is a frame with a row for each
        parameter, or a dictionary of its columns if pandas is not there.
        """
        request = Request.of(level, quantiles)
        rows = list(map(request.statistics, self.marginals(self.read_contexts(given)[0], request)))
        figures = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        return summary_frame({"target": np.array(self.target_names), **figures, "best": self._best})

    def marginals(self, y: Floats, request: Request) -> list[Marginal]:
        pairs = zip(self.targets.columns, self.points.x.T, strict=True)
        return [
            marginal_of(target, np.tile(x, (len(y), 1)), request.levels, self.points.weights)
            for target, x in pairs
        ]

    @property
    def control(self) -> Control:
        """The control on R^d that takes normal noise to the flow's draws, before `decode`."""
        return self.control_at()

    def to_arviz(self, n: int | None = None, seed: Seed = 0) -> Any:
        """One chain of `n` draws, by default `ess`, with the evidence among its attributes."""
        with extra("arviz", "arviz"):
            import arviz

        count = int(self.ess) if n is None else n
        [draws] = self.sample_batches(count, None, seed, size=max(count, 1))
        groups = {"posterior": {name: values[None] for name, values in draws.items()}}
        # Release 1 takes the groups as one dictionary.
        data = arviz.from_dict(**groups) if arviz.__version__ < "1" else arviz.from_dict(groups)
        names = "log_evidence", "log_evidence_error", "ess"
        data["posterior"].attrs.update({name: getattr(self, name) for name in names})
        return data

    def to_arrays(self) -> Arrays:
        return super().to_arrays() | {f"points_{k}": v for k, v in self.points._asdict().items()}

    @classmethod
    def from_file(cls, header: Header, arrays: Arrays) -> Self:
        points = WeightedPoints(*(arrays.pop(f"points_{name}") for name in WeightedPoints._fields))
        plain = Sampler.from_file(header, arrays)
        return cls(plain.flow, plain.targets.columns, points, plain.record)
