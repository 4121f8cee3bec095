"""`from_likelihood`: the posterior and the evidence of a black-box likelihood."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Mask, whole_number
from switchflow.files import PathLike
from switchflow.fitting import interrupts
from switchflow.flow.model_file import Arrays
from switchflow.inference.annealing import Annealing
from switchflow.inference.checkpoints import Calls, Checkpoint
from switchflow.inference.evaluation import (
    POINTWISE,
    BadShape,
    BadValue,
    Evaluator,
    check_executor,
    usual_chunk,
)
from switchflow.inference.peaks import lost_peaks
from switchflow.inference.pool import Round
from switchflow.inference.proposals import FromPrior, Proposal
from switchflow.inference.results import posterior_of
from switchflow.inference.space import Space
from switchflow.laws import as_law
from switchflow.progress import progress
from switchflow.sampler.noise import entropy
from switchflow.sampler.posterior import Posterior
from switchflow.train.loop import serial_blas

MOST_PARAMETERS = 100
_USUAL_ESS = 10_000
_PROBES = 5
# New rounds that may fail by their Pareto k. A resumed run has as many again.
_PATIENCE = 50


class NotConverged(ValueError):
    """A run failed its diagnostics, or reached its limit on calls.

    Attributes:
        best: The `Posterior` so far, which is not to be trusted; None if there is none.
        calls: Every call made. Pass it as `resume=` to go on, with a higher limit if need be.
    """

    def __init__(self, message: str, best: Posterior | None, calls: Calls) -> None:
        super().__init__(message)
        self.best, self.calls = best, calls

    def __reduce__(self) -> tuple[Any, ...]:
        return NotConverged, (str(self), self.best, self.calls)


def from_likelihood(
    log_likelihood: Callable[[Floats], Any],
    prior: Any,
    *,
    ess: float = _USUAL_ESS,
    seed: int | None = 0,
    executor: Executor | None = None,
    vectorized: bool = True,
    chunk: int | None = None,
    max_calls: int | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_every: float = 10.0,
    resume: bool | Calls = False,
) -> Posterior:
    """The posterior p(x) L(x) / Z and the evidence Z, by importance sampling from fitted flows.

    Examples:
        >>> from scipy import stats
        >>> posterior = from_likelihood(lambda x: stats.norm.logpdf(1, x[:, 0]), [stats.norm()])
        >>> round(posterior.log_evidence, 1)
        -1.5

    Args:
        log_likelihood: Takes (n, d) points, in the prior's order, to n values. They may be -inf.
        prior: A list or a dict by name of SciPy laws, or one joint law of SciPy or PyTorch.
        ess: The effective sample size to reach. Above its default, the search for modes grows too.
        seed: Fixes the result, with or without an executor.
        executor: Any `concurrent.futures.Executor`, to spread the calls over.
        vectorized: False for a function that takes one point, (d,), to one value.
        chunk: The points in one task, and in one call if `vectorized`. By default 32, or else 1.
        max_calls: The most points to evaluate. By default a million, or 50 `ess` if that is more.
        checkpoint: A file to keep the calls in, written every `checkpoint_every` seconds.
        resume: True to go on from `checkpoint` if it is there; or the `calls` of an error.

    Raises:
        CallError: The function raised an exception, or returned NaN, +inf or a wrong shape.
        NotConverged: The weights stayed heavy-tailed, or `max_calls` was reached.
    """
    if not callable(log_likelihood):
        raise TypeError(f"log_likelihood must be a function, not {log_likelihood!r}")
    check_executor(executor)
    if not 1 <= ess < np.inf:
        raise ValueError(f"ess must be a number of at least 1, not {ess}")
    space = space_of(prior)
    most = (
        max(10**6, int(50 * ess)) if max_calls is None else whole_number(max_calls, "max_calls", 1)
    )
    usual = usual_chunk(space.dim, vectorized)
    chunk = usual if chunk is None else whole_number(chunk, "chunk", 1)
    kept = Checkpoint(checkpoint, checkpoint_every, resume)
    function = _Checked(log_likelihood, vectorized)
    evaluator = Evaluator(
        function,
        "the likelihood",
        space.names,
        kept.calls,
        chunk,
        executor,
        POINTWISE * vectorized,
    )
    fixed = kept.calls.facts["seed"] if seed is None and kept.calls.facts else entropy(seed)
    kept.recognise(function="likelihood", seed=fixed, parameters=list(space.names))
    _recognise_problem(kept, space, evaluator)
    effort = max(ess / _USUAL_ESS, 1)
    annealing = Annealing(space, ess, fixed, effort=effort)
    with interrupts.raised() if checkpoint else nullcontext():
        try:
            return _Run(annealing, evaluator, kept, most).finish(effort)
        finally:
            kept.save()


def space_of(prior: Any) -> Space:
    if (law := as_law(prior)).dim > MOST_PARAMETERS:
        raise ValueError(f"the prior has {law.dim} parameters, and the limit is {MOST_PARAMETERS}")
    return Space(law)


class _Run:
    """Anneals, and looks for lost peaks once the power is 1. No call in `kept` is made again."""

    def __init__(
        self, annealing: Annealing, evaluator: Evaluator, kept: Checkpoint, most: int
    ) -> None:
        self._annealing, self._evaluator, self._kept, self._most = annealing, evaluator, kept, most
        self._made, self._probed, self._status = len(kept.calls), 0, ""
        # Batches without `u` are the search's, which asks for the same points when it is resumed.
        self._probes = {b["x"].tobytes(): b for b in kept.calls.rounds if "u" not in b}

    def finish(self, effort: float) -> Posterior:
        annealing, calls = self._annealing, self._kept.calls
        space, batches = annealing.space, [b for b in calls.rounds if "u" in b]
        heavy, has_climbed = 0, False
        with progress("Annealing") as self._advance:
            while not annealing.is_done:
                index = len(annealing.rounds)
                if self._left <= 0 or heavy == _PATIENCE:
                    raise self._failure(annealing.shortfall(), is_spent=self._left <= 0)
                # A resumed run fits its flows again, but keeps the ones that its points came from.
                with serial_blas():
                    proposal, forecast, size = annealing.propose()
                    if is_new := index == len(batches):
                        size = min(size, self._left)
                        batches.append(_batch(space, proposal, size, annealing.rng()))
                        calls.rounds.append(batches[index])
                self._status = annealing.describe()
                self._evaluator.fill(batches[index], self._on_calls)
                annealing.add(_round(space, batches[index], forecast))
                heavy += is_new and annealing.is_heavy
                if annealing.power == 1 and annealing.estimate.ess and not has_climbed:
                    self._status, has_climbed = "looking for lost modes", True
                    rng = np.random.default_rng([annealing.seed, 3])
                    annealing.recover(lost_peaks(annealing.rounds, space, self._probe, rng, effort))
        posterior = posterior_of(annealing, calls, converged=True)
        assert posterior is not None
        return posterior

    @property
    def _left(self) -> int:
        return self._most - self._annealing.drawn - self._probed

    def _probe(self, u: Floats) -> Floats:
        """The log-likelihood at points that belong to no round."""
        annealing, space = self._annealing, self._annealing.space
        possible = space.log_prior(u) > -np.inf
        x = space.decode(u[possible])
        if len(x) > self._left:
            reason = "the search for lost modes had not ended"
            raise self._failure(annealing.shortfall() if annealing.is_heavy else reason, True)
        if (batch := self._probes.get(x.tobytes())) is None:
            self._kept.calls.rounds.append(batch := _uncalled(x))
        self._evaluator.fill(batch, self._on_calls)
        self._probed += len(x)
        return _where(possible, batch["values"])

    def _on_calls(self, count: int) -> None:
        self._kept.save_if_due()
        self._made += count
        self._advance(count, f"{self._made:,} calls, {self._status}")

    def _failure(self, reason: str, is_spent: bool) -> NotConverged:
        limit = f"the limit of {self._most:,} calls was reached: " if is_spent else ""
        best = posterior_of(self._annealing, self._kept.calls, converged=False)
        return NotConverged(limit + reason, best, self._kept.calls)


def _uncalled(x: Floats) -> Arrays:
    return {"x": x, "values": np.zeros(len(x)), "done": np.zeros(len(x), bool)}


def _where(possible: Mask, values: Floats) -> Floats:
    """Log-likelihoods at the points that the prior allows, with -inf at the rest."""
    result = np.full(len(possible), -np.inf)
    result[possible] = values
    return result


def _batch(
    space: Space, proposal: Proposal | FromPrior, size: int, rng: np.random.Generator
) -> Arrays:
    """A round as a checkpoint holds it. The function is not called where the prior is zero."""
    u, log_proposal = proposal.sample(size, rng)
    log_prior = space.log_prior(u)
    calls = _uncalled(space.decode(u[log_prior > -np.inf]))
    flow = proposal.to_arrays() if isinstance(proposal, Proposal) else {}
    return {"u": u, "log_proposal": log_proposal, "log_prior": log_prior, **calls, **flow}


def _round(space: Space, batch: Arrays, forecast: float) -> Round:
    proposal = Proposal.from_arrays(batch) if "shares" in batch else FromPrior(space)
    u, log_prior = batch["u"], batch["log_prior"]
    log_likelihood = _where(log_prior > -np.inf, batch["values"])
    return Round(proposal, forecast, u, batch["log_proposal"], log_prior, log_likelihood)


def _recognise_problem(kept: Checkpoint, space: Space, evaluator: Evaluator) -> None:
    """Know the prior and the function by their values: their source would miss changed data."""
    if not len(kept.calls):
        kept.calls.rounds.clear()
        return
    first = kept.calls.rounds[0]
    log_prior = space.log_prior(first["u"])
    x = space.decode(first["u"][log_prior > -np.inf])
    if not (_agree(log_prior, first["log_prior"]) and _agree(x, first["x"])):
        raise kept.refusal("another prior")
    values = kept.calls.values
    rows = np.unique(values.argsort()[np.linspace(0, len(values) - 1, _PROBES).astype(int)])
    probes = _uncalled(kept.calls.x[rows])
    evaluator.fill(probes)
    for point, now, before in zip(probes["x"], probes["values"], values[rows], strict=True):
        # The slack lets a likelihood in float32 round otherwise in a chunk of another size.
        if not np.isclose(now, before, rtol=2e-6, atol=1e-5):
            raise kept.refusal(
                f"another likelihood: at {point.tolist()} it was {before}, not {now}"
            )


def _agree(one: Floats, other: Floats) -> bool:
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-7, atol=0)


@dataclass(frozen=True)
class _Checked:
    """A log-likelihood of (n, d) points that raises rather than return what is not one."""

    function: Callable[[Floats], Any]
    vectorized: bool

    def __call__(self, x: Floats) -> Floats:
        result = self.function(x) if self.vectorized else [self.function(point) for point in x]
        values = np.asarray(result)
        if values.dtype.kind not in "fiu":
            raise BadValue(f"returned {result!r:.60}, not real numbers,")
        if values.shape not in ((len(x),), (len(x), 1), () if len(x) == 1 else None):
            if not self.vectorized:
                raise BadValue(f"returned shape {values.shape[1:]}, not one number,")
            raise BadShape(f"returned shape {values.shape}, not ({len(x)},),")
        if not (values < np.inf).all():
            raise BadValue(f"returned {values.max()}, not a finite number or -inf,")
        return values.reshape(-1).astype(np.float64)
