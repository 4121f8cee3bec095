"""Funnels: an autoregressive map whose scales follow one coordinate.

Training takes a control only so far into a funnel's neck, and beyond that the weights have a Pareto
k near 1. This map follows it all the way. A result needs a control, and gets one built to match.
"""

from dataclasses import dataclass, replace

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow import blocks
from switchflow.flow.control import Control, concatenate

_KNOT_LEVELS = (0.1, 0.5, 0.9)
_MARGINAL_LEVELS = (0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99)
_ITERATIONS, _GAUSS_NEWTON_STEPS = 6, 10
_POINTS_PER_UNKNOWN = 3
_WIDEST_LOG_SCALE = 25.0
# Nats per point that the scales must gain to be worth trying.
_LEAST_GAIN = 0.2
# As a control: the most that a log scale changes in one step, and the half-width of that step's
# wedge at its end, in sd. The steps go on past the outer knots by twice the distance between them.
_STEP, _WEDGE, _REACH = 0.25, 1.5, 2.0


@dataclass(frozen=True, eq=False)
class Funnel:
    """u -> (`matrix` @ u + `offset`) / exp(`gains` @ features), and then `control`.

    The features are a linear spline basis of u[`driver`], a coordinate that the first step keeps.
    """

    driver: np.ndarray
    knots: Floats
    matrix: Floats
    offset: Floats
    gains: Floats
    control: Control

    @classmethod
    def fit(cls, u: Floats, weights: Floats) -> "Funnel | None":
        """By maximum likelihood; None if no coordinate sets the others' scales."""
        (n, dim), weights = u.shape, weights / weights.sum()
        mean = weights @ u
        spread = np.sqrt(weights @ (u - mean) ** 2)
        scores = (u - mean) / spread
        covariance = scores.T * weights @ scores + 1e-12 * np.eye(dim)
        sizes = np.log((scores @ np.linalg.inv(np.linalg.cholesky(covariance)).T) ** 2 + 1e-12)
        slopes = scores.T * weights @ sizes
        driver = int(((slopes**2).sum(axis=1) - slopes.diagonal() ** 2).argmax())
        knots = np.quantile(u[:, driver], _KNOT_LEVELS, weights=weights, method="inverted_cdf")
        features = _features(u[:, driver], knots)
        rows, gains, gain = np.eye(dim), np.zeros((dim, features.shape[1])), 0.0
        offset, parents = np.zeros(dim), [driver]
        for j in (j for j in range(dim) if j != driver):
            design = np.column_stack([np.ones(n), scores[:, parents]])
            line, gains[j], nats = _regress(scores[:, j], design, features, weights)
            offset[j], rows[j, parents], gain = -line[0], -line[1:], gain + nats
            parents.append(j)
        matrix = rows / spread
        offset -= matrix @ mean
        matrix[driver], offset[driver] = np.eye(dim)[driver], 0.0
        if not gain > _LEAST_GAIN:
            return None
        return cls(np.array(driver), knots, matrix, offset, gains, Control.identity(dim))

    @np.errstate(all="ignore")
    def refined(self, u: Floats, log_density: Floats) -> "Funnel":
        """By robust least squares on the log density, with any marginal for the driver.

        Weights show the neck only where points have hit it. The density's values at points that
        missed it say where it lies, and how wide it is.
        """
        n, driver = len(u), int(self.driver)
        others = np.delete(np.arange(self.dim), driver)
        design, features = np.column_stack([u, np.ones(n)]), _features(u[:, driver], self.knots)
        marginal = _features(u[:, driver], np.quantile(u[:, driver], _MARGINAL_LEVELS))
        marginal = np.column_stack([marginal, features[:, 1] ** 2])
        lines, gains = np.column_stack([self.matrix, self.offset]), self.gains.copy()
        rows, columns = np.nonzero(lines * (1 - np.eye(*lines.shape)))
        if n < _POINTS_PER_UNKNOWN * (len(rows) + gains.size):
            return self
        # The narrowest hundredth of the points counts as much as the next tenth, or as the rest.
        widths = self._log_scales(u[:, driver]).sum(axis=1)
        weights = 1 / (widths.argsort().argsort() + 3 * self.dim)
        smooth = np.zeros(n)
        for step in range(_GAUSS_NEWTON_STEPS):
            log_scales = (features @ gains.T).clip(-_WIDEST_LOG_SCALE, _WIDEST_LOG_SCALE)
            z = design @ lines.T / np.exp(log_scales)
            errors = log_density + (z * z / 2 + log_scales)[:, others].sum(axis=1) - smooth
            roots = np.sqrt(weights / np.hypot(1, errors) if step else weights)
            by_line = (-z / np.exp(log_scales))[:, rows] * design[:, columns]
            by_gain = ((z * z - 1)[:, others, None] * features[:, None]).reshape(n, -1)
            slopes = np.hstack([by_line, by_gain, marginal]) * roots[:, None]
            gram = slopes.T @ slopes
            gram += np.diag(1e-9 * np.diag(gram) + 1e-300)
            change = np.linalg.solve(gram, (roots * errors) @ slopes)
            if not np.isfinite(change).all():
                return self
            line, growth, rest = np.split(change, [len(rows), -marginal.shape[1]])
            growth = growth.reshape(len(others), -1)
            # The step is linearised, and so holds only while the scales change little.
            rate = 1 / max(abs(features @ growth.T).max(), 1)
            lines[rows, columns] += rate * line
            gains[others] += rate * growth
            smooth += marginal @ rest
        return replace(self, matrix=lines[:, :-1], offset=lines[:, -1], gains=gains)

    @property
    def dim(self) -> int:
        return self.control.dim

    def is_like(self, other: object) -> bool:
        """Whether the coordinates that both lead to mean the same."""
        return isinstance(other, Funnel) and bool(other.driver == self.driver)

    def stretched(self, factor: float) -> "Funnel":
        """The funnel whose draws have the driver that much more spread out."""
        scales = np.where(np.arange(self.dim) == self.driver, 1 / factor, 1.0)
        return self.then(blocks.affine(np.diag(scales)))

    def then(self, other: Control) -> "Funnel":
        return replace(self, control=self.control.then(other))

    def __call__(self, u: Floats) -> Floats:
        return self.forward_and_log_det(u)[0]

    def forward_and_log_det(self, u: Floats) -> tuple[Floats, Floats]:
        log_scales = self._log_scales(u[:, self.driver])
        scaled = (u @ self.matrix.T + self.offset) / np.exp(log_scales)
        z, log_det = self.control.forward_and_log_det(scaled)
        return z, log_det + np.log(self.matrix.diagonal()).sum() - log_scales.sum(axis=1)

    def inverse(self, z: Floats) -> Floats:
        scaled = self.control.inverse(z)
        residuals = scaled * np.exp(self._log_scales(scaled[:, self.driver])) - self.offset
        return np.asarray(np.linalg.solve(self.matrix, residuals.T).T, np.float64)

    def as_control(self) -> Control:
        """Nearly the same map, in steps along the driver.

        Each step gives all that lies past it the scales of its start, so the last one goes first.
        """
        span = _REACH * (self.knots[-1] - self.knots[0])
        fine = np.linspace(self.knots[0] - span, self.knots[-1] + span, 1_000)
        changes = abs(np.diff(self._log_scales(fine), axis=0)).max(axis=1)
        travel = np.r_[0, changes.cumsum()]
        levels = np.interp(np.linspace(0, travel[-1], int(travel[-1] / _STEP) + 2), travel, fine)
        scales, driver = np.exp(self._log_scales(levels)), int(self.driver)
        openings = _WEDGE * scales[1:] / np.maximum(np.diff(levels), 1e-300)[:, None]
        steps = zip(levels[:-1], openings, scales[:-1] / scales[1:], strict=True)
        wedges = [_wedge(driver, *step) for step in steps][::-1]
        first, last = blocks.affine(self.matrix, self.offset), blocks.affine(np.diag(1 / scales[0]))
        return concatenate([first, *wedges, last, self.control])

    def to_arrays(self) -> dict[str, np.ndarray]:
        own = {name: value for name, value in vars(self).items() if name != "control"}
        return own | self.control.to_arrays()

    def _log_scales(self, driver: Floats) -> Floats:
        log_scales = _features(driver, self.knots) @ self.gains.T
        return log_scales.clip(-_WIDEST_LOG_SCALE, _WIDEST_LOG_SCALE)


