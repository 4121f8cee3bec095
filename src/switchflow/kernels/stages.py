"""The flow of a control whose runs are fused into tables."""

import numpy as np
from numpy.typing import NDArray

from switchflow.arrays import Floats
from switchflow.kernels.jit import kernel
from switchflow.kernels.lanes import (
    WIDTH,
    add,
    aligned_empty,
    bits_above,
    fma,
    load,
    lowest_bit,
    relu,
    splat,
    store,
    where_positive,
)
from switchflow.kernels.pieces import chunk_rows, read_tile, write_tile
from switchflow.kernels.runs import ADDED, ANCHOR, LOG_DET, SHIFTS, Fused, find_cells
from switchflow.kernels.threads import for_each_chunk

# Points that pass each stage together, so that its table is fetched once for all of them.
_BLOCK = 1024

Indices = NDArray[np.uint64]


def flow_fused(fused: Fused, points: Floats, with_log_det: bool) -> tuple[Floats, Floats]:
    """Move (n, dim) points through the stages. The log det is empty unless it is asked for."""
    points = np.require(points, requirements=["C", "W"])
    moved, log_det = np.empty_like(points), np.empty(len(points) if with_log_det else 0)
    for_each_chunk(
        lambda i, j: _flow_rows(fused, points[i:j], moved[i:j], log_det[i:j]),
        len(points),
        _BLOCK * (1 + min(chunk_rows(fused.stages) // (4 * _BLOCK), 16)),
    )
    return moved, log_det


@kernel
def _flow_rows(fused: Fused, points: Floats, moved: Floats, log_det: Floats) -> None:
    size = (fused.stages.dim + 1) * WIDTH
    room = aligned_empty(size * _BLOCK // WIDTH, np.float64)
    for first in range(0, len(points), _BLOCK):
        rows = range(first, min(first + _BLOCK, len(points)), WIDTH)
        room[:] = 0.0
        for t, row in enumerate(rows):
            read_tile(room[t * size : (t + 1) * size], points[row : row + WIDTH])
        _flow_block(fused, room[: len(rows) * size], len(log_det) > 0)
        for t, row in enumerate(rows):
            tile = room[t * size : (t + 1) * size]
            write_tile(tile, moved[row : row + WIDTH], log_det[row : row + WIDTH])


@kernel
def _flow_block(fused: Fused, tiles: Floats, with_log_det: bool) -> None:
    a, b, u, s = fused.stages.a, fused.stages.b, fused.stages.u, fused.stages.s
    size = (fused.stages.dim + 1) * WIDTH
    z = aligned_empty(len(tiles) // size * WIDTH, np.float64)
    places, found = np.empty(len(z), np.uint64), np.empty(len(z), np.uint64)
    for k in range(len(b)):
        is_table = fused.starts[k] < fused.starts[k + 1]
        for t in range(len(z) // WIDTH):
            tile, level = t * size, splat(b[k])
            for entry in range(a.starts[k], a.starts[k + 1]):
                level = fma(a.values[entry], load(tiles, tile + a.offsets[entry]), level)
            if is_table:
                store(z, t * WIDTH, level)
                continue
            for entry in range(u.starts[k], u.starts[k + 1]):
                at = tile + u.offsets[entry]
                store(tiles, at, fma(u.values[entry], relu(level), load(tiles, at)))
            if with_log_det and s[k] != 0.0:
                at = tile + size - WIDTH
                store(tiles, at, add(load(tiles, at), where_positive(level, s[k])))
        if is_table:
            count = _gather_beyond(fused.knots[fused.starts[k]], size, z, places)
            find_cells(fused, k, z[:count], found)
            _apply_cells(fused, k, tiles, z[:count], places, found, with_log_det)


@kernel
def _gather_beyond(first_knot: float, size: int, z: Floats, places: Indices) -> int:
    """Keep the z that a table moves, with their places in the tiles; return how many."""
    count = np.uint64(0)
    for t in range(len(z) // WIDTH):
        beyond = bits_above(load(z, t * WIDTH), first_knot)
        while beyond:
            i = lowest_bit(beyond)
            z[count], places[count] = z[np.uint64(t * WIDTH) + i], np.uint64(t * size) + i
            count += np.uint64(1)
            beyond &= beyond - np.uint64(1)
    return int(count)


@kernel
def _apply_cells(
    fused: Fused,
    k: int,
    tiles: Floats,
    z: Floats,
    places: Indices,
    found: Indices,
    with_log_det: bool,
) -> None:
    cells, u = fused.cells, fused.stages.u
    for column, entry in enumerate(range(u.starts[k], u.starts[k + 1])):
        shift, slope = np.uint64(SHIFTS + 2 * column), np.uint64(SHIFTS + 2 * column + 1)
        kept, offset = 1.0 if u.values[entry] == ADDED else 0.0, np.uint64(u.offsets[entry])
        for i in range(len(z)):
            cell, at = found[i], places[i] + offset
            value = cells[cell, shift] + cells[cell, slope] * (z[i] - cells[cell, ANCHOR])
            tiles[at] = kept * tiles[at] + value
    if with_log_det:
        offset = np.uint64(fused.stages.dim * WIDTH)
        for i in range(len(z)):
            tiles[places[i] + offset] += cells[found[i], LOG_DET]
