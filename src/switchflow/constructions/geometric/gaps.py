"""Opening gaps between the cells of a grid for shears to switch in, and closing them again."""

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.constructions.geometric.cubes import TOWER
from switchflow.constructions.geometric.spacing import Grid
from switchflow.flow import Control, blocks, concatenate

CORE = 0.5
"""With the gaps open, cell i is [i, i + CORE] on each axis."""
GATE = (0.625, 0.875)
"""Where shears switch, well clear of the cores."""

# A piece that compresses loses as many bits, and one that stretches does so when run backwards.
_COMPRESSION = 2.0**-12
# Gaps start this share of a cell off the grid's lines, which are often round numbers or faces.
_NUDGE = 2.0**-20
# The share of a row that is left empty between it and the next.
_JOINT = 2.0**-16
# At a face of a union the two sides of a gate differ much, so its share of a cell is at most this.
_FACE_GATE = 2.0**-24


def gates_between(edges: Floats, faces: Floats, layers: Integers, share: float) -> Floats:
    """For an axis that must not move: thin intervals, (cells - 1, 2), for shears to switch in.

    They lie just off the inner edges, and on the outer side of a face of the domain, which is the
    side where `layers` counts fewer cells.
    """
    inner, widths = edges[1:-1], np.diff(edges)
    shares = np.where(np.isin(inner, faces), min(share, _FACE_GATE), share)
    widths = np.maximum(np.minimum(widths[:-1], widths[1:]) * shares, 4 * np.spacing(abs(inner)))
    starts = inner + widths * np.where(layers[:-1] < layers[1:], -2, 1)
    return np.column_stack([starts, starts + widths])


def open_gaps(grid: Grid, cubes: Integers, steps: int) -> Control:
    """Take each cell to its core. The gaps between cores come from 2^(-12 steps) of each cell."""
    dim, thin = len(grid.shape), _COMPRESSION**steps
    axes = [blocks.translation([-edges[0] for edges in grid.edges])]
    for axis, edges in enumerate(grid.edges):
        # A face of the domain must stay in the cell on its inner side.
        layers = np.bincount(cubes[:, axis], minlength=len(edges) - 1)
        side = np.where(layers[:-1] < layers[1:], -1, 1)
        widths = np.diff(edges)
        nudges = side * _NUDGE * np.minimum(widths[:-1], widths[1:])
        widths += np.diff(nudges, prepend=0, append=0)
        slopes = np.log(CORE / widths)
        gaps = slopes[1:] + np.log((1 - CORE) / CORE / thin)
        slopes[1:] -= np.log1p(-thin)
        kinks = np.column_stack(
            [(gaps - slopes[:-1]) / steps] * steps + [(slopes[1:] - gaps) / steps] * steps
        )
        starts = np.add.outer(np.arange(1, len(widths)), [CORE - 1] * steps + [0] * steps)
        # A first piece from below, so that both sides of the lowest face are scaled alike.
        normals = np.outer(np.append(-1, np.ones(kinks.size + 1)), np.eye(dim)[axis])
        speeds = np.concatenate([slopes[:1], slopes[:1], kinks.ravel()])
        axes.append(Control(normals * speeds[:, None], normals, np.append([0, 0], -starts)))
    return concatenate(axes)


def close_gaps(grid: Grid, filled: Integers) -> Control:
    """Take the cores of rows to the rows of `grid`; along the rows there are no gaps to close."""
    axes = []
    for axis, edges in enumerate(grid.edges):
        levels = np.unique(filled[:, axis])
        if axis == TOWER:
            knots = np.union1d(levels, levels + 1).astype(np.float64)
            images = np.interp(knots, np.arange(len(edges)), edges)
        else:
            knots = np.add.outer(levels, [0, CORE]).ravel()
            joints = _JOINT * np.diff(edges)[levels]
            images = np.column_stack([edges[levels], edges[levels + 1] - joints]).ravel()
        axes.append(blocks.profile(knots, images, axis=axis, dim=len(grid.shape)))
    return concatenate(axes)


def squash(grid: Grid, reach: float) -> Control:
    """Fix the grid's box, and pull to it what the shears threw from the gaps as far as `reach`."""
    dim, pieces = len(grid.shape), []
    for axis, edges in enumerate(grid.edges):
        factor: Floats = np.clip((edges[-1] - edges[0]) / reach, 1e-12, 0.01)
        pieces += [
            blocks.stretch(float(factor), edges[-1], axis=axis, dim=dim),
            blocks.stretch(float(factor), edges[0], above=False, axis=axis, dim=dim),
        ]
    return concatenate(pieces)
