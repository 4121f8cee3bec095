"""Increasing maps of one column onto the real line.

Each is written against an array namespace `xp`, so NumPy, PyTorch and ONNX run the same lines.
Parameters are floats, or (k, 1) arrays that stand for k columns at once.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from switchflow.kernels import elementary

Array = Any

# sinh and exp of this, times any sane scale, stay finite.
_MAX_EXPONENT = 500.0
_HUGE = 1e300


class Bijection(Protocol):
    def forward(self, xp: Any, x: Array) -> Array:
        """From the data's side to the flow's."""

    def log_slope(self, xp: Any, x: Array) -> Array:
        """The log of the derivative of `forward` at x."""

    def inverse(self, xp: Any, u: Array) -> Array:
        """From the flow's side to the data's."""

    def describe(self) -> str:
        """A few words for `info`; none for a step that every column has."""


@dataclass(frozen=True)
class Standard:
    """(x - centre) / scale."""

    centre: float
    scale: float

    def forward(self, xp: Any, x: Array) -> Array:
        return (x - self.centre) / self.scale

    def log_slope(self, xp: Any, x: Array) -> Array:
        return -xp.log(self.scale + xp.asarray(0.0, dtype=xp.float64))

    def inverse(self, xp: Any, u: Array) -> Array:
        return u * self.scale + self.centre

    def describe(self) -> str:
        return ""


@dataclass(frozen=True)
class Asinh:
    """asinh((x - centre) / scale): linear within `scale` of the centre, a logarithm far from it.

    Centred at one end of the data it straightens a skew; centred in the middle, heavy tails.
    """

    centre: float
    scale: float

    def forward(self, xp: Any, x: Array) -> Array:
        return hyperbolic(xp).asinh((x - self.centre) / self.scale)

    def log_slope(self, xp: Any, x: Array) -> Array:
        # hypot(offset, scale), without overflow and without a function that ONNX lacks.
        offset = x - self.centre
        size = abs(offset) + self.scale
        return -xp.log(size * xp.sqrt((offset / size) ** 2 + (self.scale / size) ** 2))

    def inverse(self, xp: Any, u: Array) -> Array:
        return (
            hyperbolic(xp).sinh(xp.clip(u, -_MAX_EXPONENT, _MAX_EXPONENT)) * self.scale
            + self.centre
        )

    def describe(self) -> str:
        return f"log-like beyond {self.scale:.3g} from {self.centre:.6g}"


@dataclass(frozen=True)
class Log:
    """The log of the distance from a bound. `side` is 1 for a lower bound and -1 for an upper.

    A value on the bound counts as lying `margin` inside, where its density is finite and ordinary.
    """

    bound: float
    side: float
    margin: float

    def forward(self, xp: Any, x: Array) -> Array:
        return self.side * xp.log(self._distance(xp, x))

    def log_slope(self, xp: Any, x: Array) -> Array:
        return -xp.log(self._distance(xp, x))

    def inverse(self, xp: Any, u: Array) -> Array:
        exponent = xp.clip(self.side * u, -_MAX_EXPONENT, _MAX_EXPONENT)
        return self.bound + self.side * xp.exp(exponent)

    def describe(self) -> str:
        return "log scale"

    def _distance(self, xp: Any, x: Array) -> Array:
        return _inside(xp, self.side * (x - self.bound), self.margin)


@dataclass(frozen=True)
class InverseSoftplus:
    """Opens one bound: a logarithm within `width` of it and linear further in (softplus, inverted).

    `side` and `margin` are as for `Log`.
    """

    bound: float
    side: float
    width: float
    margin: float

    def forward(self, xp: Any, x: Array) -> Array:
        depth = _inside(xp, self.side * (x - self.bound), self.margin) / self.width
        return self.side * (depth + xp.log(-xp.expm1(-depth)))

    def log_slope(self, xp: Any, x: Array) -> Array:
        depth = _inside(xp, self.side * (x - self.bound), self.margin) / self.width
        return -xp.log(-xp.expm1(-depth) * self.width)

    def inverse(self, xp: Any, u: Array) -> Array:
        return self.bound + self.side * self.width * _softplus(xp, self.side * u)

    def describe(self) -> str:
        return f"log-like within {self.width:.3g} of the bound"


@dataclass(frozen=True)
class SoftLogit:
    """`InverseSoftplus` at two bounds. A `width` far above high - low gives the logit."""

    low: float
    high: float
    width: float
    margin: float

    def forward(self, xp: Any, x: Array) -> Array:
        below, above = self._open_shares(xp, x)
        return (x - self.low) / self.width + xp.log(below / above)

    def log_slope(self, xp: Any, x: Array) -> Array:
        below, above = self._open_shares(xp, x)
        return xp.log((1 / below + 1 / above - 1) / self.width)

    def inverse(self, xp: Any, u: Array) -> Array:
        span = (self.high - self.low) / self.width
        grown = xp.exp(xp.clip(u, -_MAX_EXPONENT, _MAX_EXPONENT))
        far = xp.exp(xp.asarray(-span, dtype=xp.float64))
        # softplus(u) - softplus(u - span), in one logarithm; span is at most a few hundred.
        return self.low + self.width * xp.log1p(grown * (1 - far) / (1 + grown * far))

    def describe(self) -> str:
        return f"log-like within {self.width:.3g} of the bounds"

    def _open_shares(self, xp: Any, x: Array) -> tuple[Array, Array]:
        below, above = (_inside(xp, gap, self.margin) for gap in (x - self.low, self.high - x))
        return -xp.expm1(below / -self.width), -xp.expm1(above / -self.width)


@dataclass(frozen=True)
class LogTails:
    """The identity from `low` to `high` and a logarithm beyond, which draws outliers in.

    Most batches lie within. A library can see that, though a graph that is being built cannot.
    """

    low: float
    high: float
    scale: float

    def forward(self, xp: Any, x: Array) -> Array:
        inside = xp.clip(x, self.low, self.high)
        if isinstance(xp, ModuleType) and (inside == x).all():
            return x
        beyond = xp.clip(x - inside, -_HUGE, _HUGE)
        return inside + self.scale * hyperbolic(xp).asinh(beyond / self.scale)

    def log_slope(self, xp: Any, x: Array) -> Array:
        return Asinh(0.0, 1.0).log_slope(xp, (x - xp.clip(x, self.low, self.high)) / self.scale)

    def inverse(self, xp: Any, u: Array) -> Array:
        inside = xp.clip(u, self.low, self.high)
        if isinstance(xp, ModuleType) and (inside == u).all():
            return u
        return inside + Asinh(0.0, self.scale).inverse(xp, (u - inside) / self.scale)

    def describe(self) -> str:
        return ""


@dataclass(frozen=True)
class Reach:
    """The inverse of `LogTails`, to follow a logarithm.

    The flow's tails are power laws, and their exponentials would be absurd draws with no mean.
    With this, a draw beyond the data's reach grows only as fast as the flow's output does.
    """

    low: float
    high: float
    scale: float

    def forward(self, xp: Any, x: Array) -> Array:
        return self._tails.inverse(xp, x)

    def log_slope(self, xp: Any, x: Array) -> Array:
        beyond = (x - xp.clip(x, self.low, self.high)) / self.scale
        return xp.log(xp.cosh(xp.clip(beyond, -_MAX_EXPONENT, _MAX_EXPONENT)))

    def inverse(self, xp: Any, u: Array) -> Array:
        return self._tails.forward(xp, u)

    def describe(self) -> str:
        return ""

    @property
    def _tails(self) -> LogTails:
        return LogTails(self.low, self.high, self.scale)


@dataclass(frozen=True)
class Gap:
    """Shrinks an empty stretch between `edge` and `far` to `length`, so that draws skip it.

    `side` is 1 if it lies above the data and -1 if below. The data's own side does not move.
    """

    edge: float
    far: float
    length: float
    side: float

    def forward(self, xp: Any, x: Array) -> Array:
        return self._resized(xp, x, abs(self.far - self.edge), self.length)

    def log_slope(self, xp: Any, x: Array) -> Array:
        ratio = xp.log(xp.asarray(self.length / abs(self.far - self.edge), dtype=xp.float64))
        return ratio * ((x - self.edge) * (self.far - x) > 0)

    def inverse(self, xp: Any, u: Array) -> Array:
        return self._resized(xp, u, self.length, abs(self.far - self.edge))

    def describe(self) -> str:
        return ""

    def _resized(self, xp: Any, x: Array, old: float, new: float) -> Array:
        depth = xp.clip(self.side * (x - self.edge), 0.0, None)
        within = xp.clip(depth, None, old)
        return xp.where(
            depth > 0, self.edge + self.side * (within * (new / old) + (depth - within)), x
        )


def hyperbolic(xp: Any) -> Any:
    """Where a namespace has its fastest `sinh` and `asinh`."""
    return elementary if xp is np else xp


def _inside(xp: Any, distance: Array, margin: float) -> Array:
    return xp.where(distance > 0, distance, margin)


def _softplus(xp: Any, u: Array) -> Array:
    return xp.clip(u, 0.0, None) + xp.log1p(xp.exp(-abs(u)))


def chain_forward(xp: Any, bijections: tuple[Bijection, ...], x: Array) -> Array:
    """Apply the bijections in turn."""
    for bijection in bijections:
        x = bijection.forward(xp, x)
    return x


def chain_with_log_slope(
    xp: Any, bijections: tuple[Bijection, ...], x: Array
) -> tuple[Array, Array]:
    """Apply the bijections in turn, and add up their log slopes, which broadcast against x."""
    log_slope = 0.0
    for bijection in bijections:
        log_slope, x = log_slope + bijection.log_slope(xp, x), bijection.forward(xp, x)
    return x, log_slope


def chain_inverse(xp: Any, bijections: tuple[Bijection, ...], u: Array) -> Array:
    """Undo the bijections, last first."""
    for bijection in reversed(bijections):
        u = bijection.inverse(xp, u)
    return u
