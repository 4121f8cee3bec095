"""The rows that `impute` writes: a table as it was, with draws in its gaps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from switchflow.arrays import Floats
from switchflow.cli.models import columns_in
from switchflow.cli.options import BATCH_VALUES
from switchflow.progress import progress
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.inputs import table_matrix
from switchflow.sampler.joint.imputing import Imputer, arrow_with_draws
from switchflow.sampler.streams import model_blocks
from switchflow.tables.arrow import from_numpy
from switchflow.tables.reading import TableFile
from switchflow.tables.table import CellError, Text
from switchflow.tables.writing import rows_of, with_gaps


def filled_rows(imputer: Imputer, file: TableFile, n: int) -> Iterator[dict[str, Any]]:
    """Each row n times, filled in afresh each time."""
    header, names = file.names(list(imputer.columns)), columns_in(file, list(imputer.columns))
    columns, spelt = [imputer.columns[name] for name in names], [file.select([n])[0] for n in names]
    counter = "imputation"
    while counter in header:
        counter += "_"
    with progress("Imputing") as advance:
        for whole in model_blocks(file, columns, header):
            for block in whole.parts(max(BATCH_VALUES // (n * len(header)), 1)):
                try:
                    draws = imputer.fill(values := table_matrix(block.table, columns), names, n)
                except CellError as error:
                    raise block.located(error) from None
                rows = np.arange(len(block)).repeat(n)
                out = {counter: np.tile(np.arange(n), len(block))} if n > 1 else {}
                out |= {name: rows_of(cells, rows) for name, cells in block.copies.items()}
                for j, (name, column) in enumerate(zip(spelt, columns, strict=True)):
                    out[name] = _merged(out[name], column, values[rows, j], draws[..., j].ravel())
                yield out
                advance(len(block))


def _merged(cells: Any, column: Target, values: Floats, draws: Floats) -> Any:
    """A column as it is written, with the draws in its gaps. Text of numbers becomes numbers."""
    if not isinstance(cells, Text):
        return arrow_with_draws(cells, column, draws)
    values = np.where(np.isnan(values), draws, values)
    if column.labels:
        # The model's labels follow the file's own spellings, which the other cells keep.
        codes = np.where(np.isnan(values), -1, cells.codes)
        drawn = np.isfinite(draws)
        codes[drawn] = len(cells.labels) + draws[drawn]
        return Text([*cells.labels, *column.labels], codes)
    if {"true", "false"} & {label.strip().lower() for label in cells.labels}:
        return from_numpy(values > 0.5, np.isfinite(values))
    return with_gaps(column.written(values))
