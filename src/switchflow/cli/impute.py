"""`switchflow impute`."""

from typing import Annotated

import typer

import switchflow as sf
from switchflow.cli.messages import say
from switchflow.cli.options import FreshSeed, ModelPath
from switchflow.cli.outputs import check_table_output
from switchflow.cli.tables import Reading, TableOutput, TablePath, reads_tables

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
    from switchflow.cli.filling import filled_rows
    from switchflow.sampler.joint.imputing import Imputer
    from switchflow.sampler.noise import entropy
    from switchflow.tables.writing import write_table

    check_table_output(output, model, table)
    if not isinstance(joint := sf.load(model), sf.JointSampler):
        raise ValueError(
            f"impute needs a joint model, and {model} is not one: fit without --target"
        )
    imputer = Imputer(joint.chain, entropy(seed))
    write_table(filled_rows(imputer, reading.open(table), n), output)
    imputer.warn()
    say(f"Filled {imputer.filled // n:,} cells in {imputer.rows:,} rows")
