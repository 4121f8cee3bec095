"""The observations, and simulations that already exist, as checked matrices."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from switchflow.arrays import Floats, finite
from switchflow.data.sources import as_file
from switchflow.flow.model_file import is_model_file
from switchflow.inference.space import Space
from switchflow.sampler.loading import load
from switchflow.sampler.simulated import Simulations
from switchflow.tables.frames import named_columns, to_array, to_table
from switchflow.tables.table import as_numbers, listed, refuse_cells, require_names

MOST_OUTPUTS = 2_000


def read_observed(observed: Any) -> tuple[Floats, list[str] | None]:
    """The (k, c) observations, and their columns' names if they have any."""
    if type(observed).__name__ == "Series" and hasattr(observed, "index"):
        observed = dict(observed) if all(isinstance(k, str) for k in observed.index) else observed
    named = _named(observed)
    rows = as_matrix(named or observed, "observed")
    if named:
        refuse_cells(~np.isfinite(rows), rows, list(named), "is no observation: fill the cell")
    rows = np.atleast_2d(finite(rows, "observed"))
    if rows.ndim > 2 or not rows.size:
        raise ValueError(
            f"observed must have shape (c,), or (k, c) for k observations, not {rows.shape}"
        )
    if rows.shape[1] > MOST_OUTPUTS:
        raise ValueError(f"observed has {rows.shape[1]:,} columns; the limit is {MOST_OUTPUTS:,}")
    return rows, list(named) if named and not all(map(str.isdigit, named)) else None


def read_simulations(table: Any, space: Space, width: int, names: list[str] | None) -> Simulations:
    """From a pair (parameters, outputs), or from one table that names the parameters."""
    if table is None:
        return Simulations(np.empty((0, space.dim)), np.empty((0, width)))
    if isinstance(table, str | os.PathLike) and Path(table).is_file() and is_model_file(table):
        table = getattr(load(table), "simulations", None)
    if named := _named(table, [*space.names, *names] if names else space.names, others=not names):
        require_names(space.names, list(named))
        table = named, {name: v for name, v in named.items() if name not in space.names}
    if not (isinstance(table, tuple | list) and len(table) == 2):
        raise TypeError(
            "simulations must be a pair (parameters, outputs), or a table with a column for each "
            f"of {listed(space.names)}"
        )
    x = as_matrix(table[0], "the parameters", space.names if named else space.prior.names)
    y = as_matrix(table[1], "the outputs", names)
    x, y = (part[:, None] if part.ndim == 1 else part for part in (x, y))
    if (x.shape, y.shape) != ((len(x), space.dim), (len(x), width)):
        raise ValueError(
            f"simulations must have {space.dim} parameters and {width} outputs in each row, "
            f"not shapes {x.shape} and {y.shape}"
        )
    # A likelihood is of no use where the prior is zero.
    possible = space.prior.log_prob(finite(x, "the simulations' parameters")) > -np.inf
    if not possible.any():
        raise ValueError(f"simulations has {len(x):,} rows, and none that the prior allows")
    return Simulations(x[possible], y[possible])


def as_matrix(values: Any, argument: str, names: Sequence[str] | None = None) -> Floats:
    """Numbers from an array or a tensor; or from named columns, in the order of any `names`."""
    if hasattr(values, "columns") or isinstance(values, dict):
        named = named_columns(values) or {}
        require_names(names := list(names or named), list(named))
        table = to_table({name: named[name] for name in names}, names)
        return np.column_stack([as_numbers(table[name], name) for name in names])
    array = to_array(values, argument)
    if array.dtype == object and any(cell is not None for cell in array.flat):
        raise ValueError(f"{argument} must hold numbers, not {values!r:.60}")
    return array.astype(np.float64)


def _named(values: Any, names: Sequence[str] = (), others: bool = True) -> dict[str, Any] | None:
    """Of a file, the columns that go by those `names` there, and any `others`."""
    if file := as_file(values):
        own = file.select(names) if names else []
        return dict(file.read([*names, *(n for n in file.names(names) if others and n not in own)]))
    return named_columns(values) if hasattr(values, "columns") or isinstance(values, dict) else None
