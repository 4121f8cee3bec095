"""The encodings of a simulator's parameters and outputs."""

import numpy as np

from switchflow.arrays import Floats
from switchflow.data.arguments import default_names
from switchflow.inference.simulation.trend import Basis, orthonormal, z_scores
from switchflow.preprocess.choose import choose_given
from switchflow.preprocess.shapes import standardised
from switchflow.preprocess.target import Guide, choose_target
from switchflow.sampler.encodings.bijections import Log, chain_with_log_slope
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns

_SHAPE_ROWS = 3_000
# Nats per row.
_BEND_PRICE = 0.1


def choose_encodings(
    x: Floats, y: Floats, rng: np.random.Generator
) -> tuple[TargetColumns, ContextColumns]:
    """Each column or its log. An output is as `fit` has it if its noise is then far more normal."""
    parameters = dict(zip(default_names("x", x.shape[1]), x.T, strict=True))
    some = rng.permutation(len(x))[:_SHAPE_ROWS]
    givens = ContextColumns([choose_given(n, v, some, _kind(v)) for n, v in parameters.items()])
    basis = Basis.of(contexts := givens.encode(x[some]))
    means, spreads = orthonormal(basis.powers(contexts)), orthonormal(basis.splines(contexts))
    guide, targets = Guide(some, means), []
    for name, values in zip(default_names("given", y.shape[1]), y.T, strict=True):
        options = [choose_target(name, values, guide, (None, None), "auto", rng)]
        if not options[0].bins:
            logs = [(Log(0.0, 1.0, values.min() / 1_000),)] if values.min() > 0 else []
            options += [Target(name, standardised(shape, values)) for shape in [(), *logs]]
        scores = [_nll(each, values[some], means, spreads) for each in options]
        # The first may bend the output, to draw in tails that are only the design's or the noise's.
        scores[0] += _BEND_PRICE
        targets.append(options[np.argmin(scores)])
    return TargetColumns(targets), givens


def _kind(values: Floats) -> str:
    """Heavy tails are the design's own. To draw them in would bend what the simulator does."""
    is_log = values.min() > 0 and abs(_skew(np.log(values))) < abs(_skew(values))
    return "log" if is_log else "linear"


def _skew(values: Floats) -> float:
    return float(np.mean(z_scores(values) ** 3))


def _nll(target: Target, values: Floats, means: Floats, spreads: Floats) -> float:
    """Under a normal law whose mean and log spread lie in those bases."""
    u, log_slopes = chain_with_log_slope(np, target.bijections, values)
    sizes = abs(u - u.mean() - means @ (means.T @ u)) + 1e-12
    scaled = sizes / np.exp(spreads @ (spreads.T @ np.log(sizes)))
    return float(np.log(np.mean(scaled**2)) / 2 - np.mean(log_slopes))
