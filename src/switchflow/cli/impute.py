"""`switchflow impute`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from switchflow.cli.messages import say
from switchflow.cli.options import BATCH_VALUES, FreshSeed, ModelPath
from switchflow.cli.tables import (
    Reading,
    TableOutput,
    TablePath,
    check_table_output,
    reads_tables,
)
from switchflow.progress import progress

if TYPE_CHECKING:
    from switchflow.arrays import Floats
    from switchflow.sampler.encodings.columns import Target
    from switchflow.sampler.joint.imputing import Imputer
    from switchflow.tables.reading import TableFile

_MOST_IMPUTATIONS = 10_000


@reads_tables
def impute(
    model: ModelPath,
    table: TablePath,
    *,
    output: TableOutput = None,
    n: Annotated[
        int,
        typer.Option(
            "-n", min=1, max=_MOST_IMPUTATIONS, metavar="COUNT", help="Imputations of each row."
        ),
    ] = 1,
    seed: FreshSeed = None,
    reading: Reading,
) -> None:
    """Fill a table's gaps with draws from a joint model.

    Each is drawn given the rest of its row. All other cells keep their values, and a cell that
    does not apply to its row stays empty. With -n above 1, each row comes that many times,
    numbered from 0 in a first column `imputation`.

    \b
    Examples:
      switchflow fit survey.csv -o joint.npz
      switchflow impute joint.npz survey.csv -o filled.csv
      switchflow impute joint.npz survey.csv -n 20 --seed 0 -o imputations.parquet
    """
    from switchflow.sampler.joint.imputing import Imputer
    from switchflow.sampler.joint.sampler import JointSampler
    from switchflow.sampler.loading import load
    from switchflow.sampler.noise import entropy
    from switchflow.tables.writing import write_table

    check_table_output(output, model, table)
    if not isinstance(joint := load(model), JointSampler):
        raise ValueError(
            f"impute needs a joint model, and {model} is not one: fit without --target"
        )
    imputer = Imputer(joint.chain, entropy(seed))
    write_table(_filled(imputer, reading.open(table), n), output)
    imputer.warn()
    say(f"Filled {imputer.filled // n:,} cells in {imputer.rows:,} rows")


def _filled(imputer: "Imputer", file: "TableFile", n: int) -> Iterator[dict[str, Any]]:
    import numpy as np

    from switchflow.cli.questions import columns_in
    from switchflow.sampler.inputs import table_matrix
    from switchflow.sampler.streams import model_blocks
    from switchflow.tables.table import CellError
    from switchflow.tables.writing import rows_of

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


def _merged(cells: Any, column: "Target", values: "Floats", draws: "Floats") -> Any:
    """A column as it is written, with the draws in its gaps. Text of numbers becomes numbers."""
    import numpy as np

    from switchflow.sampler.joint.imputing import arrow_with_draws
    from switchflow.tables.arrow import from_numpy
    from switchflow.tables.table import Text
    from switchflow.tables.writing import with_gaps

    if not isinstance(cells, Text):
        return arrow_with_draws(cells, column, draws)
    values = np.where(np.isnan(values), draws, values)
    if column.labels:
        drawn = np.nan_to_num(draws, nan=-1 - len(cells.labels)).astype(np.int64) + len(
            cells.labels
        )
        codes = np.where(np.isnan(values) | np.isfinite(draws), drawn, cells.codes)
        return Text([*cells.labels, *column.labels], codes)
    if {"true", "false"} & {label.strip().lower() for label in cells.labels}:
        return from_numpy(values > 0.5, np.isfinite(values))
    return with_gaps(column.written(values))
