"""The summary of each target, for every kind of model: what is asked, worked out and returned."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from switchflow.arrays import Floats, Mask, finite, whole_number
from switchflow.kernels.threads import in_threads
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.encodings.folds import remainder
from switchflow.sampler.encodings.periodic import PeriodicTarget
from switchflow.tables.frames import frame_library, make_frame
from switchflow.tables.table import as_array

DRAWS = 256, 512
"""The least draws behind a summary of one target, and of several."""
MOST_DRAWS = 2**20

# Draws that must lie beyond the most extreme level.
_TAIL_DRAWS = 12


class Marginal(NamedTuple):
    """A number at m contexts: its (m,) mean and sd, and its (m, levels) quantiles."""

    mean: Floats
    sd: Floats
    quantiles: Floats


Marginals = Sequence[Marginal | Floats]
"""One for each target. A label has its (m, labels) probabilities."""


@dataclass(frozen=True, eq=False)
class Request:
    """The `names` and `levels` of the quantiles that are wanted, and whether moments are too."""

    names: tuple[str, ...]
    levels: Floats
    moments: bool
    draws: int | None = None

    @classmethod
    def of(cls, level: float = 0.9, quantiles: Any = None, draws: int | None = None) -> "Request":
        """From the arguments of `Sampler.summary`."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie strictly between 0 and 1, not {level}")
        if draws is not None and whole_number(draws, "draws", least=2) > MOST_DRAWS:
            raise ValueError(f"draws is {draws:,}, and the limit is {MOST_DRAWS:,}")
        if quantiles is None:
            ends = np.array([0.5, (1 - level) / 2, (1 + level) / 2]).round(15)
            return cls(("median", "low", "high"), ends, True, draws)
        levels = np.atleast_1d(read_levels(quantiles, "quantiles"))
        if not 0 < len(levels) == len(set(names := [f"q{q:.12g}" for q in levels])):
            raise ValueError(f"quantiles must list each level once, not {levels}")
        return cls(tuple(names), levels, False, draws)

    @property
    def tail(self) -> float:
        """The mass beyond the outermost level."""
        return float(min(self.levels.min(), 1 - self.levels.max()))

    def count(self, targets: int) -> int:
        """The draws to take for that many targets: a power of two, as Sobol points need."""
        wanted = self.draws or np.clip(_TAIL_DRAWS / self.tail, DRAWS[targets > 1], 2**16)
        return 2 ** int(np.ceil(np.log2(wanted)))

    def statistics(self, marginal: Marginal) -> dict[str, Floats]:
        """The wanted figures by name."""
        moments = {"mean": marginal.mean, "sd": marginal.sd} if self.moments else {}
        return moments | dict(zip(self.names, marginal.quantiles.T, strict=True))

    def columns(
        self, targets: Sequence[Target], marginals: Marginals, answered: Mask
    ) -> dict[str, Any]:
        """A summary's columns, such as `mass_mean`, `species_mode` and `species=Gentoo`.

        The marginals are those of the `answered` rows, and the other rows are left empty.
        """
        columns: dict[str, Any] = {}
        for target, marginal in zip(targets, marginals, strict=True):
            own: dict[str, Any] = {}
            if isinstance(marginal, Marginal):
                for name, values in self.statistics(marginal).items():
                    written = target.written_spread if name == "sd" else target.written
                    own[f"_{name}"] = written(in_place(values, answered))
            else:
                own["_mode"] = target.written(in_place(marginal.argmax(axis=1) * 1.0, answered))
                shares: Any = zip(target.labels, in_place(marginal, answered).T, strict=True)
                own |= {f"={label}": share for label, share in shares}
            for ending, values in own.items():
                name = target.name + ending
                while name in columns:
                    name += "_"
                columns[name] = values
        return columns


def read_levels(levels: Any, argument: str) -> Floats:
    """The levels of some quantiles, or one."""
    levels = finite(levels, argument)
    if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(
            f"{argument} must be a level or a list of levels strictly within 0 to 1, not {levels}"
        )
    return levels


def in_chunks(work: Callable[[Floats], Marginals], y: Floats, size: int) -> list[Any]:
    """`work` on that many contexts at a time, or on one, on all threads."""
    size = max(size, 1)
    parts = in_threads(work, [y[start : start + size] for start in range(0, max(len(y), 1), size)])
    return [
        Marginal._make(map(np.concatenate, zip(*own, strict=True)))
        if isinstance(own[0], Marginal)
        else np.concatenate(own)
        for own in zip(*parts, strict=True)
    ]


def marginal_of(
    target: Target, draws: Floats, levels: Floats, weights: Floats | None = None
) -> Marginal:
    """From (m, n) draws of a number, which count alike or by `weights` that add up to 1.

    A periodic one is cut opposite its circular mean, so its interval may run through zero.
    """
    if isinstance(target, PeriodicTarget):
        return _on_circle(target, draws, levels, weights)
    return _on_line(draws, levels, weights, is_smooth=not target.bins)


def _on_line(draws: Floats, levels: Floats, weights: Floats | None, is_smooth: bool) -> Marginal:
    count = draws.shape[1]
    if weights is not None:
        every = np.broadcast_to(weights, draws.shape)
        quantiles = np.quantile(draws, levels, 1, weights=every, method="inverted_cdf").T
    else:
        # Draw i stands for the level (i + 1/2) / n.
        places, draws = (levels * count - 0.5).clip(0, count - 1), np.sort(draws)
        places = places if is_smooth else np.ceil(places - 0.5)
        below, above = (draws[:, to(places).astype(np.int64)] for to in (np.floor, np.ceil))
        quantiles = below + (above - below) * (places % 1)
    mean = _mean(draws, weights)
    return Marginal(mean, np.sqrt(_mean(np.square(draws - mean[:, None]), weights)), quantiles)


def _on_circle(target: Any, draws: Floats, levels: Floats, weights: Floats | None) -> Marginal:
    period = target.high - target.low
    centre = np.angle(_mean(np.exp(2j * np.pi / period * draws), weights)) * period / (2 * np.pi)
    turns = draws - centre[:, None]
    unrolled = draws - period * np.round((turns - remainder(np, turns, period)) / period)
    _, sd, quantiles = _on_line(unrolled, levels, weights, is_smooth=not target.bins)
    mean, quantiles = (target.low + (v - target.low) % period for v in (centre, quantiles))
    return Marginal(mean, sd, quantiles)


def _mean(values: np.ndarray, weights: Floats | None) -> Any:
    # A matrix product would round a row differently from one chunk to the next.
    return values.mean(axis=1) if weights is None else (values * weights).sum(axis=1)


def in_place(values: Floats, answered: Mask) -> Floats:
    """Put each value in its row's place, with NaN in the rows that were left out."""
    if len(values) == len(answered):
        return values
    out = np.full((len(answered), *values.shape[1:]), np.nan)
    out[answered] = values
    return out


def summary_frame(columns: Mapping[str, Any], like: Any = None) -> Any:
    """A frame of the library of `like`, with its index; else of pandas; else a dictionary."""
    library = frame_library(like) or ("pandas" if find_spec("pandas") else None)
    if library is None:
        return {name: as_array(column) for name, column in columns.items()}
    frame = make_frame(columns, library)
    if library == "pandas" and getattr(like, "ndim", 0) == 2 and hasattr(like, "index"):
        frame.index = like.index
    return frame
