"""Filling the gaps of a table, and writing the draws into the caller's own kind of table."""

import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from switchflow.arrays import Floats
from switchflow.sampler.encodings.columns import NEW_LABEL, Target
from switchflow.sampler.joint.chain import Chain
from switchflow.sampler.joint.question import Exempt, as_target
from switchflow.tables.frames import frame_library, make_frame, to_table
from switchflow.tables.table import DataWarning, as_array, refuse_cells


class Imputer:
    """Takes a table's rows in blocks, and counts what it did with their cells."""

    def __init__(self, chain: Chain, entropy: int) -> None:
        self.chain, self.entropy, self.rows = chain, entropy, 0
        self.columns = {column.name: as_target(column) for column in chain.schema.columns}
        self.filled, self.exempt, self._new = 0, Exempt(), Counter[str]()

    def fill(self, values: Floats, names: list[str], n: int) -> Floats:
        """(rows, n, names) draws for the gaps in those columns, with NaN in every other cell."""
        schema = self.chain.schema
        refuse_cells(np.isinf(values), values, names, "is not finite")
        places = [schema.places[name] for name in names]
        new = (values == NEW_LABEL) & [bool(schema.labels[j]) for j in places]
        self._new += dict(zip(names, new.sum(axis=0).tolist(), strict=True))
        known = np.full((len(values), len(schema.columns)), np.nan)
        known[:, places] = np.where(new, np.nan, values)
        origins = np.arange(len(values)).repeat(n)
        # A column that the rows lack is drawn only if it says where another applies.
        columns = {*places, *schema.deciders}
        draws = self.chain.draw(known, origins, self.entropy, self.rows * n, columns)[:, places]
        draws = self.exempt.emptied(np.where(np.isnan(values)[origins], draws, np.nan), names)
        self.rows, self.filled = self.rows + len(values), self.filled + np.isfinite(draws).sum()
        return draws.reshape(len(values), n, len(names))

    def warn(self) -> None:
        """Say what stayed empty, and what was passed over."""
        self.exempt.warn(4)
        if self._new:
            counts = ", ".join(f"{n} in {name!r}" for name, n in self._new.items())
            message = f"labels that the model never saw were kept, and taken as unknown: {counts}"
            warnings.warn(message, DataWarning, stacklevel=3)


def with_draws(rows: Any, draws: Mapping[Any, tuple[Target, Floats]]) -> Any:
    """A copy of a frame, a dictionary or an array, with each finite draw in its cell.

    `draws` holds a column's encoding and its draws under the column's own key, or its place.
    """
    draws = {key: pair for key, pair in draws.items() if np.isfinite(pair[1]).any()}
    if (library := frame_library(rows)) == "pandas":
        copy = rows.copy()
        for key, pair in draws.items():
            copy[key] = _pandas(rows[key], *pair)
        return copy
    if library and not draws:
        return nw.from_native(rows, eager_only=True).clone().to_native()
    if library:
        frame = nw.from_native(rows, eager_only=True)
        table = frame.select(list(draws)).to_arrow()
        for j, (key, pair) in enumerate(draws.items()):
            table = table.set_column(j, key, arrow_with_draws(table[key].combine_chunks(), *pair))
        new = nw.from_arrow(table, backend=frame.implementation)
        kinds = {
            key: kind for key, kind in frame.schema.items() if kind in (nw.Categorical, nw.Enum)
        }
        return frame.with_columns(
            new[key].cast(kinds[key]) if key in kinds and library == "polars" else new[key]
            for key in draws
        ).to_native()
    if isinstance(rows, Mapping):
        return {**rows} | {key: _numpy(rows[key], *pair) for key, pair in draws.items()}
    copy = np.array(rows, dtype=None if isinstance(rows, np.ndarray) else object)
    for key, pair in draws.items():
        place = key if copy.dtype.names else (..., key)
        copy[place] = _numpy(copy[place], *pair)
    return copy


def arrow_with_draws(cells: Any, column: Target, draws: Floats) -> Any:
    """An Arrow array with the draws in its gaps. It keeps its type, unless it was all empty."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from switchflow.tables.arrow import from_column, from_numpy

    drawn, kind = np.isfinite(draws), cells.type
    if pa.types.is_dictionary(kind):
        plain = arrow_with_draws(cells.dictionary_decode(), column, draws)
        labels = pc.unique(pa.concat_arrays([cells.dictionary, plain.drop_null()]))
        codes = pc.index_in(plain, labels).cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(codes, labels, ordered=kind.ordered)
    whole = pa.types.is_integer(kind) and not column.labels
    new = from_column(
        column.written(np.where(drawn, draws.round() if whole else draws, draws[drawn][:1].sum()))
    )
    if pa.types.is_null(kind) or (column.labels and pa.types.is_floating(kind) and drawn.all()):
        return pc.if_else(from_numpy(drawn), new, pa.nulls(len(new), new.type))
    return pc.if_else(from_numpy(drawn), new.cast(kind, safe=False), cells)


def _numpy(cells: Any, column: Target, draws: Floats) -> np.ndarray:
    own, drawn = (
        np.array(cells, dtype=None if hasattr(cells, "dtype") else object),
        np.isfinite(draws),
    )
    new = as_array(column.written(draws[drawn]))
    own = own.astype(object) if new.dtype == object else own
    own[drawn.reshape(own.shape)] = new
    return own if hasattr(cells, "dtype") else own.tolist()


def _pandas(cells: Any, column: Target, draws: Floats) -> Any:
    pd, drawn = nw.dependencies.get_pandas(), np.isfinite(draws)
    draws = draws[drawn]
    if cells.dtype.kind in "iub" and not column.labels:
        draws = draws.round()
    new = make_frame({"new": column.written(draws)}, "pandas")["new"]
    if cells.dtype.kind == "O":
        new = _spelt_alike(new, draws, cells, column)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.cat.add_categories(pd.Index(new.unique()).difference(cells.cat.categories))
    elif cells.isna().all() and cells.dtype == float:
        cells = new.iloc[:0].reindex(range(len(cells))).set_axis(cells.index)
    cells = cells.copy()
    cells.iloc[np.flatnonzero(drawn)] = new.astype(cells.dtype).array
    return cells


def _spelt_alike(new: Any, draws: Floats, cells: Any, column: Target) -> Any:
    """A draw that equals one of the column's own cells takes its form, such as True or " a"."""
    own = (
        cells.cat.categories.to_series()
        if hasattr(cells, "cat")
        else cells.dropna().drop_duplicates()
    )
    read = column.read(to_table({column.name: own}, [column.name])[column.name])
    forms = dict(zip(read.tolist(), own, strict=True))
    pairs = zip(draws.tolist(), new, strict=True)
    return type(new)([forms.get(value, cell) for value, cell in pairs], dtype=object)
