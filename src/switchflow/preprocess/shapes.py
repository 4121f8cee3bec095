"""Choosing the bijections that make a numeric column most nearly Gaussian."""

from collections.abc import Iterator

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.sampler.encodings.bijections import (
    Asinh,
    Bijection,
    Log,
    LogTails,
    Reach,
    SoftLogit,
    Standard,
    chain_forward,
    chain_with_log_slope,
)

Chain = tuple[Bijection, ...]

# Nats per row that a bijection must gain over leaving the column as it is. A context needs no
# Gaussian shape, only a workable range, and a bijection would bend a straight-line relation.
TARGET_CREDIT = 0.05
CONTEXT_CREDIT = 0.25
_SIGN_CREDIT = 0.03
# A value is an outlier this many times further from the median than 99% of the others.
_OUTLIER = 10
# Values pile up at a bound if this share of them lies four times nearer than even ones would.
_PILED_SHARE = 0.05


def core_rows(values: Floats) -> Mask:
    """All but the few values that lie absurdly far from the rest."""
    distance = abs(values - np.median(values))
    moved = distance[distance > 0]
    if len(moved) < 20:
        return np.ones(len(values), dtype=bool)
    return distance <= _OUTLIER * np.quantile(moved, min(0.99, 1 - 3 / len(moved)), method="lower")


def candidates(
    values: Floats, kind: str, low: float | None = None, high: float | None = None
) -> list[Chain]:
    """The bijections to try on a column with those bounds, the plainest first."""
    skewed = [*_from_an_end(values, +1), *_from_an_end(values, -1), *_bounded(values, low, high)]
    heavy = list(_from_the_middle(values))
    forced: dict[str, list[Chain]] = {"linear": [()], "log": skewed, "heavy": heavy}
    return forced.get(kind, [(), *heavy, *skewed])


def best_bijections(
    values: Floats,
    options: list[Chain],
    credit: float,
    basis: Floats | None = None,
) -> Chain:
    """The option with the best Gaussian likelihood, Jacobian included. The first is favoured.

    With an orthonormal `basis` of regressors, it is the likelihood of what they leave unexplained.
    """
    scores = np.empty(len(options))
    for i, bijections in enumerate(options):
        mapped, log_slope = chain_with_log_slope(np, bijections, values)
        residual = mapped - mapped.mean()
        if basis is not None:
            residual = residual - basis @ (basis.T @ residual)
        scores[i] = np.mean(log_slope) - np.log(_spread(residual))
        if i == 0:
            scores[i] += credit
        elif not options[0] and isinstance(bijections[0], Log):
            scores[i] += _SIGN_CREDIT
    return options[int(np.nanargmax(scores))]


def basis_of(contexts: Floats) -> Floats | None:
    """An orthonormal basis of the centred contexts, unless there are too few rows to regress."""
    if not 0 < contexts.shape[1] < len(contexts) / 2:
        return None
    centred = contexts - contexts.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    kept = variances > 1e-10 * variances[-1]
    return centred @ (axes[:, kept] / np.sqrt(variances[kept]))


def standardised(bijections: Chain, core: Floats) -> Chain:
    """The bijections, followed by the step that gives the core values mean 0 and spread 1."""
    mapped = chain_forward(np, bijections, core)
    return (*bijections, Standard(float(mapped.mean()), _spread(mapped - mapped.mean())))


def with_tails(bijections: Chain, core: Floats, scale: float) -> Chain:
    """Standardising bijections, followed by logarithmic tails from two spreads beyond the core."""
    low, high = chain_forward(np, bijections, np.array([core.min(), core.max()]))
    return (*bijections, LogTails(float(low - 2), float(high + 2), scale))


def with_reach(bijections: Chain, values: Floats, stretch: float) -> Chain:
    """Standardising bijections that hold a logarithm, followed by the limit on their draws' growth.

    `stretch` is how many units of that logarithm make one spread.
    """
    low, high = chain_forward(np, bijections, np.array([values.min(), values.max()]))
    return (*bijections, Reach(float(low - 0.5), float(high + 0.5), max(1 / stretch, 0.25)))


def _spread(centred: Floats) -> float:
    """The root mean square, without overflow, and never zero."""
    peak = abs(centred).max()
    return float(peak * np.sqrt(np.mean((centred / peak) ** 2))) if peak > 0 else 1e-300


def _from_the_middle(values: Floats) -> Iterator[Chain]:
    centre = float(np.median(values))
    distance = abs(values - centre)
    typical = float(np.median(distance[distance > 0]))
    for share in (4.0, 2.0, 1.0, 0.3):
        yield (Asinh(centre, share * typical),)


def _from_an_end(values: Floats, side: int) -> Iterator[Chain]:
    end = float(values.min() if side > 0 else values.max())
    distance = abs(values - end)
    for scale in np.quantile(distance[distance > 0], [0.01, 0.1, 0.5]):
        yield (Asinh(end, float(scale)),)


def _log(values: Floats, bound: float, side: int) -> Log:
    return Log(bound, side, _margin(values, bound))


def _margin(values: Floats, *bounds: float) -> float:
    """How far inside a value on a bound is put: about as near as other values come to one."""
    distance = np.min([abs(values - bound) for bound in bounds], axis=0)
    distance = distance[distance > 0] if distance.any() else np.array([np.ptp(values) / 1000])
    return float(min(np.quantile(distance, 0.001), np.ptp(values) / 1000))


def _bounded(values: Floats, low: float | None, high: float | None) -> Iterator[Chain]:
    """Logarithms, for values that span decades towards one bound or towards both."""
    for bound, side in ((low, +1), (high, -1)):
        if bound is not None:
            yield (_log(values, bound, side),)
    if low is None or high is None:
        return
    span, rounding = high - low, 1e-12 * max(abs(low), abs(high))
    gaps = np.quantile([values - low, high - values], _PILED_SHARE, axis=1)
    if gaps.max() < span * _PILED_SHARE / 4:
        # A logit between points just outside the bounds, which leaves them a finite density.
        for below, above in (gaps.clip(rounding), (gaps / 100).clip(rounding)):
            yield (SoftLogit(float(low - below), float(high + above), 3 * span, rounding),)
