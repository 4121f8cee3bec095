"""The mathematics of a sampler, on checked matrices: draws, densities and quantiles."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.flow.conditional import ConditionalControl
from switchflow.kernels.threads import for_each_chunk
from switchflow.sampler.encodings.bijections import chain_forward
from switchflow.sampler.encodings.folds import ends
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.sampler.line import Line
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

    def contexts(self, y: Floats) -> Floats:
        """The flow's inputs, followed by the raw values of the columns that limit a target."""
        inputs, limiting = self.givens.encode(y), self.targets.limiting
        columns = [self.givens.names.index(name) for name in limiting]
        return np.hstack([inputs, y[:, columns]]) if columns else inputs

    def broken(self, x: Floats, y: Floats) -> Mask:
        """Which values lie beyond a limit that was inferred."""
        if not self.targets.has_inferred_limit:
            return np.zeros(x.shape, dtype=bool)
        return _by_chunk(self._broken, x, y, np.empty(x.shape, dtype=bool), BLOCK)

    def _broken(self, x: Floats, y: Floats) -> Mask:
        contexts = self.contexts(y) if self.targets.reads_context else None
        return self.targets.support(x, contexts).broken

    def draw(self, y: Floats, n: int, entropy: int, first: int, start: int, stop: int) -> Floats:
        """Rows `start` to `stop` of the long table that has n draws for each context.

        Its first row takes the noise of draw number `first`.
        """

        def source(a: int, b: int) -> Floats:
            return noise(self.base, entropy, self.dim, first + a, first + b)

        return self._push(source, y, n, start, np.empty((stop - start, self.dim)))

    def push(self, z: Floats, y: Floats) -> Floats:
        """The (m, n, d) images of n noise points at each of m contexts, contiguous along the n."""
        n, out = len(z), np.empty((len(y) * len(z), self.dim), order="F")

        def source(a: int, b: int) -> Floats:
            return np.tile(z.T, (b - 1) // n - a // n + 1).T[a % n :][: b - a]

        return self._push(source, y, n, 0, out).reshape(len(y), n, self.dim)

    def log_prob(self, x: Floats, y: Floats) -> Floats:
        """The log density of each row, or the log of its bin's mass over the grid's step."""
        return _by_chunk(self._log_prob, x, y, np.empty(len(x)), self._chunk(len(y) > 1))

    def cdf(self, x: Floats, y: Floats) -> Floats:
        """P(X_j <= x_j | y) for each row and target."""
        if self.dim == 1:
            return _by_chunk(self._exact_cdf, x, y, np.empty_like(x), self._chunk(len(y) > 1))
        z = _marginal_noise(self.base, self.dim)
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
        if self.dim == 1 and self.targets.folds:
            out, rows = np.empty((len(y), len(q), 1)), 1 + BLOCK // max(len(q), 1)
            levels = self._within_bins(q)
            return _by_chunk(lambda y, _: self._folded_quantiles(levels, y), y, y, out, rows)
        if self.dim == 1:
            return self.unfolded_quantile(q, y)
        z, out = _marginal_noise(self.base, self.dim), np.empty((len(y), len(q), self.dim))
        ranks = np.ceil(q * MARGINAL_DRAWS).astype(np.int64) - 1
        return _by_chunk(lambda y, _: np.sort(self.push(z, y), axis=1)[:, ranks], y, y, out, 8)

    def unfolded_quantile(self, q: Floats, y: Floats) -> Floats:
        """Those of a single target but for its fold: an increasing flow keeps quantiles."""
        return self.push(self.base.quantile(self._within_bins(q))[:, None], y)

    def _within_bins(self, q: Floats) -> Floats:
        """A level at a bin's very top belongs to that bin, whichever way it was rounded."""
        return q * (1 - 1e-9) if self.targets.bins else q

    def folded_share(self, y: Floats) -> Floats:
        """The mass of a single target that its fold moves, at each context."""
        interval = np.array(ends(self.targets.folds.by_column[0]))[:, None]

        def share(y: Floats, _: Floats) -> Floats:
            line = Line(self.flow, self.base, None, self.givens.encode(y))
            return 1 - line.mass(*interval.repeat(len(y), axis=1))

        return _by_chunk(share, y, y, np.empty(len(y)), self._chunk(True))

    def _push(
        self, source: Callable[[int, int], Floats], y: Floats, n: int, start: int, out: Floats
    ) -> Floats:
        def work(begin: int, end: int) -> None:
            a, b = start + begin, start + end
            rows = range(a // n, (b - 1) // n + 1)
            edges = np.arange(rows.start, rows.stop + 1) * n - a
            edges[0], edges[-1] = 0, b - a
            self.decoded(source(a, b), y[rows.start : rows.stop], edges, out[begin:end])

        for_each_chunk(work, len(out), self._chunk(len(y) > 1 and n < 32))
        return out

    def decoded(self, z: Floats, y: Floats, edges: Integers, out: Floats) -> None:
        """Write the draws of some noise to `out`. Context i has `z[edges[i]:edges[i + 1]]`."""
        contexts = self.contexts(y)
        u = self.flow.move(z, contexts[:, : self.givens.width], edges)[0]
        self.targets.decode(u, out, self._for_rows(contexts, np.diff(edges)))

    def _chunk(self, many_contexts: bool) -> int:
        """Rows in one thread's chunk: few enough for the cache, yet worth the calls in Python."""
        if many_contexts:
            return BLOCK // 8 if self.givens.width > 32 else BLOCK
        return BLOCK * max(round(8 / self.dim), 1)

    def _log_density(
        self, x: Floats, contexts: Floats, repeats: int = 1, fraction: Floats | float = 0.5
    ) -> Floats:
        """The log density at one place in each row's bin. Each context has `repeats` rows."""
        u, log_jacobian = self.targets.encode(x, fraction, self._for_rows(contexts, repeats))
        inputs, repeats = (
            contexts[:, : self.givens.width],
            len(u) if len(contexts) == 1 else repeats,
        )
        if not (self.targets.folds and len(u)):
            edges = np.arange(len(inputs) + 1) * repeats
            z, log_det = self.flow.reversed.move(u, inputs, edges, with_log_det=True)
            return self.base.log_density(z) + log_det + log_jacobian
        flow = self.flow.reversed.given(inputs)

        def pull(points: Floats, rows: Integers) -> tuple[Floats, Floats]:
            z, log_det = flow.move(points, rows // repeats, with_log_det=True)
            return z, self.base.log_density(z) + log_det

        z, own = pull(u, np.arange(len(u)))
        return self.targets.folds.log_density(u, z, own, lambda *at: pull(*at)[1]) + log_jacobian

    def _for_rows(self, contexts: Floats, repeats: int | Integers) -> Floats | None:
        """The contexts as the targets' encodings take them, if they take any."""
        if not self.targets.reads_context:
            return None
        return contexts if len(contexts) == 1 else contexts.repeat(repeats, axis=0)

    def log_density_at_centres(self, x: Floats, y: Floats, repeats: int) -> Floats:
        """`log_prob` with a bin scored at its centre alone. Each context has `repeats` rows."""
        contexts = self.contexts(y)
        x, _, log_factor = self.targets.support(x, self._for_rows(contexts, repeats))
        return _without_nan(self._log_density(x, contexts, repeats) + log_factor)

    def _log_mean_density(self, x: Floats, contexts: Floats, fraction: Floats) -> Floats:
        """The log of the density's mean over each row's bin, at the given points of the bin."""
        count, places = len(fraction), np.tile(fraction, (len(x), 1))
        terms = self._log_density(x.repeat(count, axis=0), contexts, count, places)
        terms = terms.reshape(-1, count)
        peak = terms.max(axis=1)
        return peak + np.log(np.exp(terms - peak[:, None]).mean(axis=1))

    def _log_prob(self, x: Floats, y: Floats) -> Floats:
        contexts = self.contexts(y)
        x, _, log_factor = self.targets.support(x, contexts)
        score = self._log_prob_of_bins if self.targets.bins else self._log_density
        return _without_nan(score(x, contexts) + log_factor)

    def _log_prob_of_bins(self, x: Floats, contexts: Floats) -> Floats:
        low, high = self._encoded_edges(x, contexts)
        wide = (high - low).max(axis=1) > (0 if self.dim == 1 else _NARROW_BIN)
        scores = np.empty(len(x))
        scores[~wide] = self._log_density(x[~wide], _rows(contexts, ~wide))
        if self.dim == 1:
            masses = self._line(_rows(contexts, wide)).log_mass(low[wide, 0], high[wide, 0])
            scores[wide] = masses - np.log(self.targets.bins[0].unit)
            return scores
        fraction = even_points(BIN_POINTS, len(self.targets.bins))
        rows = np.flatnonzero(wide)
        for start in range(0, len(rows), BLOCK // BIN_POINTS):
            part = rows[start : start + BLOCK // BIN_POINTS]
            scores[part] = self._log_mean_density(x[part], _rows(contexts, part), fraction)
        return scores

    def _exact_cdf(self, x: Floats, y: Floats) -> Floats:
        contexts = self.contexts(y)
        column = self.targets.at(0, x, contexts)
        if grid := getattr(column.bins, "grid", None):
            # Between two points of a grid, the distribution function keeps the lower one's value.
            x = grid.snap(np, x - grid.spacing * (0.5 - 1e-6))
        top = self._encoded_edges(x, contexts)[1][:, 0]
        shares = self._line(contexts).mass(np.broadcast_to(column.start(), len(x)), top)
        below, above = column.beyond(x[:, 0])
        if column.low is not None and not column.bins:
            below |= x[:, 0] == column.low
        if column.high is not None:
            above |= x[:, 0] == column.high
        return np.where(below, 0.0, np.where(above, 1.0, shares))[:, None]

    def _folded_quantiles(self, q: Floats, y: Floats) -> Floats:
        contexts = self.contexts(y)
        start = self.targets.at(0, np.empty((len(y), 1)), contexts).start()
        u = self._line(contexts).quantile(q, np.broadcast_to(start, len(y)))
        drawn = self.targets.decode(u.reshape(-1, 1), None, self._for_rows(contexts, len(q)))
        return drawn.reshape(len(y), len(q), 1)

    def _line(self, contexts: Floats) -> Line:
        inputs = contexts[:, : self.givens.width]
        return Line(self.flow, self.base, self.targets.columns[0].fold, inputs)

    def _encoded_edges(self, x: Floats, contexts: Floats) -> tuple[Floats, Floats]:
        """Both ends of each value's bin on the flow's side."""
        ends = np.empty((2, *x.shape))
        for j in range(self.dim):
            column = self.targets.at(j, x, contexts)
            edges = np.array(column.bins.edges(x[:, j]) if column.bins else [x[:, j]] * 2)
            ends[:, :, j] = np.where(
                np.isinf(edges), edges, chain_forward(np, column.bijections, edges)
            )
        return ends[0], ends[1]


@cache
def _marginal_noise(base: Base, dim: int) -> Floats:
    return np.asfortranarray(base.quantile(even_points(MARGINAL_DRAWS, dim)))


def _without_nan(scores: Floats) -> Floats:
    """NaN comes only from overflow, at a value too far out to have any density in float64."""
    return np.where(np.isnan(scores), -np.inf, scores)


def _rows(contexts: Floats, chosen: np.ndarray) -> Floats:
    return contexts if len(contexts) == 1 else contexts[chosen]


def _by_chunk(
    function: Callable[[Floats, Floats], Any], x: Floats, y: Floats, out: np.ndarray, chunk: int
) -> np.ndarray:
    def work(start: int, stop: int) -> None:
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            out[start:stop] = function(x[start:stop], y if len(y) == 1 else y[start:stop])

    for_each_chunk(work, len(x), chunk)
    return out


@cache
def even_points(count: int, dim: int) -> Floats:
    """Sobol points at the centres of their bins of the unit cube. `count` is a power of two."""
    if dim == 1:
        # scipy.stats takes a second to import. Bit reversal keeps the first points even too.
        order = np.arange(count).reshape([2] * (count.bit_length() - 1)).T
        return (order.reshape(-1, 1) + 0.5) / count
    from scipy.stats import qmc

    return (np.floor(qmc.Sobol(dim, rng=0).random(count) * count) + 0.5) / count
