"""How far a line runs inside one of the regions on which a flow is affine."""

import numpy as np

from switchflow.arrays import Floats
from switchflow.kernels.jit import kernel
from switchflow.kernels.lanes import WIDTH
from switchflow.kernels.runs import ANCHOR, REPLACED, SHIFTS, Fused, find_cells


@kernel
def affine_spans(fused: Fused, points: Floats, directions: Floats) -> tuple[Floats, Floats]:
    """The t- <= 0 <= t+ between which t -> flow(point + t direction) has no kink."""
    a, b, u = fused.stages.a, fused.stages.b, fused.stages.u
    x, v, n = points.T.copy(), directions.T.copy(), len(points)
    before, after = np.full(n, -np.inf), np.full(n, np.inf)
    z, speed, found = np.empty(n), np.empty(n), np.empty(n, np.uint64)
    for k in range(len(b)):
        z[:], speed[:] = b[k], 0.0
        for entry in range(a.starts[k], a.starts[k + 1]):
            axis = a.offsets[entry] // WIDTH
            for i in range(n):
                z[i] += a.values[entry] * x[axis, i]
                speed[i] += a.values[entry] * v[axis, i]
        is_table = fused.starts[k] < fused.starts[k + 1]
        if is_table:
            find_cells(fused, k, z, found)
        for i in range(n):
            low, high = (0.0, np.inf) if z[i] > 0 else (-np.inf, 0.0)
            if is_table:
                low = fused.cells[found[i], ANCHOR] if found[i] > fused.starts[k] else -np.inf
                high = fused.knots[found[i]]
            if speed[i] != 0:
                one, other = (low - z[i]) / speed[i], (high - z[i]) / speed[i]
                before[i] = max(before[i], min(one, other))
                after[i] = min(after[i], max(one, other))
        for column, entry in enumerate(range(u.starts[k], u.starts[k + 1])):
            axis, at = u.offsets[entry] // WIDTH, SHIFTS + 2 * column
            if is_table and u.values[entry] == REPLACED:
                x[axis], v[axis] = 0.0, 0.0
            for i in range(n):
                anchor, shift, slope = 0.0, 0.0, u.values[entry] * (z[i] > 0)
                if is_table:
                    anchor = fused.cells[found[i], ANCHOR]
                    shift, slope = fused.cells[found[i], at], fused.cells[found[i], at + 1]
                x[axis, i] += shift + slope * (z[i] - anchor)
                v[axis, i] += slope * speed[i]
    return before, after
