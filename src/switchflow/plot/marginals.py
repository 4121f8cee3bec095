"""The corner plot: each target's draws, and each pair's."""

import textwrap
from collections.abc import Iterable
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from scipy.ndimage import gaussian_filter

from switchflow.arrays import Floats, Mask, whole_number
from switchflow.plot import figures
from switchflow.plot.figures import DATA, MODEL, REGIONS, shade
from switchflow.sampler.answerable import Unanswered
from switchflow.sampler.encodings.columns import NEW_LABEL, Target
from switchflow.sampler.inputs import read_rows
from switchflow.sampler.noise import entropy
from switchflow.sampler.protocol import SamplerLike, is_joint
from switchflow.sampler.sampler import Seed
from switchflow.tables.frames import named_columns

_BINS = 60
_BAR = 0.3
_TRUTH: dict[str, Any] = {"color": "black", "linewidth": 1, "linestyle": "--"}


@figures.plain_text()
def corner(
    model: SamplerLike,
    given: Any = None,
    *,
    truth: Any = None,
    data: Any = None,
    targets: str | Iterable[str] | None = None,
    n: int = 100_000,
    seed: Seed = 0,
) -> Figure:
    """Histograms of `n` draws at one context, and the densest regions of each pair of targets.

    Args:
        model: The sampler.
        given: The context.
        truth: One row of targets, marked with lines. Its cells may be empty.
        data: Rows of targets to lay over the draws, such as a reference posterior's. If they hold
            a column of labels of the context, those with another label are left out.
        targets: The names of those to show. By default all, up to twelve.
        n: The number of draws.
        seed: Fixes them.
    """
    if is_joint(model):
        model, given = model.question_at(targets, given)
    shown = figures.chosen_targets(model.target_names, targets)
    if len(y := model.read_contexts(given)[0]) != 1:
        raise ValueError(f"a picture is drawn at one context, not {len(y)}")
    n, columns = whole_number(n, "n", least=10), [model.targets.columns[j] for j in shown]
    draws = model.distribution.draw(y, n, entropy(seed), 0, 0, n)[:, shown]
    if not len(draws := draws[np.isfinite(draws).all(axis=1)]):
        raise ValueError("these targets never all apply at that context")
    point, rows = (_rows(model, shown, values) for values in (truth, data))
    rows = rows[np.isfinite(rows).all(axis=1) & _has_labels(model, y[0], data)]
    if len(point) > 1:
        raise ValueError(f"truth must be one row of targets, not {len(point)}")
    # Each label is a bar, over which its draws are spread.
    for j in [j for j, column in enumerate(columns) if column.labels]:
        for values in (draws, rows):
            values[:, j] += np.random.default_rng(j).uniform(-_BAR, _BAR, len(values))
    edges = [_edges(*each) for each in zip(columns, draws.T, rows.T, point.T, strict=True)]
    # Resampled draws repeat, and so give rougher contours than their number would.
    blur = 0.6 * max(n / model.record.get("ess", n), 1) ** 0.25

    side = max(1.7 * len(shown), 4.4)
    figure, axes = figures.panels(len(shown), len(shown), (side + 0.4, side + 0.4), sharex="col")
    for (i, j), ax in np.ndenumerate(axes):
        if j > i:
            ax.set_axis_off()
            continue
        if i == j:
            _histogram(ax, draws[:, j], rows[:, j], edges[j], bool(columns[j].labels))
        else:
            _pair(ax, draws[:, [j, i]], rows[:, [j, i]], (edges[j], edges[i]), blur)
        for true in point:
            ax.axvline(true[j], **_TRUTH)
            if i != j:
                ax.axhline(true[i], **_TRUTH)
        ax.set_xlim(edges[j][[0, -1]])
    _label_axes(axes, columns, draws)
    figure.align_labels()
    legend = axes[0, -1].legend(handles=_legend(len(shown), data, truth), frameon=False, fontsize=9)
    legend.set_in_layout(False)
    context = figures.describe_context(model.givens.columns, y[0])
    figures.set_title(figure, f"Draws at {context}" if context else "Draws")
    return figure


def _rows(model: SamplerLike, shown: list[int], values: Any) -> Floats:
    """The targets that are shown, with NaN for a new label. Named rows need hold no others."""
    columns = [model.targets.columns[j] for j in shown]
    if values is None:
        return np.empty((0, len(shown)))
    if {column.name for column in columns} <= set(named_columns(values) or ()):
        rows = read_rows(values, columns, "x")[0]
    else:
        rows = read_rows(values, model.targets.columns, "x")[0][:, shown]
    return np.where((rows == NEW_LABEL) & [bool(c.labels) for c in columns], np.nan, rows)


def _has_labels(model: SamplerLike, context: Floats, data: Any) -> Mask:
    """Which rows of data have the context's labels, in those of its columns that they hold."""
    columns, named = model.givens.columns, named_columns(data) or {}
    held = [j for j, c in enumerate(columns) if c.labels and c.name in named and context[j] >= 0]
    cells = {columns[j].name: named[columns[j].name] for j in held}
    labels = read_rows(cells, [columns[j] for j in held], "given", Unanswered().read)[0]
    return np.asarray((labels == context[held]).all(axis=1))


