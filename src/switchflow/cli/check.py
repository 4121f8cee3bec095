"""`switchflow check`."""

import json
from typing import Annotated

import typer

import switchflow as sf
from switchflow.cli.models import Asked, Known, load_sampler, of_rows
from switchflow.cli.options import AsJson, ModelPath, Seed
from switchflow.cli.tables import (
    Groups,
    NoGroups,
    Reading,
    TablePath,
    Weights,
    read_groups,
    reads_tables,
)

FAILED = 3
"""The exit status under --strict: 1 is bad input and 2 is bad usage."""


@reads_tables
def check(
    model: ModelPath,
    table: TablePath,
    *,
    target: Asked = None,
    given: Known = None,
    weights: Weights = None,
    groups: Groups = None,
    no_groups: NoGroups = False,
    alpha: Annotated[float, typer.Option(help="The chance that a right model fails.")] = 0.05,
    tolerance: Annotated[
        float, typer.Option(help="The error in a probability that is too small to matter.")
    ] = 0.05,
    seed: Seed = 0,
    strict: Annotated[
        bool, typer.Option("--strict", help=f"Exit with status {FAILED} if the model fails.")
    ] = False,
    as_json: AsJson = False,
    reading: Reading,
) -> None:
    """Test whether a model's probabilities hold on new rows.

    Use rows that the model was not fitted on: on its own rows it looks better than it is.

    \b
    Examples:
      switchflow check model.npz test.csv
      switchflow check model.npz test.parquet --strict --json > report.json
    """
    grouping = read_groups(groups, no_groups)
    loaded, file = load_sampler(model, "check"), reading.open(table)
    result = sf.check(
        of_rows(loaded, target, given, file, whole=True),
        file,
        weights=weights,
        groups=grouping,
        alpha=alpha,
        tolerance=tolerance,
        seed=seed,
    )
    print(json.dumps(result.to_dict()) if as_json else result)
    if strict and not result.passed:
        raise typer.Exit(FAILED)
