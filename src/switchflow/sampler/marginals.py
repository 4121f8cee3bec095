"""Each target's mean, sd and quantiles at many contexts, from the same few points of noise."""

from functools import cache

import numpy as np

from switchflow.arrays import Floats
from switchflow.sampler.distribution import Distribution, even_points
from switchflow.sampler.encodings.bins import Levels
from switchflow.sampler.encodings.periodic import PeriodicTarget
from switchflow.sampler.noise import Base, Normal
from switchflow.sampler.summary import Marginal, Request, in_chunks, marginal_of

_VALUES_AT_ONCE = 2**18
# Draws that span fewer steps of a grid than this leave too much of its moments to chance.
_FEW_STEPS = 12
# A fold is ignored where it moves less than this share of the mass beyond the outermost level.
_NEGLIGIBLE = 0.01


def marginals(model: Distribution, y: Floats, request: Request) -> list[Marginal]:
    """Of every target that is a number. A single one without a fold has exact quantiles."""
    if model.dim > 1:
        return _from_draws(model, y, request)
    levels, folds = request.levels, model.targets.folds
    if request.moments:
        [found] = _from_draws(model, y, request)
        return [found if folds else found._replace(quantiles=model.quantile(levels, y)[..., 0])]
    # Most contexts lie so far from a bound that hardly any of their mass is folded.
    quantiles = model.unfolded_quantile(levels, y)[..., 0]
    if folds:
        near = model.folded_share(y) > _NEGLIGIBLE * request.tail
        quantiles[near] = _from_draws(model, y[near], request)[0].quantiles
    return [Marginal(unknown := np.full(len(y), np.nan), unknown, quantiles)]


def _from_draws(model: Distribution, y: Floats, request: Request) -> list[Marginal]:
    columns, z = model.targets.columns, even_noise(model.base, request.count(model.dim), model.dim)
    is_countable = model.dim == 1 and not isinstance(columns[0], PeriodicTarget)

    def of_chunk(y: Floats) -> list[Marginal]:
        draws = model.push(z, y).transpose(2, 0, 1)
        pairs = zip(columns, draws, strict=True)
        found = [marginal_of(c, values, request.levels) for c, values in pairs if not c.labels]
        if is_countable and columns[0].bins and request.moments:
            _count_masses(model, y, draws[0], found[0])
        return found

    return in_chunks(of_chunk, y, _VALUES_AT_ONCE // z.size)


@cache
def even_noise(base: Base, count: int, dim: int) -> Floats:
    """Sobol points of the base. Few in many axes are correlated, so normal ones are whitened."""
    z = base.quantile(even_points(count, dim))
    if not (isinstance(base, Normal) and 1 < dim <= count / 2):
        return z
    variances, axes = np.linalg.eigh(z.T @ z / count)
    return z @ (axes / np.sqrt(variances)) @ axes.T


def _count_masses(model: Distribution, y: Floats, draws: Floats, marginal: Marginal) -> None:
    """Where a single target takes few values, as a flag does, put in their exact moments."""
    bins = model.targets.bins[0]
    if isinstance(bins, Levels):
        rows, values = np.arange(len(y)), np.tile(bins.values, (len(y), 1))
    elif bins.grid:
        step, first, last = bins.grid.spacing, draws.min(axis=1), draws.max(axis=1)
        rows = np.flatnonzero((spans := np.rint((last - first) / step)) < _FEW_STEPS)
        # One more value on each side takes the tail that no draw reached.
        steps = np.minimum(np.arange(-1, spans[rows].max(initial=0) + 2), spans[rows, None] + 1)
        values = first[rows, None] + step * steps
    else:
        return
    below = model.cdf(values.reshape(-1, 1), y[rows].repeat(values.shape[1], axis=0))
    below = np.where(values < values[:, -1:], below.reshape(values.shape), 1.0)
    masses = np.diff(below, prepend=0.0)
    marginal.mean[rows] = mean = (masses * values).sum(axis=1)
    marginal.sd[rows] = np.sqrt((masses * (values - mean[:, None]) ** 2).sum(axis=1).clip(0))
