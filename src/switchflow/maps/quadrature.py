"""A density on a box as a chain of one-dimensional conditionals, by adaptive Gauss quadrature.

On each panel the square root of the density is taken as the polynomial through Gauss-Legendre
nodes. Its square is never negative and the same nodes integrate it exactly, so every distribution
function increases, and has the interpolated density as its exact derivative.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre
from scipy.optimize.elementwise import find_root

from switchflow.arrays import Floats, Integers
from switchflow.maps.density import Density
from switchflow.maps.domain import show

ORDER = 8
FIRST_PANELS = {1: 256, 2: 16, 3: 8, 4: 4}
"""Panels per axis before any is split, in each dimension that a tensor grid can afford."""

_MOST_POINTS = 2**24
_CHUNK = 2**15
# Shares of a polynomial's energy in its two highest degrees: where to stop, and where to refuse.
_RESOLVED, _UNRESOLVED = 1e-11, 2e-3

_NODES, _WEIGHTS = legendre.leggauss(ORDER)
_TO_SERIES = np.linalg.inv(legendre.legvander(_NODES, ORDER - 1))
_TO_TAIL = _TO_SERIES[-2:] * np.sqrt(2 / (2 * np.arange(ORDER - 2, ORDER) + 1))[:, None]
_FINE = legendre.leggauss(2 * ORDER - 1)[0]
_TO_FINE = legendre.legvander(_FINE, ORDER - 1) @ _TO_SERIES
_TO_INTEGRAL = legendre.legint(np.linalg.inv(legendre.legvander(_FINE, 2 * ORDER - 2)), lbnd=-1)


@dataclass(frozen=True)
class Panels:
    """Consecutive intervals of one axis, with `ORDER` nodes in each."""

    edges: Floats

    def __len__(self) -> int:
        return len(self.edges) - 1

    @cached_property
    def halves(self) -> Floats:
        return np.diff(self.edges) / 2

    @cached_property
    def nodes(self) -> Floats:
        return (self.edges[:-1, None] + np.outer(self.halves, _NODES + 1)).ravel()

    @cached_property
    def weights(self) -> Floats:
        """Quadrature weights that add up to 1."""
        return np.outer(self.halves / np.ptp(self.edges), _WEIGHTS).ravel()

    def locate(self, x: Floats) -> tuple[Integers, Floats]:
        """Each value's panel, and its place there from -1 to 1."""
        panel = np.searchsorted(self.edges[1:-1], x, side="right")
        return panel, (x - self.edges[panel]) / self.halves[panel] - 1

    def split(self, chosen: Integers) -> "Panels":
        return Panels(np.union1d(self.edges, self.edges[chosen] + self.halves[chosen]))


