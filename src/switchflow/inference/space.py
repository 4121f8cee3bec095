"""The parameters on the flow's side, where they are unbounded and the prior has unit spread."""

import numpy as np

from switchflow.arrays import Floats
from switchflow.data.arguments import default_names
from switchflow.laws import Law
from switchflow.sampler.encodings.bijections import (
    Asinh,
    Bijection,
    Log,
    SoftLogit,
    Standard,
    chain_forward,
)
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.encodings.sides import TargetColumns

_DRAWS = 4_000
_NORMAL_IQR = 1.349
_TINY = float(np.finfo(float).tiny)


class Space:
    """A prior, and the encodings of its parameters. Those go into a model file; a law could not."""

    def __init__(self, prior: Law) -> None:
        self.prior, self.dim = prior, prior.dim
        self.names = prior.names or tuple(default_names("x", prior.dim))
        draws = self._inside(prior.sample(_DRAWS, 0))
        sides = zip(self.names, draws.T, prior.low.tolist(), prior.high.tolist(), strict=True)
        self.columns = TargetColumns([_column(*side) for side in sides])

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        """Encoded draws from the prior."""
        return self.encode(self.prior.sample(n, rng))

    def encode(self, x: Floats) -> Floats:
        return self.columns.encode(self._inside(x))[0]

    def decode(self, u: Floats) -> Floats:
        return self._inside(self.columns.decode(u))

    def log_prior(self, u: Floats) -> Floats:
        """The prior's log density on the flow's side."""
        x = self.decode(u)
        with np.errstate(all="ignore"):
            values = self.prior.log_prob(x) - self.columns.encode(x)[1]
        return np.where(np.isfinite(values), values, -np.inf)

    def _inside(self, x: Floats) -> Floats:
        """Rounding must not reach a bound, where a likelihood is often not defined."""
        low, high = self.prior.low, self.prior.high
        return x.clip(np.nextafter(low + _TINY, np.inf), np.nextafter(high - _TINY, -np.inf))


def _column(name: str, draws: Floats, low: float, high: float) -> Target:
    standard = _standard(draws, name)
    opening: tuple[Bijection, ...] = ()
    if np.isfinite([low, high]).all():
        # Linear in the middle, so that a Gaussian posterior stays one.
        opening = (SoftLogit(low, high, (high - low) / 8, _TINY),)
    elif np.isfinite(low) or np.isfinite(high):
        opening = (Log(low, 1.0, _TINY) if np.isfinite(low) else Log(high, -1.0, _TINY),)
    elif abs(standard.forward(np, draws)).max() > 12:
        opening = (Asinh(standard.centre, 2 * standard.scale),)
    bijections = (*opening, _standard(chain_forward(np, opening, draws), name))
    ends = [end if np.isfinite(end) else None for end in (low, high)]
    return Target(name, bijections, low=ends[0], high=ends[1])


def _standard(draws: Floats, name: str) -> Standard:
    lower, median, upper = np.quantile(draws, [0.25, 0.5, 0.75]).tolist()
    if not 0 < upper - lower < np.inf:
        raise ValueError(f"the prior of {name} has no spread: fix that parameter in the function")
    return Standard(median, (upper - lower) / _NORMAL_IQR)
