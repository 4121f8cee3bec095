"""Targets that have no density: constants, and affine functions of other columns."""

from collections.abc import Mapping

import numpy as np

from switchflow.arrays import Floats
from switchflow.preprocess.shapes import core_rows
from switchflow.sampler.encodings.sides import ContextColumns
from switchflow.tables.table import listed

# What is left of a target, over its spread, when it counts as exactly determined.
_EXACT = 1e-9
_ROWS = 5_000
_NEARLY_ALL = 0.8


def is_constant(values: Floats) -> bool:
    """Whether the values differ by rounding alone."""
    return bool(np.ptp(values) <= 64 * np.spacing(abs(values).max()))


def refuse_degenerate(
    targets: Mapping[str, Floats], contexts: Floats, givens: ContextColumns
) -> None:
    """Raise a `ValueError` that names the columns, if some target has no density."""
    if constant := [name for name, values in targets.items() if is_constant(values)]:
        raise ValueError(f"a constant target has no density: leave out {listed(constant)}")
    # A few gaps must not hide that the other rows determine a target.
    if _NEARLY_ALL < (complete := ~np.isnan(contexts).any(axis=1)).mean() < 1:
        varying = {n: v[complete] for n, v in targets.items() if not is_constant(v[complete])}
        if varying:
            refuse_degenerate(varying, contexts[complete], givens)
    regressors: list[tuple[str, Floats]] = []
    for column, values in zip(givens.columns, contexts.T, strict=True):
        blocks = column.expand(np, values[None])
        regressors += [(column.name, part) for block in blocks for part in block]
    # With too few rows any column is an affine function of the others.
    if len(contexts) < len(regressors) + len(targets) + 5:
        regressors = []
    if len(contexts) < len(targets) + 5:
        return
    # A first look at some rows clears nearly every table; a suspect is then held to all of them.
    for step in sorted({1 + len(contexts) // max(_ROWS, 3 * len(regressors)), 1}, reverse=True):
        found = _dependences(
            [(n, v[::step]) for n, v in (*regressors, *targets.items())], len(targets)
        )
        if not found:
            return
    raise ValueError(
        f"{'; '.join(found)}. Such a target has no density: leave it out, and compute it from the "
        "draws"
    )


def _dependences(columns: list[tuple[str, Floats]], targets: int) -> list[str]:
    """A sentence for each of the last `targets` columns that the earlier ones determine."""
    names = np.array([name for name, _ in columns])
    matrix = np.column_stack([values for _, values in columns])
    # One huge row would make whatever shares it look proportional.
    matrix = matrix[np.logical_and.reduce([core_rows(v) for v in matrix.T[-targets:]])]
    in_float32 = (matrix.clip(-1e38, 1e38).astype(np.float32) == matrix).all(axis=0)
    whole = (matrix == matrix.round()).all(axis=0)
    rounding = np.where(in_float32 & ~whole, 2.0**-23, 2.0**-52) * abs(matrix).mean(axis=0)
    matrix = matrix - matrix.mean(axis=0)
    scale = abs(matrix).mean(axis=0)
    scale[scale == 0] = 1.0
    triangle, rounding = np.asarray(np.linalg.qr(matrix / scale, mode="r")), rounding / scale
    first = len(names) - targets
    # The context may be collinear, so the targets are taken against its pseudo-inverse.
    inverse = np.linalg.pinv(triangle[:, :first], rcond=1e-12)
    through = inverse @ triangle[:, first:]
    left = triangle[:, first:] - triangle[:, :first] @ through
    found: list[str] = []
    free: list[int] = []
    for j in range(targets):
        among = np.linalg.lstsq(left[:, free], left[:, j])[0]
        residual = np.linalg.norm(left[:, j] - left[:, free] @ among) / np.sqrt(len(matrix))
        slopes = abs(np.r_[through[:, j] - through[:, free] @ among, among])
        others = np.r_[np.arange(first), first + np.array(free, dtype=np.int64)]
        if residual > _EXACT + min(4 * (rounding[first + j] + slopes @ rounding[others]), 1e-4):
            free.append(j)
            continue
        sources = listed(list(dict.fromkeys(names[others[slopes > 1e-4]].tolist())))
        found.append(f"target {str(names[first + j])!r} is an exact affine function of {sources}")
    return found