class Lines:
    """Distributions on one axis, one for each point, from densities at the panels' nodes.

    One row of `values` serves all points. A row of zeros stands for the uniform distribution.
    """

    def __init__(self, panels: Panels, values: Floats) -> None:
        peak = values.max(axis=1, keepdims=True)
        values = np.divide(values, peak, out=np.ones_like(values), where=peak > 0)
        self.panels, self.values = panels, values.reshape(len(values), len(panels), ORDER)
        masses = self.values @ _WEIGHTS * panels.halves
        self.cumulative = np.pad(masses.cumsum(axis=1), ((0, 0), (1, 0)))
        self.total = self.cumulative[:, -1]

    def cdf(self, x: Floats) -> tuple[Floats, Floats]:
        """The distribution function at `x`, and the log density there."""
        panel, t = self.panels.locate(x)
        roots, integral, below, _ = self._pick(panel)
        inside = legendre.legval(t, integral, tensor=False) * self.panels.halves[panel]
        return np.clip((below + inside) / self.total, 0, 1), self._log_density(roots, t)

    def quantile(self, level: Floats) -> tuple[Floats, Floats]:
        """Where the distribution function reaches `level`, and the log density there."""
        mass = np.maximum(level * self.total, np.finfo(float).tiny)
        panel = (self.cumulative[:, 1:-1] < mass[:, None]).sum(axis=1)
        roots, integral, below, above = self._pick(panel)
        share = np.clip((mass - below) / (above - below), 0, 1)
        start, end = legendre.legval([-1.0, 1.0], integral).T

        def excess(t: Floats, row: Integers) -> Floats:
            reached = legendre.legval(t, integral[:, row], tensor=False)
            return (reached - start[row]) / (end - start)[row] - share[row]

        # A bracketing method, so it ends however flat the distribution function is.
        rows = np.arange(len(panel))
        t = find_root(excess, (-1.0, 1.0), args=(rows,), tolerances={"xatol": 1e-15}).x
        x = self.panels.edges[panel] + (t + 1) * self.panels.halves[panel]
        return np.minimum(x, self.panels.edges[panel + 1]), self._log_density(roots, t)

    def _pick(self, panel: Integers) -> tuple[Floats, Floats, Floats, Floats]:
        """The root density at a panel's nodes, its integral's series, and the mass at its ends."""
        row = np.arange(len(self.values))
        roots = np.sqrt(self.values[row, panel]).T
        ends = self.cumulative[row, panel], self.cumulative[row, panel + 1]
        return roots, _TO_INTEGRAL @ (_TO_FINE @ roots) ** 2, *ends

    def _log_density(self, roots: Floats, t: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(legendre.legval(t, _TO_SERIES @ roots, tensor=False) ** 2 / self.total)


class Conditionals:
    """The distributions of x_k given x_0..x_(k-1), for a density on a box.

    Marginals are tabulated once. The last conditional calls the density itself along each line.
    """

    def __init__(self, density: Density) -> None:
        self.density, domain = density, density.domain
        if density.is_uniform:
            self.axes = [Panels(side) for side in domain.boxes[0]]
            return
        self.axes, table = _resolve(density)
        self._roots = [np.sqrt(table)] if domain.dim == 1 else []
        for panels in self.axes[:0:-1]:
            table = table @ panels.weights
            self._roots.insert(0, np.sqrt(table))

    @property
    def chunk(self) -> int:
        """How many points to ask `given` for at once."""
        return 2**20 // (ORDER * max(map(len, self.axes)))

    def given(self, earlier: Floats) -> Lines:
        """The distributions of the next coordinate, after the (n, k) earlier ones."""
        count, k = earlier.shape
        panels = self.axes[k]
        if self.density.is_uniform:
            return Lines(panels, np.ones((1, ORDER)))
        if k < len(self._roots):
            return Lines(panels, self._interpolated(earlier) ** 2)
        return Lines(panels, along_lines(self.density, earlier, np.tile(panels.nodes, (count, 1))))

    def _interpolated(self, earlier: Floats) -> Floats:
        table, k = self._roots[earlier.shape[1]], earlier.shape[1]
        if k == 0:
            return table[None]
        located = [panels.locate(x) for panels, x in zip(self.axes, earlier.T, strict=False)]
        bases = [(legendre.legvander(t, ORDER - 1) @ _TO_SERIES).T for _, t in located]
        roots = np.zeros((len(earlier), table.shape[-1]))
        for node in np.ndindex((ORDER,) * k):
            index = tuple(panel * ORDER + i for (panel, _), i in zip(located, node, strict=True))
            weight = np.prod([basis[i] for basis, i in zip(bases, node, strict=True)], axis=0)
            roots += weight[:, None] * table[index]
        return roots


def along_lines(density: Density, earlier: Floats, last: Floats) -> Floats:
    """The density at (earlier[i], last[i, j]), in the shape of `last`."""
    values = np.empty(last.shape)
    for rows in chunks(len(last), _CHUNK // last.shape[1]):
        points = np.empty((*last[rows].shape, earlier.shape[1] + 1))
        points[..., :-1], points[..., -1] = earlier[rows, None], last[rows]
        flat = density.unnormalised(points.reshape(-1, points.shape[-1]))
        values[rows] = flat.reshape(points.shape[:2])
    return values


def tensor_grid(axes: list[Floats]) -> Floats:
    """Every combination of the axes' values as rows, the last fastest. No axes give one row."""
    if not axes:
        return np.empty((1, 0))
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def chunks(count: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(start, start + size) for start in range(0, count, size))


def _resolve(density: Density) -> tuple[list[Panels], Floats]:
    """Split panels until the density is resolved or the points run out; also return its table."""
    domain, count = density.domain, FIRST_PANELS[density.domain.dim]
    axes = [Panels(np.linspace(low, high, count + 1)) for low, high in domain.boxes[0]]
    spent = 0
    while True:
        table = _tabulate(density, axes)
        spent += max(table.size, _MOST_POINTS // 16)
        tails = [_tails(table, axes, k) for k in range(domain.dim)]
        finer = _split_worst(axes, [worst for worst, _ in tails])
        if finer is None or spent > 2 * _MOST_POINTS:
            break
        axes = finer
    k = int(np.argmax([share.sum() for _, share in tails]))
    if tails[k][1].sum() > _UNRESOLVED:
        near = axes[k].edges[tails[k][1].argmax()]
        raise ValueError(
            f"{density.name} is too sharp for a quadrature of {table.size:,} points in "
            f"{domain.dim} dimensions, most of all near {near:.6g} on axis {k}: choose a box that "
            "fits its mass more tightly"
        )
    return axes, table


def _tabulate(density: Density, axes: list[Panels]) -> Floats:
    earlier, last = tensor_grid([panels.nodes for panels in axes[:-1]]), axes[-1].nodes
    table = along_lines(density, earlier, np.broadcast_to(last, (len(earlier), len(last))))
    if not table.any():
        raise ValueError(
            f"{density.name} is zero at all {table.size:,} points tried, such as "
            f"x = {show(np.append(earlier[0], last[0]))}: choose a domain that fits its mass"
        )
    table /= table.max()
    return table.reshape([len(panels.nodes) for panels in axes])


def _tails(table: Floats, axes: list[Panels], k: int) -> tuple[Floats, Floats]:
    """Each panel's energy in the highest degrees: on its worst line, and over the whole mass."""
    panels, lines = axes[k], np.moveaxis(table, k, -1).reshape(-1, table.shape[k])
    tail = np.sqrt(lines).reshape(-1, ORDER) @ _TO_TAIL.T
    energy = np.einsum("ij,ij->i", tail, tail).reshape(len(lines), -1)
    energy *= panels.halves / np.ptp(panels.edges)
    mass = lines @ panels.weights
    weights = tensor_grid([other.weights for other in axes if other is not panels]).prod(axis=1)
    # A context far out in a tail is asked for as often as any, so each line has its own scale.
    worst = (energy / np.maximum(mass, 1e-30)[:, None]).max(axis=0)
    return worst, weights @ energy / (weights @ mass)


def _split_worst(axes: list[Panels], tails: list[Floats]) -> list[Panels] | None:
    """Split as many unresolved panels as the limits allow, worst first; None if there is none."""
    most = 2**13 if len(axes) == 1 else 2**7
    chosen: list[list[int]] = [[] for _ in axes]
    counts = np.array([len(panels) for panels in axes])
    ranked = sorted((-tail, k, i) for k, row in enumerate(tails) for i, tail in enumerate(row))
    for tail, k, i in ranked:
        points = counts.prod() // counts[k] * (counts[k] + 1) * ORDER ** len(axes)
        if -tail > _RESOLVED and counts[k] < most and points <= _MOST_POINTS:
            chosen[k].append(i)
            counts[k] += 1
    if not any(chosen):
        return None
    return [panels.split(np.array(more, int)) for panels, more in zip(axes, chosen, strict=True)]
