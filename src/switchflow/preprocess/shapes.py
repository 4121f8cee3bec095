"""Choosing the bijections that make a numeric column most nearly Gaussian."""

from collections.abc import Iterator

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.sampler.encodings.bijections import (
    Asinh,
    Bijection,
    InverseSoftplus,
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
_WALL_CREDIT = 0.4
_FEW_TARGETS = 4
_SIGN_CREDIT = 0.03
# A value is an outlier this many times further from the median than 99% of the others.
_OUTLIER = 10
# The widths of a bound's wall to try, over the column's spread. The plainest is this share of the
# conditional spread: a wall wider than that bends its shape.
WALL_WIDTHS = (0.04, 0.12, 0.35, 1.0, 10.0)
PLAIN_WALL = 0.08


def core_rows(values: Floats) -> Mask:
    """All but the few values that lie absurdly far from the rest."""
    distance = abs(values - np.median(values))
    moved = distance[distance > 0]
    if len(moved) < 20:
        return np.ones(len(values), dtype=bool)
    return distance <= _OUTLIER * np.quantile(moved, min(0.99, 1 - 3 / len(moved)), method="lower")


def candidates(
    values: Floats, kind: str, low: float | None = None, high: float | None = None, local: float = 1
) -> list[Chain]:
    """The bijections to try on a column, the plainest first. Each opens the bounds that are given.

    `local` is the spread of the conditional distribution, over that of the column.
    """
    if low is not None or high is not None:
        return list(_bounded(values, kind, low, high, (PLAIN_WALL * local, *WALL_WIDTHS)))
    skewed = [*_from_an_end(values, +1), *_from_an_end(values, -1)]
    heavy = list(_from_the_middle(values))
    forced: dict[str, list[Chain]] = {"linear": [()], "log": skewed, "heavy": heavy}
    return forced.get(kind, [(), *heavy, *skewed])


def one_signed_candidates(values: Floats, side: int) -> list[Chain]:
    """Bijections that keep the draws of a positive (`side` 1) or negative (-1) column so."""
    widths = np.quantile(abs(values), [0.1, 0.5])
    walls = ((InverseSoftplus(0.0, side, float(width), _margin(values, 0.0)),) for width in widths)
    return [(_log(values, 0.0, side),), *walls]


def best_bijections(
    values: Floats,
    options: list[Chain],
    credit: float,
    basis: Floats | None = None,
    targets: int = 1,
) -> Chain:
    """The option with the best Gaussian likelihood, Jacobian included. The first is favoured.

    With an orthonormal `basis` of regressors, it is the likelihood of what they leave unexplained.
    `targets` is the number of columns that will share the flow.
    """
    scores = np.empty(len(options))
    for i, bijections in enumerate(options):
        mapped, log_slope = chain_with_log_slope(np, bijections, values)
        residual = centred = mapped - mapped.mean()
        if basis is not None:
            residual = centred - basis @ (basis.T @ centred)
        scores[i] = np.mean(log_slope) - np.log(_spread(residual))
        if i == 0 and bijections:
            # Where regression explains little, a wide wall wins merely by making a flat prior look
            # Gaussian, and it bends the thin shapes that the flow would go on to find. But a flow
            # with many targets has too few pieces to straighten all their narrow walls.
            unexplained = (_spread(residual) / _spread(centred)) ** 2
            scores[i] += _WALL_CREDIT * (0.04 + unexplained) * min(_FEW_TARGETS / targets, 1) ** 2
        elif i == 0:
            scores[i] += credit
        elif not options[0] and isinstance(bijections[0], Log | InverseSoftplus):
            scores[i] += _SIGN_CREDIT
    return options[int(np.nanargmax(scores))]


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


def _bounded(
    values: Floats, kind: str, low: float | None, high: float | None, shares: tuple[float, ...]
) -> Iterator[Chain]:
    spread = _spread(values - values.mean())
    if low is not None and high is not None:
        widths = sorted(
            {max(min(share * spread, 3 * (high - low)), (high - low) / 400) for share in shares}
        )
        opened: list[Chain] = [
            (SoftLogit(low, high, width, _margin(values, low, high)),) for width in widths
        ]
    else:
        bound, side = (low, 1) if high is None else (high, -1)
        assert bound is not None
        opened = [
            (InverseSoftplus(bound, side, share * spread, _margin(values, bound)),)
            for share in shares
        ]
        opened.append((_log(values, bound, side),))
    if kind == "linear":
        yield opened[0]
    elif kind == "log":
        yield opened[-1]
    else:
        if kind != "heavy":
            yield from opened
        for further in candidates(chain_forward(np, opened[0], values), kind):
            if further:
                yield (*opened[0], *further)
