"""Pictures of a control: what it does to a grid, and its weights over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, whole_number
from switchflow.flow.control import Control
from switchflow.maps.domain import Domain, Function
from switchflow.maps.target import TargetMap
from switchflow.plot import figures
from switchflow.plot.figures import DATA, MODEL

_POINTS_ON_A_LINE = 1_200
_LINE_STYLES = ((MODEL, "-"), (DATA, "-"), ("black", ":"), ("0.5", "--"))
# Beyond this many steps, lines fill the panel and hide each other.
_MOST_STEPS = 150


def grid(
    control: Control,
    domain: ArrayLike | Domain,
    target: Function | None = None,
    *,
    plane: Sequence[int] = (0, 1),
    lines: int = 16,
) -> Figure:
    """A grid on `domain` as the control moves it, beside its image under the map `target`.

    In more than two dimensions the grid lies in the `plane` of two axes, through the middle of the
    domain, and is projected back on it. In one, the picture is the graph of each map. `lines` is
    their number in each direction.
    """
    region = checked_domain(control, domain)
    maps: dict[str, Function] = {f"control of {len(control):,} pieces": control}
    if target is not None:
        maps = {"target": TargetMap(target, region), **maps}
    if control.dim == 1:
        return _graphs(maps, region)
    pair, count = checked_plane(plane, control.dim), whole_number(lines, "lines", least=1)
    points = _grid_lines(region, pair, count)
    size = (0.6 + 3.6 * len(maps), 3.9)
    figure, axes = figures.panels(1, len(maps), size, sharex=True, sharey=True)
    for ax, (name, function) in zip(axes[0], maps.items(), strict=True):
        images = _images(function, region, points)[..., pair]
        for family, color in zip(images, (MODEL, DATA), strict=True):
            _draw_lines(ax, family, color)
        ax.set(title=name, xlabel=f"x{pair[0]}")
        ax.set_box_aspect(1)
    axes[0, 0].set_ylabel(f"x{pair[1]}")
    return figure


def weights(control: Control) -> Figure:
    """theta(t) = (w, a, b), a panel each: steps or dots, or a heat map beyond four dimensions."""
    require_control(control)
    if not control.total_time:
        raise ValueError("the control has no piece that lasts, so it has no weights to draw")
    figure, axes = figures.panels(3, 1, (7.2, 5.4), sharex=True)
    series = {"w": control.w, "a": control.a, "b": control.b[:, None]}
    for ax, (name, values) in zip(axes[:, 0], series.items(), strict=True):
        if values.shape[1] <= len(_LINE_STYLES):
            _draw_steps(ax, control.times, values)
            ax.set_ylabel(f"{name}(t)")
            continue
        size, rows = abs(values), np.arange(control.dim + 1) - 0.5
        mesh = ax.pcolormesh(control.times, rows, size.T, cmap="Greys", vmin=0, rasterized=True)
        figure.colorbar(mesh, ax=ax, label=f"|{name}(t)|")
        ax.set_ylabel("coordinate")
        ax.locator_params(axis="y", integer=True)
    if 1 < control.dim <= len(_LINE_STYLES):
        figures.legend_below(figure, axes[0, 0])
    axes[-1, 0].set(xlabel="time t", xlim=(0, control.total_time))
    figure.suptitle(f"Weights of x' = w (a.x + b)₊, with {control.switches:,} switches")
    return figure


def require_control(control: object) -> None:
    """Refuse anything but a control, and say where one comes from."""
    if not isinstance(control, Control):
        raise TypeError(
            f"this picture takes a Control, not a {type(control).__name__}: pass "
            "`built.control` or `model.control_at(y)`"
        )


def checked_domain(control: Control, domain: ArrayLike | Domain) -> Domain:
    """The domain, which must have the control's dimension."""
    require_control(control)
    region = Domain(domain)
    if region.dim != control.dim:
        raise ValueError(
            f"the control moves {control.dim} coordinates; the domain has {region.dim}"
        )
    return region


def checked_plane(plane: Sequence[int], dim: int) -> list[int]:
    """Two different axes."""
    if len(plane) != 2 or len(set(plane) & set(range(dim))) != 2:
        raise ValueError(f"plane must be two different axes from 0 to {dim - 1}, not {plane}")
    return list(plane)


def _grid_lines(region: Domain, pair: list[int], count: int) -> Floats:
    """The (2, lines, points, d) points. None is on a face, where a construction may have gaps."""
    across, along = ((np.arange(n) + 0.5) / n for n in (count, _POINTS_ON_A_LINE))
    shares = np.full((2, count, len(along), region.dim), 0.5)
    for family, (first, second) in zip(shares, (pair, pair[::-1]), strict=True):
        family[..., first], family[..., second] = along, across[:, None]
    return region.low + region.widths * (shares + 1e-4 * np.sqrt(2))


def _images(function: Function, region: Domain, points: Floats) -> Floats:
    """The images of the points in the domain, and NaN for the rest."""
    rows = points.reshape(-1, region.dim)
    inside, images = region.contains(rows), np.full_like(rows, np.nan)
    if not inside.any():
        raise ValueError("the plane through the middle of the domain misses it: pass a single box")
    images[inside] = function(rows[inside])
    return images.reshape(points.shape)


def _draw_lines(ax: Axes, lines: Floats, color: str) -> None:
    """Join neighbours, unless the map tears them far apart."""
    steps = np.linalg.norm(np.diff(lines, axis=1, append=np.nan), axis=2)
    torn = ~(steps <= 30 * np.nanmedian(steps))
    ax.plot(*np.where(torn[..., None], np.nan, lines).reshape(-1, 2).T, color=color, linewidth=0.9)


def _graphs(maps: dict[str, Function], region: Domain) -> Figure:
    figure, axes = figures.panels(1, 1, (4.6, 4.0))
    x = np.linspace(region.low, region.high, _POINTS_ON_A_LINE)
    for name, function in maps.items():
        color, width = (DATA, 4.0) if name == "target" else (MODEL, 1.2)
        axes[0, 0].plot(x, _images(function, region, x), color=color, linewidth=width, label=name)
    axes[0, 0].set(xlabel="x", ylabel="image of x")
    axes[0, 0].legend(frameon=False)
    return figure


def _draw_steps(ax: Axes, times: Floats, values: Floats) -> None:
    for j, (column, (color, style)) in enumerate(zip(values.T, _LINE_STYLES, strict=False)):
        look: dict[str, Any] = {"color": color, "label": f"coordinate {j}"}
        if len(column) <= _MOST_STEPS:
            ax.step(times, np.r_[column, column[-1]], style, where="post", linewidth=1.2, **look)
        else:
            middles = (times[1:] + times[:-1]) / 2
            ax.plot(middles, column, ".x+1"[j], markersize=2.5, rasterized=True, **look)
    # A few huge weights would flatten the rest.
    sizes = abs(values[values != 0])
    if len(sizes) and sizes.max() > 30 * (typical := np.median(sizes)):
        low, high = np.floor(np.log10([typical, sizes.max()]))
        ax.set_yscale("symlog", linthresh=10**low, linscale=(high - low) / 2)
        ax.set_yticks([-(10**high), -(10**low), 0, 10**low, 10**high])