def _edges(column: Target, draws: Floats, data: Floats, truth: Floats) -> Floats:
    """Bins over all but the farthest values. On a grid, each holds equally many of its points."""
    if column.labels:
        return (np.arange(-5, 10 * figures.count_labels(column) - 4)) / 10
    ends = [
        np.quantile(v, [0.001, 0.999]) for v in (draws, data, truth[np.isfinite(truth)]) if len(v)
    ]
    low, high = np.min(ends), np.max(ends)
    margin = 0.04 * (high - low) or 0.5
    owners = column.bins, getattr(column.bins, "heaps", None)
    if grids := [grid for owner in owners if (grid := getattr(owner, "grid", None))]:
        fine, step = grids[0], grids[-1].spacing
        width = step * np.ceil(((high - low) / step + 1) / _BINS)
        first = fine.snap(np, low) - fine.spacing / 2 - width
        return first + width * np.arange((high - first) // width + 3)
    return np.linspace(low - margin, high + margin, _BINS + 1)


def _histogram(ax: Axes, draws: Floats, data: Floats, edges: Floats, as_bars: bool) -> None:
    def density(values: Floats, edges: Floats) -> Floats:
        return np.histogram(values, edges)[0] / len(values) / np.diff(edges)

    edges = edges[np.isin(np.arange(len(edges)) % 10, (0, 2, 8))] if as_bars else edges
    ax.stairs(density(draws, edges), edges, fill=True, facecolor=shade(0.4), edgecolor=MODEL, lw=1)
    if len(data):
        wider = edges[np.r_[0 : len(edges) - 1 : 1 + len(edges) // int(2 + len(data) ** 0.5), -1]]
        wider = edges if as_bars else wider
        # In grey, the outline is what sets this apart from the fill.
        outline = [withStroke(linewidth=2.4, foreground="black")]
        ax.stairs(density(data, wider), wider, color=DATA, linewidth=1.4, path_effects=outline)
    ax.set_yticks([])


def _pair(ax: Axes, draws: Floats, data: Floats, edges: tuple[Floats, Floats], blur: float) -> None:
    # A coarse grid's bins are split, or the regions would spill onto values that are never drawn.
    parts = [max(_BINS // len(e), 1) for e in edges]
    counts = np.kron(np.histogram2d(draws[:, 0], draws[:, 1], edges)[0], np.ones(parts))
    counts = gaussian_filter(counts, blur)
    ordered = np.sort(counts.ravel())[::-1]
    centres = [
        np.linspace(e[0], e[-1], 2 * n + 1)[1::2] for e, n in zip(edges, counts.shape, strict=True)
    ]
    for share, strength in REGIONS.items():
        level = ordered[np.searchsorted(ordered.cumsum(), share * ordered.sum())]
        ax.contourf(*centres, counts.T, [0.999 * level, np.inf], colors=[shade(strength)])
    dots = figures.some_rows(data)
    ax.scatter(dots[:, 0], dots[:, 1], s=5, color=DATA, edgecolors="black", linewidths=0.2)
    ax.set_ylim(edges[1][0], edges[1][-1])


def _label_axes(axes: Any, columns: list[Target], draws: Floats) -> None:
    """Names along the outer edges, and ticks at round numbers, at round times or at the labels."""
    count = len(columns)
    for j, column in enumerate(columns):
        name = textwrap.fill(column.name, 18 if count > 1 else 50)
        axes[-1, j].set_xlabel(name)
        axes[j, 0].set_ylabel(name if j else "density")
    for j, i in combinations_with_replacement(range(count), 2):
        ax = axes[i, j]
        if not (columns[i].time or columns[j].time):
            ax.locator_params(nbins=4)
            ax.tick_params(axis="x", labelrotation=45)
        figures.mark_times(ax.xaxis, columns[j], most=5)
        if i != j:
            ax.tick_params(labelleft=not j)
            figures.mark_times(ax.yaxis, columns[i], most=5)
    for j, column in enumerate(columns):
        if labels := column.labels:
            places = range(len(labels))
            ticks = [f"{labels[k]}, {np.mean(draws[:, j].round() == k):.0%}" for k in places]
            axes[-1, j].set_xticks(places, ticks, rotation=90 * (count * len(labels) > 4))
            for ax in axes[j, :j]:
                ax.set_yticks(places, labels)


def _legend(count: int, data: Any, truth: Any) -> list[Any]:
    regions = [Patch(color=shade(s), label=f"{share:.0%} of draws") for share, s in REGIONS.items()]
    handles: list[Any] = regions[::-1] if count > 1 else [Patch(color=shade(0.4), label="draws")]
    if data is not None:
        handles.append(Line2D([], [], color=DATA, marker=".", label="data"))
    if truth is not None:
        handles.append(Line2D([], [], label="truth", **_TRUTH))
    return handles
