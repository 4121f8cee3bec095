"""The encodings of a simulator's parameters and outputs."""

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.data.arguments import default_names
from switchflow.inference.simulation.trend import Basis, orthonormal, z_scores
from switchflow.preprocess.shapes import Chain, standardised
from switchflow.preprocess.target import Guide, choose_target
from switchflow.sampler.encodings.bijections import Log, chain_with_log_slope
from switchflow.sampler.encodings.columns import Number, Target
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns

_SHAPE_ROWS = 3_000
# Nats per row.
_BEND_PRICE = 0.1
# What logs must take off a parameter's skew, or else the nats that they must gain over all rows.
_LESS_SKEW, _STRAIGHTER = 0.5, 5.0


def choose_encodings(
    x: Floats, y: Floats, rng: np.random.Generator
) -> tuple[TargetColumns, ContextColumns]:
    """Each column or its log. An output is as `fit` has it if its noise is then far more normal.

    A parameter is never shaped to its design, as `fit` would shape it. That would bend the
    likelihood where the simulations end, and the next ones would stay on this side of the bend.
    """
    some, is_positive = rng.permutation(len(x))[:_SHAPE_ROWS], x.min(axis=0) > 0
    logs = np.log(x, out=np.zeros_like(x), where=is_positive)
    givens = _parameters(x, is_positive & (abs(_skew(logs)) < _skew(x) - _LESS_SKEW))
    basis = Basis.of(contexts := givens.encode(x[some]))
    means, spreads = orthonormal(basis.powers(contexts)), orthonormal(basis.splines(contexts))
    guide, targets = Guide(some, means), []
    for name, values in zip(default_names("given", y.shape[1]), y.T, strict=True):
        options = [choose_target(name, values, guide, (None, None), "auto", rng)]
        if not options[0].bins:
            options += [Target(name, _shape(values, log)) for log in {False, values.min() > 0}]
        scores = [_nll(each, values[some], means, spreads) for each in options]
        # The first may bend the output, to draw in tails that are only the design's or the noise's.
        scores[0] += _BEND_PRICE
        targets.append(options[np.argmin(scores)])

    def misfit_of_lines(givens: ContextColumns) -> float:
        lines = orthonormal(givens.encode(x[some]))
        return len(some) * sum(_nll(t, y[some, j], lines, lines) for j, t in enumerate(targets))

    # A narrow design has no skew to go by, but a ridge of rates is still straighter in logs.
    in_logs = _parameters(x, is_positive)
    is_straighter = misfit_of_lines(in_logs) < misfit_of_lines(givens) - _STRAIGHTER
    return TargetColumns(targets), in_logs if is_straighter else givens


def _parameters(x: Floats, logs: Mask) -> ContextColumns:
    columns = zip(default_names("x", x.shape[1]), x.T, logs, strict=True)
    return ContextColumns([Number(n, _shape(v, log), v.min(), v.max()) for n, v, log in columns])


def _shape(values: Floats, is_log: bool) -> Chain:
    return standardised((Log(0.0, 1.0, values.min() / 1_000),) if is_log else (), values)


def _skew(values: Floats) -> Floats:
    return np.mean(z_scores(values) ** 3, axis=0)


def _nll(target: Target, values: Floats, means: Floats, spreads: Floats) -> float:
    """Under a normal law whose mean and log spread lie in those bases."""
    u, log_slopes = chain_with_log_slope(np, target.bijections, values)
    sizes = abs(u - u.mean() - means @ (means.T @ u)) + 1e-12
    # The logs of the smallest sizes are noise, which would drown what a skew costs.
    scaled = sizes / np.exp(spreads @ (spreads.T @ np.log(sizes + np.median(sizes) / 2)))
    return float(np.log(np.mean(scaled**2)) / 2 - np.mean(log_slopes))
