"""`switchflow predict`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from switchflow.cli.models import Asked, at_context, load_sampler, parse_context
from switchflow.cli.options import At, Items, ModelPath, split
from switchflow.cli.outputs import check_table_output
from switchflow.cli.tables import Keep, Reading, TableOutput, reads_tables


@reads_tables
def predict(
    model: ModelPath,
    table: Annotated[
        Path | None,
        typer.Argument(
            metavar="[TABLE]",
            help="The contexts: a CSV, Parquet or Excel file, a folder, or - for standard input.",
        ),
    ] = None,
    *,
    at: At = None,
    output: TableOutput = None,
    keep: Keep = None,
    target: Asked = None,
    level: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="What the interval holds.  [default: 0.9]"),
    ] = None,
    quantiles: Annotated[
        Items,
        typer.Option("--quantiles", "-q", metavar="LEVELS", help="Write these quantiles instead."),
    ] = None,
    draws: Annotated[
        int | None,
        typer.Option(metavar="COUNT", help="Draws behind each row.  [default: 256 or 512]"),
    ] = None,
    reading: Reading,
) -> None:
    """Write each row's mean, sd, median and interval.

    A target of labels gets the likeliest, and the probability of each. The output has a row for
    each row of the table: `row`, from 0; those figures, which are empty where the model cannot
    answer; and `outside`, which is 1 where the context lies beyond the training range.

    \b
    Examples:
      switchflow predict model.npz new_rows.csv --keep id -o intervals.csv
      switchflow predict model.npz new_rows.parquet --quantiles 0.01,0.5,0.99 -o quantiles.parquet
      switchflow predict model.npz --at species=Gentoo,flipper_length_mm=220 --level 0.95
    """
    from switchflow.cli.rows import predictions
    from switchflow.sampler.summary import Request
    from switchflow.tables.writing import write_table

    check_table_output(output, model, table)
    if level is not None and quantiles:
        raise ValueError("pass --level or --quantiles, not both")
    if table and at:
        raise ValueError("pass a TABLE or --at, not both")
    if keep and not table:
        raise ValueError("--keep copies columns from a table, so it needs a TABLE")
    request = Request.of(0.9 if level is None else level, _levels(quantiles), draws)
    file = reading.open(table) if table else None
    sampler = at_context(load_sampler(model, "predict"), target, at, file)
    if file:
        write_table(predictions(sampler, file, request, keep), output)
    else:
        y, _ = sampler.read_contexts(parse_context(sampler, at, " or a TABLE"))
        write_table([sampler.summarise(y, request, np.ones(1, dtype=bool))], output)


def _levels(quantiles: list[str] | None) -> list[float] | None:
    try:
        return None if quantiles is None else [float(level) for level in split(quantiles)]
    except ValueError:
        given = ",".join(quantiles or ())
        raise ValueError(f"--quantiles takes levels, as 0.05,0.95, not {given!r}") from None
