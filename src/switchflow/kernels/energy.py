"""The kinetic energy of each point along a flow."""

import numpy as np

from switchflow.arrays import Floats
from switchflow.kernels.jit import kernel
from switchflow.kernels.lanes import WIDTH, fma, load, multiply, relu, splat, store
from switchflow.kernels.pieces import Program, chunk_rows, new_tile, read_tile, write_tile
from switchflow.kernels.threads import for_each_chunk


def energies(program: Program, costs: Floats, points: Floats) -> Floats:
    """For each point, the sum over the pieces of `costs[k]` z_+^2, with z as it enters piece k."""
    points, totals = np.require(points, requirements=["C", "W"]), np.empty(len(points))
    for_each_chunk(
        lambda i, j: _sum_rows(program, costs, points[i:j], totals[i:j]),
        len(points),
        chunk_rows(program),
    )
    return totals


@kernel
def _sum_rows(program: Program, costs: Floats, points: Floats, totals: Floats) -> None:
    a, u, tile = program.a, program.u, new_tile(program.dim)
    for start in range(0, len(points), WIDTH):
        read_tile(tile, 0, points[start : start + WIDTH])
        total = splat(0.0)
        for k in range(len(costs)):
            z = splat(program.b[k])
            for entry in range(a.starts[k], a.starts[k + 1]):
                z = fma(a.values[entry], load(tile, a.offsets[entry]), z)
            z = relu(z)
            total = fma(costs[k], multiply(z, z), total)
            for entry in range(u.starts[k], u.starts[k + 1]):
                at = u.offsets[entry]
                store(tile, at, fma(u.values[entry], z, load(tile, at)))
        store(tile, len(tile) - WIDTH, total)
        write_tile(tile, 0, points[:0], totals[start : start + WIDTH])
