"""The exact flow of a list of pieces, over tiles of points.

A tile holds `WIDTH` points by coordinate: coordinate j is `tile[j * WIDTH : (j + 1) * WIDTH]`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from switchflow.arrays import Floats
from switchflow.kernels.jit import kernel
from switchflow.kernels.lanes import (
    PART,
    WIDTH,
    add,
    aligned_empty,
    fma,
    load,
    load_part,
    multiply,
    relu,
    splat,
    splat_part,
    store,
    where_positive,
)
from switchflow.kernels.threads import for_each_chunk

# Multiply-adds in one thread's chunk: about a millisecond, far above the cost of handing it over.
_CHUNK_WORK = 50_000_000


class SparseRows(NamedTuple):
    """Row k has `values[starts[k]:starts[k + 1]]`, for the coordinates at those tile `offsets`."""

    starts: NDArray[np.uint64]
    offsets: NDArray[np.uint32]
    values: Floats


class Program(NamedTuple):
    """Pieces as increments: z = a.x + b, then x += u z_+ and log det += s 1{z > 0}.

    In one or two dimensions `planar` also holds each piece as a row (a_0, a_1, u_0, u_1, s). With
    `squares`, a piece adds s z_+^2 in place of its log det.
    """

    a: SparseRows
    b: Floats
    u: SparseRows
    s: Floats
    dim: int
    planar: Floats
    squares: bool = False


def compile_program(a: Floats, b: Floats, u: Floats, s: Floats) -> Program:
    """Lay pieces out for the kernels, without the zero entries of a and u."""
    dim = a.shape[1]
    planar = np.zeros((len(b) if dim <= 2 else 0, 5))
    if dim <= 2:
        planar[:, :dim], planar[:, 2 : 2 + dim], planar[:, 4] = a, u, s
    return Program(_sparse_rows(a), np.array(b), _sparse_rows(u), np.array(s), dim, planar)


def _sparse_rows(matrix: Floats) -> SparseRows:
    rows, columns = np.nonzero(matrix)
    starts = np.searchsorted(rows, np.arange(len(matrix) + 1)).astype(np.uint64)
    return SparseRows(starts, (columns * WIDTH).astype(np.uint32), matrix[rows, columns])


def chunk_rows(program: Program) -> int:
    """How many points make one thread's chunk."""
    work = len(program.a.values) + len(program.u.values) + len(program.b) + 40 * program.dim
    return WIDTH * (1 + _CHUNK_WORK // (work * WIDTH))


def flow(program: Program, points: Floats, with_log_det: bool) -> tuple[Floats, Floats]:
    """Move (n, dim) points through the pieces. The log det is empty unless it is asked for."""
    points = np.require(points, requirements=["C", "W"])
    moved, log_det = np.empty_like(points), np.empty(len(points) if with_log_det else 0)

    def work(start: int, stop: int) -> None:
        flow_rows(program, program.b, points[start:stop], moved[start:stop], log_det[start:stop])

    for_each_chunk(work, len(points), chunk_rows(program))
    return moved, log_det


def energies(program: Program, costs: Floats, points: Floats) -> Floats:
    """For each point, the sum over the pieces of `costs[k]` z_+^2, with z as it enters piece k."""
    return flow(program._replace(s=costs, planar=program.planar[:0], squares=True), points, True)[1]


@kernel
def flow_rows(program: Program, b: Floats, points: Floats, moved: Floats, log_det: Floats) -> None:
    """Fill `moved`, and `log_det` unless it is empty, using `b` as the pieces' biases."""
    tile = new_tile(program.dim)
    for start in range(0, len(points), WIDTH):
        stop = start + WIDTH
        read_tile(tile, points[start:stop])
        if len(program.planar):
            _flow_planar_tile(program.planar, b, tile, len(log_det) > 0)
        else:
            _flow_tile(program, b, tile, len(log_det) > 0)
        write_tile(tile, moved[start:stop], log_det[start:stop])


@kernel
def new_tile(dim: int) -> Floats:
    """Room for `dim` coordinates, and after them the log det."""
    tile = aligned_empty((dim + 1) * WIDTH, np.float64)
    tile[:] = 0.0
    return tile


@kernel
def read_tile(tile: Floats, points: Floats) -> None:
    """Copy up to `WIDTH` points into the first coordinates."""
    for j in range(points.shape[1]):
        coordinate = tile[j * WIDTH : (j + 1) * WIDTH]
        for i in range(len(points)):
            coordinate[i] = points[i, j]
        # Spare lanes would otherwise be moved again and again, and could overflow.
        coordinate[len(points) :] = 0.0


@kernel
def write_tile(tile: Floats, points: Floats, log_det: Floats) -> None:
    """Copy out the first coordinates, and the log det."""
    for j in range(points.shape[1]):
        coordinate = tile[j * WIDTH :]
        for i in range(len(points)):
            points[i, j] = coordinate[i]
    totals = tile[len(tile) - WIDTH :]
    for i in range(len(log_det)):
        log_det[i] = totals[i]


@kernel
def _flow_tile(program: Program, b: Floats, tile: Floats, with_log_det: bool) -> None:
    """Move one tile through every piece."""
    a, u, s = program.a, program.u, program.s
    log_det = splat(0.0)
    for k in range(len(b)):
        z = splat(b[k])
        for entry in range(a.starts[k], a.starts[k + 1]):
            z = fma(a.values[entry], load(tile, a.offsets[entry]), z)
        z = relu(z)
        for entry in range(u.starts[k], u.starts[k + 1]):
            at = u.offsets[entry]
            store(tile, at, fma(u.values[entry], z, load(tile, at)))
        if with_log_det and s[k] != 0.0:
            term = multiply(multiply(z, z), s[k]) if program.squares else where_positive(z, s[k])
            log_det = add(log_det, term)
    store(tile, len(tile) - WIDTH, log_det)


@kernel
def _flow_planar_tile(rows: Floats, b: Floats, tile: Floats, with_log_det: bool) -> None:
    """As `_flow_tile`, with the points held in registers throughout, which is far faster."""
    for part in range(0, WIDTH, PART):
        x, log_det = load_part(tile, part), splat_part(0.0)
        if len(tile) == 2 * WIDTH:
            for k in range(len(b)):
                z = relu(fma(rows[k, 0], x, b[k]))
                x = fma(rows[k, 2], z, x)
                if with_log_det:
                    log_det = add(log_det, where_positive(z, rows[k, 4]))
        else:
            y = load_part(tile, WIDTH + part)
            for k in range(len(b)):
                z = relu(fma(rows[k, 1], y, fma(rows[k, 0], x, b[k])))
                x, y = fma(rows[k, 2], z, x), fma(rows[k, 3], z, y)
                if with_log_det:
                    log_det = add(log_det, where_positive(z, rows[k, 4]))
            store(tile, WIDTH + part, y)
        store(tile, part, x)
        store(tile, len(tile) - WIDTH + part, log_det)
