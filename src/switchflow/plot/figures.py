"""What all pictures share: their look, their text, and writing them to a file."""

import tempfile
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import dates
from matplotlib.animation import Animation
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import FixedFormatter, FixedLocator

from switchflow.arrays import Floats
from switchflow.files import PathLike, atomic_write
from switchflow.sampler.encodings.columns import Column, Given
from switchflow.tables.table import listed, require_names
from switchflow.tables.timescale import DAY

MODEL, DATA = "#1f4e79", "#e08214"
"""A dark and a light colour, which stay apart in grey."""

REGIONS = {0.99: 0.15, 0.9: 0.4, 0.5: 0.8}
"""The share of the draws in each region or band, and its `shade`."""

MOST_PANELS = 12
MOST_LABELS = 50
MOST_DOTS = 2_000
DPI = 120
# Round lengths of time, in seconds.
_STEPS = np.r_[
    np.outer(10.0 ** np.arange(-6, 0), [1, 2, 5]).ravel(),
    np.outer([1, 60], [1, 2, 5, 10, 15, 30]).ravel(),
    3_600 * np.array([1, 2, 3, 6, 12]),
    DAY * np.outer(10.0 ** np.arange(8), [1, 2, 5]).ravel(),
]


@contextmanager
def plain_text() -> Iterator[None]:
    """Users' names are text: two dollar signs must not start a formula."""
    with plt.rc_context({"text.parse_math": False, "text.usetex": False}):
        yield


def panels(
    rows: int, columns: int, size: tuple[float, float], **options: Any
) -> tuple[Figure, Any]:
    """A figure of `size` inches, and its (rows, columns) axes."""
    return plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained", **options)


def set_title(figure: Figure, text: str) -> None:
    """A title that fits the width. Matplotlib's own wrapping would parse it as a formula."""
    figure.suptitle(textwrap.fill(text, int(10 * figure.get_figwidth())))


def legend_below(figure: Figure, ax: Axes) -> None:
    """One panel's legend, in a row below the whole figure."""
    handles = ax.get_legend_handles_labels()[0]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)


def shade(strength: float) -> tuple[float, float, float]:
    """The model's colour, from white at 0 to full at 1."""
    red, green, blue = 1 - strength * (1 - np.array(to_rgb(MODEL)))
    return red, green, blue


def chosen_targets(names: Sequence[str], wanted: str | Iterable[str] | None) -> list[int]:
    """The places of the targets to show: by default all, if they fit on a page."""
    shown = list(names) if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    require_names(shown, names)
    if not 0 < len(shown) <= MOST_PANELS:
        raise ValueError(
            f"a picture shows 1 to {MOST_PANELS} targets, not {len(shown)}: "
            f"choose among {listed(names)}"
        )
    return [names.index(name) for name in shown]


def count_labels(column: Column) -> int:
    """Those of a column, if a picture has room for them."""
    if (count := len(column.labels)) > MOST_LABELS:
        raise ValueError(
            f"a picture shows up to {MOST_LABELS} labels, and {column.name!r} has {count}"
        )
    return count


def describe_context(columns: Sequence[Given], values: Floats, most: int = 4) -> str:
    """Such as "species = Gentoo, year = 2009"."""
    words = [
        f"{c.name} = {c.show(value)}"
        for c, value in zip(columns, values, strict=True)
        if not c.ignored
    ]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def mark_times(axis: Axis, column: Column, most: int = 7) -> None:
    """Put an axis's ticks at round times, if its column holds times. Its limits must be set."""
    if not (time := column.time):
        return
    low, high = limits = np.array(axis.get_view_interval())
    if time.is_instant:
        zone, days = time.tzinfo or UTC, time.unit / DAY
        locator = dates.AutoDateLocator(zone, minticks=2, maxticks=most)
        ticks = np.array(locator.tick_values(*dates.num2date(limits * days, zone)))
        formatter = dates.ConciseDateFormatter(locator, zone)
        labels, ticks = formatter.format_ticks(list(ticks)), ticks / days
        if name := axis.get_label_text():
            axis.set_label_text(f"{name} {formatter.get_offset()}".strip())
    else:
        step = _STEPS[np.searchsorted(_STEPS[:-1], (high - low) / (most - 1))]
        ticks = step * np.arange(np.ceil(low / step), high / step)
        seconds = ", 0:00:00" if step >= DAY else ":00" * bool(step >= 60)
        labels = [time.show(tick).removesuffix(seconds) for tick in ticks]
    shown = np.flatnonzero((ticks >= low) & (ticks <= high))
    axis.set_major_locator(FixedLocator(ticks[shown].tolist()))
    axis.set_major_formatter(FixedFormatter([labels[i] for i in shown]))


def some_rows(values: Floats) -> Floats:
    """Few enough rows that their dots do not hide the model."""
    return values[np.random.default_rng(0).permutation(len(values))[:MOST_DOTS]]


def check_format(path: PathLike, animated: bool) -> str:
    """The format that the file's name asks for, or an error that lists those there are."""
    known = ["gif"] if animated else sorted(FigureCanvasBase.get_supported_filetypes())
    if (suffix := Path(path).suffix.lower()[1:]) not in known:
        raise ValueError(f"cannot write {path}: its name must end in one of {listed(known, 20)}")
    return suffix


def save(picture: Figure | Animation, path: PathLike) -> None:
    """Write a figure in the format of the file's suffix, or an animation as a GIF, atomically."""
    suffix = check_format(path, isinstance(picture, Animation))
    with atomic_write(path) as stream:
        if isinstance(picture, Figure):
            picture.savefig(stream, format=suffix, dpi=DPI)
            return
        # An animation is written only to a file that has a name.
        with tempfile.TemporaryDirectory() as folder:
            picture.save(Path(folder, "frames.gif"), writer="pillow", dpi=80)
            stream.write(Path(folder, "frames.gif").read_bytes())