Flow = Control | Funnel


def flow_of(arrays: dict[str, np.ndarray]) -> Flow:
    """The inverse of `to_arrays`, for either kind. Other arrays are passed over."""
    control = Control(*(arrays[name] for name in ("w", "a", "b", "duration")))
    if "driver" not in arrays:
        return control
    names = "driver", "knots", "matrix", "offset", "gains"
    return Funnel(**{name: arrays[name] for name in names}, control=control)


def _wedge(driver: int, level: float, openings: Floats, factors: Floats) -> Control:
    """Scale each coordinate x by its factor where |x| < its opening times (driver - level)_+.

    Shears bring each face of that wedge to x = 0 in turn, where one piece bends the axis.
    """
    axes, moved = np.eye(len(factors)), factors != 1

    def shear(slopes: Floats) -> Control:
        return Control([slopes * moved], axes[[driver]], [-level])

    bend = Control(np.diag(np.log(factors))[moved], axes[moved], np.zeros(moved.sum()))
    scaled = factors * openings
    return concatenate([shear(openings), bend, shear(-2 * scaled), bend.reversed, shear(scaled)])


def _features(values: Floats, knots: Floats) -> Floats:
    hinges = np.maximum(values[:, None] - knots, 0)
    unit = max(knots[-1] - knots[0], 1e-300)
    return np.column_stack([np.ones(len(values)), (values - knots[0]) / unit, hinges / unit])


def _regress(
    y: Floats, design: Floats, features: Floats, weights: Floats
) -> tuple[Floats, Floats, float]:
    """A line for y, a line in `features` for its log scale, and the nats that the second gains."""
    log_scales, nlls = np.zeros(len(y)), []
    projection = np.linalg.pinv(features.T * weights @ features) @ (features.T * weights)
    for step in range(_ITERATIONS):
        weighted = design.T * (weights * np.exp(-2 * log_scales))
        line = np.linalg.lstsq(weighted @ design, weighted @ y)[0]
        squares = (y - design @ line) ** 2 + 1e-300
        nlls.append(weights @ log_scales + np.log(weights @ (squares / np.exp(2 * log_scales))) / 2)
        if step == 0:
            # For a normal variable, log z^2 has mean -1.27.
            gains = projection @ (np.log(squares) + 1.27) / 2
        else:
            # Fisher scoring, with outliers held back.
            gains += projection @ (np.minimum(squares / np.exp(2 * log_scales), 25) - 1) / 2
        log_scales = (features @ gains).clip(-_WIDEST_LOG_SCALE, _WIDEST_LOG_SCALE)
    return np.asarray(line, np.float64), gains, float(nlls[0] - nlls[-1])
