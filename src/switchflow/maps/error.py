"""How far a flow is from a map: in L^p, and between the pushforwards in total variation."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, whole_number
from switchflow.flow.control import Control
from switchflow.kernels.pieces import flow
from switchflow.maps.density import Density, as_density
from switchflow.maps.distance import BATCHES, Cloud, Move, largest_distance
from switchflow.maps.domain import Domain, Function, Seed
from switchflow.maps.target import TargetMap

POINTS = 2**15
# The share by which the pieces, run one by one, may err more than the look-up without a report.
_VISIBLE = 0.02

MoveBack = Callable[[Floats], tuple[Floats, Floats]]


@dataclass(frozen=True)
class Distances:
    """The two errors that a tolerance bounds, for x drawn from a density rho on a domain.

    Attributes:
        lp: (E |phi(x) - flow(x)|^p)^(1/p), with the Euclidean norm, in the units of phi.
        tv: The integral of |phi#rho - flow#rho| over all of R^d, from 0 to 2.
        lp_stderr, tv_stderr: Their sampling errors. Three of them cover 99.7% of the cases.
    """

    lp: float
    tv: float
    lp_stderr: float
    tv_stderr: float
    p: float

    def __str__(self) -> str:
        return (
            f"L{self.p:g} error {self.lp:.3g} ± {self.lp_stderr:.1g}, "
            f"TV error {self.tv:.3g} ± {self.tv_stderr:.1g}"
        )

    @property
    def bound(self) -> float:
        """The larger error plus twice its sampling error: the least tolerance that is met."""
        return max(self.lp + 2 * self.lp_stderr, self.tv + 2 * self.tv_stderr)


@dataclass(frozen=True)
class Errors(Distances):
    """The distances between a map and a flow, with those that leave the density out.

    Attributes:
        lp_domain: (int |phi - flow|^p dx)^(1/p) over the domain, the norm of equation (1.4).
        lp_domain_stderr: Its sampling error.
        sup: The largest |phi - flow| that a search of the domain found: the sup norm, from below.
    """

    lp_domain: float
    lp_domain_stderr: float
    sup: float


class Yardstick:
    """A map's values on one set of points, kept to measure many controls against."""

    def __init__(
        self, target: TargetMap, density: Density, p: float, seed: Seed, points: int = POINTS
    ) -> None:
        self.target, self.density, self.p = target, density, checked_exponent(p)
        self._rng = np.random.default_rng(seed)
        points = whole_number(points, "points", least=BATCHES)
        self._cloud = Cloud(target, density, points, self._rng)
        # The log-density of the map's pushforward at each image, up to the density's constant.
        self._pushed = density.log(self._cloud.x) - target.log_det(self._cloud.x)

    def measure(self, control: Control) -> Distances:
        """The two errors, as quickly as they can be had."""
        return self._distances(control, control, control.inverse_and_log_det)[0]

    def tv(self, control: Control) -> tuple[float, float]:
        """The TV error alone, and its sampling error."""
        return self._tv(control.inverse_and_log_det)

    def report(self, control: Control) -> Errors:
        """All the errors. They hold for the look-up of long runs, and for the pieces one by one."""
        if not isinstance(control, Control):
            raise TypeError(f"control must be a Control, not {type(control).__name__}")
        if control.dim != self.target.dim:
            raise ValueError(
                f"the control has dimension {control.dim}, and the domain {self.target.dim}"
            )
        errors = self._errors(control, control, control.inverse_and_log_det)
        back = _one_by_one(control.reversed)
        if not self._drifts(control, back, errors.tv):
            return errors
        # Millions of pieces take a minute over all the points, so a share of them goes first.
        rows, forward = slice(int(min(64 / max(errors.tv, 1e-9), 8192))), _one_by_one(control)
        if self._fills_less(control, back, errors, rows):
            tv, stderr = max((errors.tv, errors.tv_stderr), self._tv(back))
            errors = replace(errors, tv=tv, tv_stderr=stderr)
        if not self._lands_farther(control, forward, errors, rows):
            return errors
        raw = self._errors(control, lambda x: forward(x)[0], control.inverse_and_log_det)
        ways, worst = (asdict(errors), asdict(raw)), {"sup": max(errors.sup, raw.sup)}
        for name in "lp", "lp_domain":
            pairs = [(way[name], way[f"{name}_stderr"]) for way in ways]
            worst[name], worst[f"{name}_stderr"] = max(pairs)
        return replace(errors, **worst)

    def _drifts(self, control: Control, back: MoveBack, tv: float) -> bool:
        """Whether the pieces, run one by one, could have errors that differ from the look-up's.

        Cells are about tv / 3 wide, and a drift of a share of one adds four times that share to TV.
        """
        y = self._cloud.y[:: max(len(self._cloud.y) // 128, 1)]
        drift = abs(back(y)[0] - control.inverse(y)) / self.target.domain.widths
        return bool(np.quantile(drift.max(axis=1), 0.75) > max(0.003 * tv**2, 1e-12))

    def _fills_less(self, control: Control, back: MoveBack, errors: Errors, rows: slice) -> bool:
        """Whether, on these points, the pieces add visibly to the look-up's TV error."""
        more = self._unfilled(back, rows) - self._unfilled(control.inverse_and_log_det, rows)
        visible = max(errors.tv_stderr, _VISIBLE * errors.tv)
        return not np.mean(self._cloud.weights[rows] * more) <= visible

    def _lands_farther(self, control: Control, run: MoveBack, errors: Errors, rows: slice) -> bool:
        """The same for the L^p error."""
        x, y, weights = self._cloud.x[rows], self._cloud.y[rows], self._cloud.weights[rows]
        with np.errstate(all="ignore"):
            raw, looked_up = (
                np.mean(weights * (np.linalg.norm(moved - y, axis=1) / errors.lp) ** self.p)
                for moved in (run(x)[0], control(x))
            )
        return not raw <= looked_up + _VISIBLE * self.p

    def _errors(self, control: Control, move: Move, back: MoveBack) -> Errors:
        distances, worst = self._distances(control, move, back)
        lp, stderr, domain = distances.lp, distances.lp_stderr, self.target.domain
        if not self.density.is_uniform:
            even = Cloud(self.target, Density(None, domain), len(self._cloud.x), self._rng)
            lp, stderr, others = even.lp(control, move, self.p)
            worst = np.vstack([worst, others])
        size = float(domain.fill ** (1 / self.p) * (domain.widths ** (1 / self.p)).prod())
        sup = largest_distance(self.target, move, worst)
        return Errors(
            **asdict(distances), lp_domain=size * lp, lp_domain_stderr=size * stderr, sup=sup
        )

    def _distances(self, control: Control, move: Move, back: MoveBack) -> tuple[Distances, Floats]:
        lp, lp_stderr, worst = self._cloud.lp(control, move, self.p)
        tv, tv_stderr = self._tv(back)
        return Distances(lp, tv, lp_stderr, tv_stderr, self.p), worst

    def _tv(self, back: MoveBack) -> tuple[float, float]:
        """Twice the target's mass that the flow leaves unfilled, wherever it put that mass.

        The integrand is bounded, so a strip adds no more than twice its own mass.
        """
        return self._cloud.mean(self._unfilled(back, slice(None)))

    def _unfilled(self, back: MoveBack, rows: slice) -> Floats:
        origins, log_det = back(self._cloud.y[rows])
        with np.errstate(all="ignore"):
            filled = np.nan_to_num(np.exp(self.density.log(origins) + log_det - self._pushed[rows]))
        return 2 * (1 - np.minimum(filled, 1))


def _one_by_one(control: Control) -> MoveBack:
    """The flow and its log det with no look-up, in stretches of pieces that stay in the cache."""
    programs = [control[k : k + 2**13].program for k in range(0, len(control), 2**13)]

    def move(x: Floats) -> tuple[Floats, Floats]:
        total = np.zeros(len(x))
        for program in programs:
            x, log_det = flow(program, x, True)
            total += log_det
        return x, total

    return move


def measure(
    phi: Function,
    control: Control,
    domain: ArrayLike | Domain,
    density: Any = None,
    p: float = 2,
    *,
    log_density: Function | None = None,
    jacobian: Function | None = None,
    inverse: Function | None = None,
    seed: int = 0,
    points: int = POINTS,
) -> Errors:
    """The L^p, sup and total-variation errors of a control's flow against the map `phi`.

    Args:
        phi: A one-to-one, piecewise smooth map, from (n, d) points to (n, d) points. It is called
            only in `domain`.
        control: The weights whose flow is measured.
        domain: A (low, high) per axis, or a list of such boxes.
        density: The law of x, as for `construct`. By default it is uniform.
        log_density: The same, by its logarithm.
        p: The exponent, at least 1.
        jacobian: That of `phi`, as for `construct`.
        inverse: That of `phi`, as for `construct`.
        seed: Fixes the points.
        points: How many. More give smaller sampling errors.
    """
    domain = Domain(domain)
    base, target = (
        as_density(density, log_density, domain),
        TargetMap(phi, domain, jacobian, inverse),
    )
    target.require_injective()
    return Yardstick(target, base, p, seed, points).report(control)


def checked_exponent(p: float) -> float:
    if not 1 <= p < np.inf:
        raise ValueError(f"p must be a finite number of at least 1, not {p}")
    return float(p)
