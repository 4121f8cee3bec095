"""A simulator's outputs at the posterior, beside the observations."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from switchflow.arrays import Floats
from switchflow.plot import figures
from switchflow.plot.figures import DATA, MODEL, REGIONS, shade
from switchflow.sampler.simulated import SimulatedPosterior

_DRAWS, _ACROSS, _MOST_MARKS = 4_000, 4, 200


@figures.plain_text()
def predictive(
    posterior: SimulatedPosterior, draws: Any = None, *, outputs: str | Iterable[str] | None = None
) -> Figure:
    """Posterior predictive outputs, with the observations over them.

    Up to twelve outputs get a histogram each. More are drawn in their order, as a series.

    Args:
        posterior: What `switchflow.infer` returned.
        draws: (n, c) outputs, such as fresh simulations. By default `posterior.predictive`.
        outputs: The names of up to twelve to show.
    """
    if not isinstance(posterior, SimulatedPosterior):
        raise TypeError(f"predictive takes the result of infer, not a {type(posterior).__name__}")
    names, observed = posterior.output_names, posterior.observed[:_MOST_MARKS]
    y = posterior.predictive(_DRAWS, 0) if draws is None else np.asarray(draws, np.float64)
    if y.ndim != 2 or y.shape[1] != len(names):
        raise ValueError(f"draws must have shape (n, {len(names)}), not {y.shape}")
    y = y[np.isfinite(y).all(axis=1)]
    if outputs is None and len(names) > figures.MOST_PANELS:
        figure, axes = figures.panels(1, 1, (7.5, 4.2))
        _series(axes[0, 0], y, observed)
    else:
        shown = figures.chosen_targets(names, outputs)
        across, down = min(len(shown), _ACROSS), -(-len(shown) // _ACROSS)
        figure, axes = figures.panels(down, across, (2 + 2.2 * across, 0.9 + 2 * down))
        for ax, j in zip(axes.flat, shown, strict=False):
            _histogram(ax, y[:, j], observed[:, j])
            ax.set_xlabel(names[j])
        for ax in axes.flat[len(shown) :]:
            ax.set_axis_off()
    figures.legend_below(figure, axes[0, 0])
    figures.set_title(figure, f"Predicted and observed outputs: p = {posterior.p_value:.2g}")
    return figure


def _series(ax: Axes, y: Floats, observed: Floats) -> None:
    places = np.arange(y.shape[1])
    for share, strength in REGIONS.items():
        low, high = np.quantile(y, [(1 - share) / 2, (1 + share) / 2], axis=0)
        ax.fill_between(places, low, high, color=shade(strength), lw=0, label=f"{share:.0%}")
    marks = np.tile(places, len(observed)), observed.ravel()
    ax.scatter(*marks, s=14, color=DATA, edgecolors="black", linewidths=0.4, label="observed")
    ax.set(xlabel="output", ylabel="value")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def _histogram(ax: Axes, y: Floats, observed: Floats) -> None:
    ends = np.r_[np.quantile(y, [0.002, 0.998]), observed]
    edges = np.histogram_bin_edges(ends, 20)
    if (y == y.round()).all():
        edges = np.arange(ends.min() - 0.5, edges[-1] + (step := np.ptp(ends) // 20 + 1), step)
    counts = np.histogram(y, edges)[0]
    ax.stairs(counts, edges, fill=True, facecolor=shade(0.4), edgecolor=MODEL, label="predicted")
    height = counts.max() * (1 if len(observed) == 1 else 0.15)
    ax.vlines(observed, 0, height, color=DATA, linewidth=2, label="observed")
    ax.set_yticks([])
