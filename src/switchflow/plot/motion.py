"""An animation of the density that a flow carries."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.colors import PowerNorm
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, whole_number
from switchflow.flow.control import Control
from switchflow.maps.domain import Domain
from switchflow.plot import figures
from switchflow.plot.controls import checked_domain, checked_plane
from switchflow.plot.figures import MODEL, shade
from switchflow.progress import progress
from switchflow.sampler.distribution import even_points
from switchflow.sampler.sampler import Sampler

_POINTS = 2**17
_BINS = 80
_FRAME_MILLISECONDS = 100
_FRAMES_AT_THE_END = 10

Frame = tuple[Floats, list[Floats]]


@figures.plain_text()
def animate(
    model: Sampler | Control,
    given: Any = None,
    *,
    domain: ArrayLike | Domain | None = None,
    plane: Sequence[int] = (0, 1),
    frames: int = 40,
) -> FuncAnimation:
    """The solution of the continuity equation over time, as a histogram of moving points.

    Args:
        model: A sampler, whose noise moves to its encoded draws at the context `given`; or a
            control, which moves the uniform density on `domain`.
        plane: The two axes to project on, in more than one dimension.
        frames: The number of times, evenly spaced from the start to the end.
    """
    control, points, names = _start(model, given, domain)
    shown = [0] if control.dim == 1 else checked_plane(plane, control.dim)
    times = np.linspace(0, control.total_time, whole_number(frames, "frames", least=2))
    pictures = _frames(control, points, times, shown)
    figure, axes = figures.panels(1, 1, (4.8, 4.6))
    ax = axes[0, 0]
    ax.set(xlabel=names[shown[0]], ylabel=names[shown[1]] if control.dim > 1 else "density")
    if control.dim == 1:
        steps = ax.stairs([0], [0, 1], fill=True, facecolor=shade(0.4), edgecolor=MODEL, lw=1)
    else:
        image = ax.imshow(
            [[0]],
            cmap="Greys",
            interpolation="nearest",
            norm=PowerNorm(0.6),
            origin="lower",
            aspect="auto",
        )

    def show(index: int) -> list[Any]:
        density, edges = pictures[index]
        if control.dim == 1:
            steps.set_data(density, edges[0])
            ax.set(xlim=edges[0][[0, -1]], ylim=(0, 1.1 * density.max()))
        else:
            image.set(data=density.T, extent=[e[i] for e in edges for i in (0, -1)])
            image.set_clim(0, 1.2 * np.quantile(density[density > 0], 0.99))
        ax.set_title(f"Density at t = {times[index]:.4g} of {times[-1]:.4g}")
        return []

    # A fixed layout keeps the axes still from frame to frame.
    show(0)
    figure.set_layout_engine("none")
    ax.set_position((0.17, 0.12, 0.79, 0.8))
    order = [*range(len(times)), *[len(times) - 1] * _FRAMES_AT_THE_END]
    return FuncAnimation(figure, show, order, interval=_FRAME_MILLISECONDS)


def _start(model: Sampler | Control, given: Any, domain: Any) -> tuple[Control, Floats, list[str]]:
    """The control, the points that it moves, and the names of their coordinates."""
    if isinstance(model, Sampler):
        if domain is not None:
            raise ValueError("a sampler starts from its own noise, so leave the domain out")
        control = model.control_at(given)
        points = model.distribution.base.quantile(even_points(_POINTS, control.dim))
        return control, points, [f"{name}, encoded" for name in model.factors[-1].target_names]
    if domain is None or given is not None:
        raise ValueError("a control has no context, and needs the domain that its points start on")
    region = checked_domain(model, domain)
    points = region.low + region.widths * even_points(_POINTS, model.dim)
    return model, points[region.contains(points)], [f"x{j}" for j in range(model.dim)]


def _frames(control: Control, points: Floats, times: Floats, shown: list[int]) -> list[Frame]:
    clouds = [points[:, shown]]
    with progress("Moving", len(times) - 1) as advance:
        for start, end in pairwise(times):
            points = _between(control, start, end)(points)
            clouds.append(points[:, shown])
            advance()
    boxes = np.array(
        [np.quantile(cloud[: _POINTS // 16], [0.002, 0.998], axis=0) for cloud in clouds]
    )
    whole = np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])
    # The view stays still, unless some frame would be a speck in it.
    still = (np.ptp(whole, axis=0) < 5 * np.ptp(boxes, axis=1)).all()
    return [_histogram(c, whole if still else box) for c, box in zip(clouds, boxes, strict=True)]


def _between(control: Control, start: float, end: float) -> Control:
    """The part of a control from one time to another."""
    held = np.diff(control.times.clip(start, end))
    kept = held > 0
    return Control(control.w[kept], control.a[kept], control.b[kept], held[kept])


def _histogram(cloud: Floats, box: Floats) -> Frame:
    margin = 0.08 * np.ptp(box, axis=0) + 1e-6 * abs(box).max(axis=0)
    ends = np.column_stack([box[0] - margin, box[1] + margin])
    density, edges = np.histogramdd(cloud, _BINS, ends.tolist(), density=True)
    return density, list(edges)
