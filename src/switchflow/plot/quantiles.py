"""Quantile bands of the targets against one context column."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from switchflow.arrays import Floats
from switchflow.plot import figures
from switchflow.plot.figures import DATA, shade
from switchflow.sampler.encodings.bijections import chain_inverse
from switchflow.sampler.encodings.calendar import Calendar
from switchflow.sampler.encodings.columns import Given, Number, Target
from switchflow.sampler.inputs import read_rows
from switchflow.sampler.protocol import SamplerLike, is_joint
from switchflow.sampler.summary import Request
from switchflow.tables.table import listed, require_names

# The share of the draws in each central interval, and its shade.
_BANDS = {0.95: 0.15, 0.8: 0.35, 0.5: 0.6}
_LEVELS = np.array([0.5, *((1 + side * share) / 2 for share in _BANDS for side in (-1, 1))])
_PLACES, _CYCLIC_PLACES = 120, 800


@figures.plain_text()
def bands(
    model: SamplerLike,
    against: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    data: Any = None,
    given: Any = None,
    targets: str | Iterable[str] | None = None,
) -> Figure:
    """Each target's median and central intervals, as one context column runs through its range.

    A target of labels has their probabilities instead.

    Args:
        model: The sampler.
        against: The name of that column. Leave it out if the model has only one.
        at: Values by name at which other columns are held. One that is left out is held at the
            median or commonest label of the data; without data, at its centre or first label.
        data: Rows to lay over the bands, as the `x` of `Sampler.log_prob`. Those in
            another category than the one held are left out.
        given: The context of those rows.
        targets: The names of those to show. By default all, up to twelve.
    """
    if is_joint(model):
        if against is None:
            raise ValueError(f"choose the column to draw against, among {listed(model.names)}")
        model = model.question(targets, [against, *(at or {})])
    shown, k = figures.chosen_targets(model.target_names, targets), _place(model, against)
    columns, column = model.givens.columns, model.givens.columns[k]
    x, y = np.empty((0, len(model.target_names))), np.empty((0, len(columns)))
    if data is not None:
        x, y, _ = model.read_pairs(data, given)
        y = np.broadcast_to(y, (len(x), len(columns)))
    held, matching = _held(model, k, dict(at or {}), y)
    matching &= y[:, k] >= (0 if column.labels else -np.inf)
    x, y = x[matching], y[matching]
    places = _places(column, y[:, k])
    contexts = np.tile(held, (len(places), 1))
    contexts[:, k] = places
    own = _own_medians(contexts, columns, k, at or {}, y) if column.labels else []
    are_labels = [bool(model.targets.columns[j].labels) for j in shown]
    shares = model.marginals(contexts, Request.of(quantiles=0.5)) if any(are_labels) else []
    quantiles = np.empty((len(contexts), len(_LEVELS), 0))
    if not all(are_labels):
        quantiles = model.distribution.quantile(_LEVELS, contexts)
    quantiles[(model.givens.outside(contexts) & model.givens.strict).any(axis=1)] = np.nan

    figure, axes = figures.panels(len(shown), 1, (6.4, 1.6 + 2.3 * len(shown)), sharex=True)
    dots = figures.some_rows(np.column_stack([x, y[:, k]]))
    if column.labels:
        dots[:, -1] += np.random.default_rng(0).uniform(-0.25, 0.25, len(dots))
        axes[-1, 0].set_xticks(places, column.labels, rotation=90 * (len(places) > 6))
        # Each category is a short flat band: two ends, and a gap before the next.
        places = (places[:, None] + [-0.35, 0.35, np.nan]).ravel()
    along = np.arange(len(contexts)).repeat(3 if column.labels else 1)
    for ax, j in zip(axes[:, 0], shown, strict=True):
        target = model.targets.columns[j]
        ax.set_ylabel(target.name)
        if target.labels:
            _stack(ax, places, np.asarray(shares[j])[along], target, dots[:, [-1, j]])
        else:
            _fill(ax, places, quantiles[along, :, j], dots[:, [-1, j]])
            figures.mark_times(ax.yaxis, target)
    axes[-1, 0].set_xlabel(column.name)
    figures.mark_times(axes[-1, 0].xaxis, column)
    if not all(are_labels):
        figures.legend_below(figure, axes[are_labels.index(False), 0])
    fixed = [j for j in range(len(columns)) if j != k and j not in own]
    words = [figures.describe_context([columns[j] for j in fixed], held[fixed])]
    words += [f"each one's median {listed([columns[j].name for j in own], 3)}"] * bool(own)
    others = " and ".join(filter(None, words))
    title = "Probabilities" if all(are_labels) else "Central intervals"
    figures.set_title(figure, f"{title} at {others}" if others else title)
    return figure


def _place(model: SamplerLike, against: str | None) -> int:
    varying = [c.name for c in model.givens.columns if not c.plain.ignored]
    if not varying:
        raise ValueError("the model has no context that varies, so it has no bands: draw a corner")
    if against is None and len(varying) > 1:
        raise ValueError(f"choose the column to draw against, among {listed(varying)}")
    name = varying[0] if against is None else against
    require_names([name], varying)
    return model.given_names.index(name)


def _held(model: SamplerLike, k: int, at: dict[str, Any], y: Floats) -> tuple[Floats, np.ndarray]:
    """The value of every context column, and which rows of data share its categories."""
    require_names(at, model.given_names)
    if model.given_names[k] in at:
        raise ValueError(f"{model.given_names[k]!r} runs along the axis, so it cannot be held")
    columns, matching = model.givens.columns, np.ones(len(y), dtype=bool)
    held = np.zeros(len(columns))
    # What the caller fixed comes first, then labels, so that typical values suit the rows shown.
    for j in sorted(
        range(len(columns)),
        key=lambda j: (columns[j].name not in at, j not in model.givens.categories),
    ):
        column = columns[j]
        if column.name in at:
            held[j] = read_rows({column.name: at[column.name]}, [column], "given")[0].item()
        else:
            held[j] = _typical(column, y[matching, j])
        if j != k and column.labels:
            matching &= np.isclose(y[:, j], held[j], rtol=0, equal_nan=True)
    # The sampler refuses an empty value, and warns of one beyond its range.
    if at:
        model.check_contexts(held[None])
    return held, matching


def _own_medians(
    contexts: Floats, columns: Sequence[Given], k: int, at: Mapping[str, Any], y: Floats
) -> list[int]:
    """Give each category the medians of its own rows, and return the columns so changed."""
    free = [j for j, c in enumerate(columns) if isinstance(c.plain, Number) and c.name not in at]
    for code in np.unique(y[:, k]):
        contexts[int(code), free] = [_typical(columns[j], y[y[:, k] == code, j]) for j in free]
    return free if len(y) else []


def _typical(column: Given, values: Floats) -> float:
    column, values = column.plain, values[~np.isnan(values)]
    if column.labels:
        return float(np.bincount(values[values >= 0].astype(np.int64), minlength=1).argmax())
    if isinstance(column, Calendar):
        # A median of two dates is no date.
        return float(np.quantile(values, 0.5, method="lower")) if len(values) else column.high
    if not isinstance(column, Number):
        return column.low
    if len(values):
        return float(np.median(values).clip(column.low, column.high))
    middle = (column.low + column.high) / 2
    return middle if column.strict else float(chain_inverse(np, column.bijections, np.zeros(())))


def _places(column: Given, values: Floats) -> Floats:
    if column.labels:
        return np.arange(figures.count_labels(column), dtype=np.float64)
    # The rows shown may cover only a part of the column's range, and the rest is then a guess.
    ends = [values.min(), values.max()] if len(values) and np.ptp(values) else [-np.inf, np.inf]
    low, high = np.clip(ends, column.low, column.high)
    return np.linspace(low, high, _CYCLIC_PLACES if isinstance(column.plain, Calendar) else _PLACES)


def _stack(ax: Axes, places: Floats, shares: Floats, target: Target, dots: Floats) -> None:
    """The labels' probabilities, stacked. Above them, a line of ticks for each one's rows."""
    count = figures.count_labels(target)
    colours = colormaps["viridis"](np.linspace(0, 1, count))
    areas = ax.stackplot(places, shares.T, colors=colours, edgecolor="white", linewidth=0.5)
    at, codes = dots[dots[:, 1] >= 0].T
    ax.scatter(at, 1.02 + 0.2 * (codes + 0.5) / count, 12, colours[codes.astype(int)], marker="|")
    ax.set_yticks([0, 0.5, 1])
    style: dict[str, Any] = {"fontsize": 8, "frameon": False, "ncols": 1 + count // 12}
    ax.legend(areas[::-1], target.labels[::-1], loc="center left", bbox_to_anchor=(1, 0.5), **style)


def _fill(ax: Axes, places: Floats, quantiles: Floats, dots: Floats) -> None:
    """The bands between the quantiles at `_LEVELS`, the median, and the data."""
    for i, (share, strength) in enumerate(_BANDS.items()):
        low, high = quantiles[:, 1 + 2 * i], quantiles[:, 2 + 2 * i]
        ax.fill_between(places, low, high, color=shade(strength), lw=0, label=f"{share:.0%}")
    ax.plot(places, quantiles[:, 0], color="black", linewidth=1.3, label="median")
    if len(dots):
        at, values = dots.T
        ax.scatter(at, values, s=9, color=DATA, edgecolors="black", linewidths=0.3, label="data")
