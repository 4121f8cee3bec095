"""The Knothe-Rosenblatt map, column after column, on matrices of values with NaN where unknown."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from switchflow.arrays import Floats, Integers, Mask
from switchflow.kernels.threads import for_each_chunk
from switchflow.sampler.encodings.bijections import chain_with_log_slope
from switchflow.sampler.encodings.joint import EXEMPT
from switchflow.sampler.joint.conditionals import Profiles, Shares
from switchflow.sampler.joint.network import MaskedNetwork
from switchflow.sampler.joint.schema import Schema
from switchflow.sampler.noise import BLOCK, Normal, noise

_NORMAL = Normal()


@dataclass(frozen=True)
class Chain:
    """Each column's conditional is taken given the known cells and the columns before it."""

    schema: Schema
    network: MaskedNetwork

    def draw(
        self,
        known: Floats,
        origins: Integers,
        entropy: int,
        first: int = 0,
        columns: Collection[int] | None = None,
        gaps: bool = False,
    ) -> Floats:
        """`known[origins]`, with each unknown cell of the `columns`, or of all, drawn or `EXEMPT`.

        The rows take the noise of the draws from number `first` on. With `gaps`, drawn cells are
        then emptied as the table's are.
        """
        out = np.empty((len(origins), known.shape[1]))
        wanted = self.schema.order if gaps or columns is None else columns

        def work(start: int, stop: int) -> None:
            used, own = np.unique(origins[start:stop], return_inverse=True)
            z = noise(_NORMAL, entropy, len(self.schema.labels), first + start, first + stop)
            out[start:stop], cells = self._draw(known[used], own, z, wanted)
            if gaps:
                self._empty(out[start:stop], cells, np.isnan(known[origins[start:stop]]), z)

        for_each_chunk(work, len(origins), BLOCK)
        return out

    def _draw(
        self, known: Floats, origins: Integers, z: Floats, wanted: Collection[int]
    ) -> tuple[Floats, np.ndarray]:
        schema = self.schema
        values, cells = known[origins], schema.encode(known)[0][origins]
        # Until its first cell is drawn, a row shares its conditional with those of its origin.
        twins = origins + len(origins)
        for j in schema.order:
            unknown = np.isnan(values[:, j])
            exempt = unknown & schema.exempt(values, j)
            values[exempt, j] = cells[exempt, j] = EXEMPT
            if j in wanted and len(rows := np.flatnonzero(unknown & ~exempt)):
                _, firsts, own = np.unique(twins[rows], return_index=True, return_inverse=True)
                [law] = self.network.conditionals(cells[rows[firsts]], [j])
                values[rows, j] = drawn = self.invert(law, j, z[rows, j], own, values[rows[firsts]])
                cells[rows, j], twins[rows] = schema.cell(j, drawn), rows
        return values, cells

    def _empty(self, values: Floats, cells: np.ndarray, drawn: Mask, z: Floats) -> None:
        """Draw the flags of whole rows, and empty the `drawn` cells that they mark."""
        for flag, j in enumerate(self.schema.flagged, values.shape[1]):
            flags = np.where(values[:, j] == EXEMPT, EXEMPT, 0)
            if len(rows := np.flatnonzero(drawn[:, j] & (flags == 0))):
                [law] = self.network.conditionals(cells[rows], [flag])
                flags[rows] = law.from_noise(z[rows, flag], np.arange(len(rows)))
            cells[:, flag], values[flags == 1, j] = flags, np.nan

    def invert(
        self, law: Profiles | Shares, j: int, z: Floats, rows: Integers, known: Floats
    ) -> Floats:
        """The values of column j that normal noise draws, each at that one of the `known` rows."""
        if isinstance(law, Shares):
            return self.allowed(law, j, known).from_noise(z, rows)
        target = self.schema.numbers[j]
        # A draw past a limit that has ties becomes one of them. Other limits cut the law down.
        if (room := self.schema.room(known, j, ties=False)) is not None:
            z = _within(z, *self._noise_room(law, j, room)[:, rows])
        values, room = target.decode(np, law.from_noise(z, rows)), self.schema.room(known, j)
        return values if room is None else values.clip(*room[:, rows])

    def allowed(self, law: Shares, j: int, known: Floats) -> Shares:
        """Without the labels under which a cell that is filled would not apply."""
        for rule, filled in self.schema.binding(known, j):
            odds = law.shares.copy()
            odds[np.flatnonzero(filled)[:, None], list(rule.codes)] *= 1e-30
            law = Shares(odds / odds.sum(axis=1, keepdims=True))
        return law

    def log_prob(self, values: Floats, scored: list[int]) -> Floats:
        """The log density of the known cells in the `scored` columns, given those in the others."""
        out = np.zeros(len(values))

        def work(start: int, stop: int) -> None:
            own = values[start:stop]
            shown, every = own.copy(), self.schema.encode(own)[0]
            shown[:, scored] = np.nan
            cells = self.schema.encode(shown)[0]
            for j in self.schema.order:
                if j in scored and len(rows := np.flatnonzero(np.isfinite(own[:, j]))):
                    [law] = self.network.conditionals(cells[rows], [j])
                    out[start + rows] += self._log_prob(law, j, own[rows, j], shown[rows])
                shown[:, j], cells[:, j] = own[:, j], every[:, j]
                exempt = np.isnan(own[:, j]) & self.schema.exempt(shown, j)
                shown[exempt, j] = cells[exempt, j] = EXEMPT

        for_each_chunk(work, len(values), BLOCK)
        return out

    def _log_prob(self, law: Profiles | Shares, j: int, x: Floats, shown: Floats) -> Floats:
        rows = np.arange(len(x))
        if isinstance(law, Shares):
            return np.log(law.shares[rows, x.astype(np.int64)])
        target, (low, high) = self.schema.numbers[j], self.schema.bins(j, x)
        (z, log_slope), has_bin = law.to_noise(low, rows), low < high
        bins = target.bins
        with np.errstate(all="ignore"):
            line = bins.edges(x)[0] if bins else x
            log_slope += chain_with_log_slope(np, target.bijections, line)[1]
            scores = _NORMAL.log_density(z[:, None]) + log_slope + np.log(bins.slope if bins else 1)
        if bins:
            ends = z[has_bin], law.to_noise(high[has_bin], rows[has_bin])[0]
            scores[has_bin] = _NORMAL.log_mass(*ends) - np.log(bins.unit)
            scores[bins.impossible(x)] = -np.inf
        scores[_beyond(x, *target.ends(np, {}, inferred=False))] = -np.inf
        if (room := self.schema.room(shown, j, inferred=False)) is not None:
            scores -= _NORMAL.log_mass(*self._noise_room(law, j, room))
            scores[_beyond(x, *room)] = -np.inf
        return scores

    def _noise_room(self, law: Profiles, j: int, room: Floats) -> Floats:
        """At each of the law's contexts, the interval of the noise that draws within the `room`."""
        ends = room.copy()
        for side, end in enumerate(ends):
            rows = np.flatnonzero(np.isfinite(end))
            end[rows] = law.to_noise(self.schema.bins(j, end[rows])[side], rows)[0]
        return ends


def _beyond(x: Floats, low: Floats | float | None, high: Floats | float | None) -> Mask:
    return (x < (-np.inf if low is None else low)) | (x > (np.inf if high is None else high))


def _within(z: Floats, low: Floats, high: Floats) -> Floats:
    """The increasing map from normal noise to the same law, cut down to an interval."""
    # The lower tail keeps its precision, so mirror an interval that lies in the upper one.
    side = np.where(low > 0, -1, 1)
    low, high = np.sort([side * low, side * high], axis=0).clip(-1e3, 1e3)
    shares = log_ndtr(low) + log_ndtr(-side * z), log_ndtr(high) + log_ndtr(side * z)
    return side * ndtri_exp(np.logaddexp(*shares).clip(max=-1e-300))
