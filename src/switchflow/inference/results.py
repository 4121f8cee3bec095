"""A run's state as a `Posterior`."""

from collections.abc import Sequence

import numpy as np

from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.inference.annealing import Annealing
from switchflow.inference.checkpoints import Calls
from switchflow.inference.pool import Round, joined
from switchflow.inference.weights import normalised
from switchflow.sampler.noise import BASES
from switchflow.sampler.posterior import Posterior, WeightedPoints
from switchflow.train.loop import serial_blas
from switchflow.train.tails import Tails

# Stands for infinity, which a model file cannot hold.
_HUGE = 1e3
_TAILS = Tails(onset=2.7)


def posterior_of(annealing: Annealing, calls: Calls, converged: bool) -> Posterior | None:
    """None if no point has any weight."""
    space, estimate = annealing.space, annealing.estimate
    if not estimate.ess:
        return None
    weights = normalised(estimate.log_weights)
    kept = weights > 0
    x = space.decode(joined(estimate.rounds, "u")[kept])
    log_likelihood = joined(estimate.rounds, "log_likelihood")[kept]
    points = WeightedPoints(x, weights[kept], log_likelihood, space.prior.log_prob(x))

    with serial_blas():
        flow = annealing.control().then(_TAILS.control(space.dim))
    kl, tv = _distances(flow, estimate.rounds)
    seen, values = calls.x, calls.values
    best = np.argmax(space.prior.log_prob(seen) + values)
    record = {
        "log_evidence": estimate.log_evidence,
        "log_evidence_error": estimate.log_evidence_error,
        "converged": converged,
        "ess": estimate.ess,
        "pareto_k": min(estimate.pareto_k, _HUGE),
        "calls": len(calls),
        "rounds": len(annealing.rounds),
        "flow_kl": kl,
        "flow_tv": tv,
        "best": seen[best].tolist(),
        "best_log_likelihood": float(values[best]),
        "seed": annealing.seed,
        "frames": "pandas" if space.prior.names else None,
    }
    forward = ConditionalControl.ignoring_context(flow.reversed, 0)
    return Posterior(forward, space.columns.columns, points, record)


def _distances(flow: Control, rounds: Sequence[Round]) -> tuple[float, float]:
    """KL(posterior, flow) and their total variation, from points that it was not fitted to."""
    rows = joined(rounds, "held_out")
    z, log_det = flow.forward_and_log_det(joined(rounds, "u")[rows])
    log_proposal = joined(rounds, "log_proposal")[rows] + np.log(len(z))
    p = normalised(joined(rounds, "log_weights")[rows])
    if not p.any():
        return _HUGE, 2.0
    p, log_q = p[p > 0], (BASES["normal"].log_density(z) + log_det - log_proposal)[p > 0]
    kl, tv = p @ (np.log(p) - log_q), 2 * np.fmax(p - np.exp(log_q), 0).sum()
    return float(np.fmin(max(kl, 0), _HUGE)), float(tv)
