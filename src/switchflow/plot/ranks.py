"""The result of `check` as a picture."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import binom

from switchflow.arrays import Integers
from switchflow.plot import figures
from switchflow.plot.figures import MODEL, shade
from switchflow.sampler.calibration.report import Calibration
from switchflow.sampler.simulated import Coverage

_CHANCE = 0.99
_ACROSS = 4


@figures.plain_text()
def calibration(
    result: Calibration | Coverage, *, targets: str | Iterable[str] | None = None
) -> Figure:
    """Rank histograms, and below each the coverage against its nominal level.

    A right model has flat histograms and coverage on the diagonal. The grey band holds each bar or
    point of such a model with a chance of 99%.

    Args:
        result: What `switchflow.check` returned, or the `coverage` of what `infer` returned.
        targets: The names of those to show. By default all, up to twelve.
    """
    if not isinstance(result, Calibration | Coverage):
        raise TypeError(f"calibration takes the result of check, not a {type(result).__name__}")
    shown = figures.chosen_targets(result.target_names, targets)
    # Central intervals grow outwards from the middle ranks, and densest regions from the first.
    middle = result.rank_histograms.shape[1] // 2
    parts = [
        (result.target_names[j], counts, counts[:middle][::-1] + counts[middle:])
        for j, counts in zip(shown, result.rank_histograms[shown], strict=True)
    ]
    parts.append(("densest region", result.joint_histogram, result.joint_histogram))
    across, down = min(len(parts), _ACROSS), -(-len(parts) // _ACROSS)
    figure, axes = figures.panels(2 * down, across, (0.8 + 2.4 * across, 0.6 + 4.2 * down))
    for ax in axes.flat:
        ax.set_axis_off()
    for i, (name, counts, shells) in enumerate(parts):
        above, below = axes[2 * (i // across) :][:2, i % across]
        _histogram(above, counts)
        _coverage(below, shells)
        above.set_title(name, fontsize=10)
        if i % across == 0:
            above.set_ylabel("rows")
            below.set_ylabel("share of rows covered")
    figures.legend_below(figure, axes[1, 0])
    figure.suptitle(
        f"Calibration on {result.ranked_rows:,} rows: {'passed' if result.passed else 'failed'}"
    )
    return figure


def _histogram(ax: Axes, counts: Integers) -> None:
    ax.set_axis_on()
    ax.axhspan(*binom.interval(_CHANCE, counts.sum(), 1 / len(counts)), color="0.85", linewidth=0)
    ax.axhline(counts.mean(), color="black", linewidth=0.8, linestyle="--")
    edges = np.linspace(0, 1, len(counts) + 1)
    ax.stairs(counts, edges, color=shade(1), linewidth=1.6)
    ax.set(xlim=(0, 1), ylim=(0, None), xlabel="rank among the draws")


def _coverage(ax: Axes, shells: Integers) -> None:
    ax.set_axis_on()
    rows, levels = shells.sum(), np.linspace(0, 1, len(shells) + 1)
    low, high = binom.interval(_CHANCE, rows, levels)
    ax.plot(levels, np.r_[0, shells.cumsum()] / rows, ".-", color=MODEL, label="observed")
    ax.plot([0, 1], [0, 1], color="black", linewidth=0.8, linestyle="--", label="right")
    ax.fill_between(
        levels, low / rows, high / rows, color="0.85", lw=0, label=f"chance, {_CHANCE:.0%}"
    )
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="nominal level")
