"""`switchflow score`."""

from switchflow.cli.messages import say
from switchflow.cli.models import Asked, Known, is_joint, load_sampler, of_rows
from switchflow.cli.options import ModelPath
from switchflow.cli.outputs import check_table_output
from switchflow.cli.tables import Keep, Reading, TableOutput, TablePath, reads_tables


@reads_tables
def score(
    model: ModelPath,
    table: TablePath,
    *,
    output: TableOutput = None,
    keep: Keep = None,
    target: Asked = None,
    given: Known = None,
    reading: Reading,
) -> None:
    """Write the log density of each row of a table.

    The output has a row for each row of the table: `row`, from 0; `log_prob`, which is nan where an
    empty cell rules it out; and `outside`, which is 1 where the context lies beyond the training
    range. The mean goes to standard error. A joint model scores the cells that a row has.

    \b
    Examples:
      switchflow score model.npz test.csv --keep id -o scores.csv
      switchflow score model.npz runs/ -o scores.parquet
    """
    from switchflow.cli.rows import scores
    from switchflow.sampler.streams import MeanScore
    from switchflow.tables.writing import write_table

    check_table_output(output, model, table)
    loaded, file, mean = load_sampler(model, "score"), reading.open(table), MeanScore()
    sampler = of_rows(loaded, target, given, file)
    write_table(scores(sampler, file, keep, mean, is_joint(loaded)), output)
    if mean.rows:
        apart = f", without {mean.impossible:,} that the model rules out" * bool(mean.impossible)
        say(f"NLL {mean.nll:.4f} nats per row, over {mean.rows - mean.impossible:,} rows{apart}")
