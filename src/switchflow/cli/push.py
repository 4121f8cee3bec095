"""`switchflow sample` for a bare control, which has no noise of its own and moves given points."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from switchflow.arrays import Floats
from switchflow.cli.tables import beside, copied_columns
from switchflow.flow.control import Control
from switchflow.progress import progress
from switchflow.sampler.inputs import default_names
from switchflow.tables.table import CellError, as_numbers, listed

if TYPE_CHECKING:
    from switchflow.tables.reading import TableFile

_BATCH_ROWS = 2**16


def moved_rows(
    control: Control, file: "TableFile", keep: list[str] | None
) -> Iterator[dict[str, Any]]:
    """The images of a table's rows. Every column that is not kept is a coordinate, in order."""
    copies = copied_columns(file, keep, ())
    names = [name for name in file.names() if name not in copies]
    if len(names) != control.dim:
        raise ValueError(
            f"the control moves {control.dim} coordinates, but {file.label} has the columns "
            f"{listed(names)}; name those that are not coordinates in --keep"
        )
    with progress("Moving") as advance:
        for block in file.answered_blocks(names, numbers=names, copies=copies):
            points = np.column_stack([as_numbers(block.table[name], name) for name in names])
            for row, j in np.argwhere(~np.isfinite(points))[:1]:
                raise block.located(CellError(row, names[j], "the cell is empty or not finite"))
            yield beside(block.copies, _columns(names, control(points)))
            advance(len(block))


def moved_uniform(
    control: Control, boxes: list[Any], n: int, seed: int | None
) -> Iterator[dict[str, Any]]:
    """The images of n independent points, uniform on a union of boxes."""
    from switchflow.maps.domain import Domain

    domain, rng = Domain(boxes), np.random.default_rng(seed)
    if domain.dim != control.dim:
        raise ValueError(f"the control moves {control.dim} coordinates; --domain has {domain.dim}")
    corners, sides = domain.boxes[..., 0], domain.boxes[..., 1] - domain.boxes[..., 0]
    volumes = (sides / domain.widths).prod(axis=1)
    with progress("Moving", n) as advance:
        for start in range(0, max(n, 1), _BATCH_ROWS):
            box = rng.choice(len(volumes), min(n - start, _BATCH_ROWS), p=volumes / volumes.sum())
            points = corners[box] + sides[box] * rng.random((len(box), control.dim))
            yield _columns(default_names("x", control.dim), control(points))
            advance(len(box))


def _columns(names: list[str], points: Floats) -> dict[str, Floats]:
    return dict(zip(names, points.T, strict=True))
