"""A sampler's column encodings on tensors. NumPy runs them unless a gradient passes through."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from switchflow.arrays import Floats
from switchflow.interop.torch.moving import array, needs_gradient, precise
from switchflow.sampler.encodings.bijections import chain_with_log_slope
from switchflow.sampler.encodings.bins import dequantise
from switchflow.sampler.encodings.columns import NEW_LABEL
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.tables.table import refuse_cells


def read_contexts(givens: ContextColumns, rows: Tensor) -> Floats:
    """The (m, c) contexts, or an error that names a cell at which the model is not defined."""
    y = array(rows)
    wrong = {"is not a finite number": givens.unusable(y)}
    if givens.categories:
        wrong["is not the code of a category"] = unknown = np.zeros(y.shape, dtype=bool)
        for j in givens.categories:
            codes = range(
                NEW_LABEL * givens.columns[j].takes_new_labels, len(givens.columns[j].labels)
            )
            unknown[:, j] = ~np.isin(y[:, j], codes) & ~np.isnan(y[:, j])
    for problem, cells in wrong.items():
        refuse_cells(cells, y, givens.names, problem)
    return y


def encode_contexts(givens: ContextColumns, rows: Tensor, y: Floats) -> Tensor:
    """The flow's inputs at `rows`, whose values are `y`."""
    if not (needs_gradient(rows) and givens.width):
        return torch.from_numpy(givens.encode(y))
    columns = zip(givens.columns, precise(rows).T.split(1), strict=True)
    return torch.cat([block for c, values in columns for block in c.encode(torch, values)]).T


def encode_targets(
    targets: TargetColumns, rows: Tensor, x: Floats, contexts: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The flow's side of `rows`, whose values are `x`, and the log Jacobians.

    A repeated value takes a random place in its cell, as in fitting, and has no gradient.
    `contexts` are those of the rows, as `TargetColumns` takes them.
    """
    jitter = array(torch.rand(len(x), len(targets.bins))).clip(1e-9)
    known = None if contexts is None else array(contexts)
    u, log_jacobian = map(torch.from_numpy, targets.encode(x, jitter, known))
    if not needs_gradient(rows, *([] if contexts is None else [contexts])):
        return u, log_jacobian
    encoded, values = list(u.unbind(1)), precise(rows).unbind(1)
    cells, inputs = _cells(targets, contexts)
    cells |= dict(zip(targets.names, values, strict=True))
    for j, column in enumerate(targets.columns):
        line = values[j]
        if bins := targets.at(j, x, known).bins:
            if not (column.reads or column.reads_inputs):
                continue
            place = dequantise(bins, x[:, j], jitter[:, list(targets.bins).index(j)])[0]
            loose = torch.from_numpy(np.equal(*bins.edges(x[:, j])))
            line = with_gradient(torch.from_numpy(place), line * loose)
        bijections = column.at(torch, cells, inputs).bijections
        warped, log_slope = chain_with_log_slope(torch, bijections, line)
        encoded[j] = with_gradient(encoded[j], warped)
        log_jacobian = with_gradient(log_jacobian, log_slope)
    return torch.stack(encoded, dim=1), log_jacobian


def decode_targets(targets: TargetColumns, u: Tensor, contexts: Tensor | None) -> Tensor:
    """The (n, d) points on the data's side."""
    cells, inputs = _cells(targets, contexts)
    return torch.stack(targets.decode_in(torch, u.unbind(1), cells, inputs), dim=1)


def _cells(targets: TargetColumns, contexts: Tensor | None) -> tuple[dict[str, Tensor], Any]:
    """The context columns that limit a target, and the flow's inputs."""
    inputs = () if contexts is None else contexts.unbind(1)
    raw = inputs[len(inputs) - len(targets.limiting) :]
    return dict(zip(targets.limiting, raw, strict=True)), inputs


def with_gradient(value: Tensor, source: Tensor) -> Tensor:
    """`value`, with the gradient of `source` added to its own."""
    return value + (source - source.detach()).nan_to_num(0.0)
