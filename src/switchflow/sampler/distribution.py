"""The mathematics of a sampler, on checked matrices: draws, densities and quantiles."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.flow.conditional import ConditionalControl
from switchflow.kernels.threads import for_each_chunk
from switchflow.sampler.encodings.bijections import chain_forward
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.sampler.noise import BLOCK, Base, noise

BIN_POINTS = 64
"""Points over which the density is averaged in a bin, where there are several targets."""
MARGINAL_DRAWS = 8192
"""Draws behind a quantile or distribution function, where there are several targets."""

# A bin narrower than this on the flow's side, where columns have unit spread, is scored at its
# centre alone.
_NARROW_BIN = 0.01


@dataclass(frozen=True, eq=False)
class Distribution:
    """p(x | y): `base` noise, moved by `flow` at the encoded y, then decoded.

    Every `y` here is a matrix of contexts. Beside an `x` it has as many rows, or just one.
    """

    flow: ConditionalControl
    targets: TargetColumns
    givens: ContextColumns
    base: Base

    @property
    def dim(self) -> int:
        return self.flow.pieces.dim

    def draw(self, y: Floats, n: int, entropy: int, first: int, start: int, stop: int) -> Floats:
        """Rows `start` to `stop` of the long table that has n draws for each context.

        Its first row takes the noise of draw number `first`.
        """
        return self._push(
            lambda a, b: noise(self.base, entropy, self.dim, first + a, first + b),
            y,
            n,
            start,
            stop,
        )

    def push(self, z: Floats, y: Floats) -> Floats:
        """The (m, n, d) images of the same n noise points at each of m contexts."""
        n = len(z)
        long = self._push(lambda a, b: z[np.arange(a, b) % n], y, n, 0, len(y) * n)
        return long.reshape(len(y), n, self.dim)

    def log_prob(self, x: Floats, y: Floats) -> Floats:
        """The log density of each row, or the log of its bin's mass over the grid's step."""
        return _by_chunk(self._log_prob, x, y, np.empty(len(x)), self._chunk(len(y) > 1))

    def cdf(self, x: Floats, y: Floats) -> Floats:
        """P(X_j <= x_j | y) for each row and target."""
        if self.dim == 1:
            return _by_chunk(self._exact_cdf, x, y, np.empty_like(x), self._chunk(len(y) > 1))
        z = self._marginal_noise()
        if len(y) == 1:
            ordered = np.sort(self.push(z, y)[0].T)
            ranks = [
                np.searchsorted(*pair, side="right") for pair in zip(ordered, x.T, strict=True)
            ]
            return np.column_stack(ranks) / len(z)
        return _by_chunk(
            lambda x, y: (self.push(z, y) <= x[:, None]).mean(axis=1), x, y, np.empty_like(x), 8
        )

    def quantile(self, q: Floats, y: Floats) -> Floats:
        """The (m, len(q), d) quantiles of each target."""
        if self.dim == 1:
            # A flow on the line is increasing, so it takes quantiles to quantiles.
            # A level at a bin's very top belongs to that bin, whichever way it was rounded.
            levels = q * (1 - 1e-9) if self.targets.bins else q
            return self.push(self.base.quantile(levels)[:, None], y)
        z, ranks = self._marginal_noise(), np.ceil(q * MARGINAL_DRAWS).astype(np.int64) - 1
        out = np.empty((len(y), len(q), self.dim))
        return _by_chunk(lambda y, _: np.sort(self.push(z, y), axis=1)[:, ranks], y, y, out, 8)

    def _push(
        self, source: Callable[[int, int], Floats], y: Floats, n: int, start: int, stop: int
    ) -> Floats:
        draws = np.empty((stop - start, self.dim))

        def work(begin: int, end: int) -> None:
            a, b = start + begin, start + end
            rows = range(a // n, (b - 1) // n + 1)
            edges = np.arange(rows.start, rows.stop + 1) * n - a
            edges[0], edges[-1] = 0, b - a
            contexts = self.givens.encode(y[rows.start : rows.stop])
            self.targets.decode(self.flow.move(source(a, b), contexts, edges)[0], draws[begin:end])

        for_each_chunk(work, stop - start, self._chunk(len(y) > 1 and n < 32))
        return draws

    def _chunk(self, many_contexts: bool) -> int:
        """Rows in one thread's chunk: few enough that their encoded contexts stay in the cache."""
        return BLOCK // 8 if many_contexts and self.givens.width > 32 else BLOCK

    def _pull(self, u: Floats, contexts: Floats, repeats: int = 1) -> tuple[Floats, Floats]:
        """The noise behind encoded points, of which each context has `repeats` in a row."""
        edges: Integers = np.arange(len(contexts) + 1) * (len(u) if len(contexts) == 1 else repeats)
        return self.flow.reversed.move(u, contexts, edges, with_log_det=True)

    def log_density_at(
        self, x: Floats, contexts: Floats, repeats: int = 1, fraction: Floats | float = 0.5
    ) -> Floats:
        """The log density at one place in each row's bin, by default its centre.

        The contexts are encoded, and each has `repeats` rows of `x`. The support is not checked.
        """
        u, log_jacobian = self.targets.encode(x, fraction)
        z, log_det = self._pull(u, contexts, repeats)
        return self.base.log_density(z) + log_det + log_jacobian

    def _log_mean_density(self, x: Floats, contexts: Floats, fraction: Floats) -> Floats:
        """The log of the density's mean over each row's bin, at the given points of the bin."""
        count, places = len(fraction), np.tile(fraction, (len(x), 1))
        terms = self.log_density_at(x.repeat(count, axis=0), contexts, count, places).reshape(
            -1, count
        )
        peak = terms.max(axis=1)
        return peak + np.log(np.exp(terms - peak[:, None]).mean(axis=1))

    def _log_prob(self, x: Floats, y: Floats) -> Floats:
        contexts = self.givens.encode(y)
        if self.targets.bins:
            scores = self._log_prob_of_bins(x, contexts)
        else:
            scores = self.log_density_at(x, contexts)
        # NaN comes only from overflow, at a value too far out to have any density in float64.
        scores[self.targets.impossible(x) | np.isnan(scores)] = -np.inf
        return scores

    def _log_prob_of_bins(self, x: Floats, contexts: Floats) -> Floats:
        low, high = self._encoded_edges(x)
        wide = (high - low).max(axis=1) > (0 if self.dim == 1 else _NARROW_BIN)
        scores = np.empty(len(x))
        scores[~wide] = self.log_density_at(x[~wide], _rows(contexts, ~wide))
        if self.dim == 1:
            ends = self._noise_at(np.hstack([low, high])[wide], _rows(contexts, wide))
            scores[wide] = self.base.log_mass(*ends.T) - np.log(self.targets.bins[0].unit)
            return scores
        fraction = even_points(BIN_POINTS, len(self.targets.bins))
        rows = np.flatnonzero(wide)
        for start in range(0, len(rows), BLOCK // BIN_POINTS):
            part = rows[start : start + BLOCK // BIN_POINTS]
            scores[part] = self._log_mean_density(x[part], _rows(contexts, part), fraction)
        return scores

    def _exact_cdf(self, x: Floats, y: Floats) -> Floats:
        column = self.targets.columns[0]
        if grid := getattr(column.bins, "grid", None):
            # Between two points of a grid, the distribution function keeps the lower one's value.
            x = grid.snap(np, x - grid.spacing * (0.5 - 1e-6))
        shares = self.base.cdf(self._noise_at(self._encoded_edges(x)[1], self.givens.encode(y)))
        below, above = column.beyond(x)
        if column.low is not None and not column.bins:
            below |= x == column.low
        if column.high is not None:
            above |= x == column.high
        return np.where(below, 0.0, np.where(above, 1.0, shares))

    def _encoded_edges(self, x: Floats) -> tuple[Floats, Floats]:
        """Both ends of each value's bin on the flow's side."""
        ends = np.empty((2, *x.shape))
        for j, column in enumerate(self.targets.columns):
            edges = np.array(column.bins.edges(x[:, j]) if column.bins else [x[:, j]] * 2)
            ends[:, :, j] = np.where(
                np.isinf(edges), edges, chain_forward(np, column.bijections, edges)
            )
        return ends[0], ends[1]

    def _noise_at(self, u: Floats, contexts: Floats) -> Floats:
        """For one target: the noise behind each entry of (rows, k). Infinities stay as they are."""
        bounded = np.where(np.isinf(u), 0.0, u)
        z = self._pull(bounded.reshape(-1, 1), contexts, u.shape[1])[0].reshape(u.shape)
        return np.where(np.isinf(u), u, z)

    def _marginal_noise(self) -> Floats:
        return self.base.quantile(even_points(MARGINAL_DRAWS, self.dim))


def _rows(contexts: Floats, chosen: np.ndarray) -> Floats:
    return contexts if len(contexts) == 1 else contexts[chosen]


def _by_chunk(
    function: Callable[[Floats, Floats], Floats], x: Floats, y: Floats, out: Floats, chunk: int
) -> Floats:
    def work(start: int, stop: int) -> None:
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            out[start:stop] = function(x[start:stop], y if len(y) == 1 else y[start:stop])

    for_each_chunk(work, len(x), chunk)
    return out


@cache
def even_points(count: int, dim: int) -> Floats:
    """Sobol points at the centres of their bins of the unit cube."""
    from scipy.stats import qmc

    return (np.floor(qmc.Sobol(dim, rng=0).random(count) * count) + 0.5) / count
