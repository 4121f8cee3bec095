"""`switchflow score`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from switchflow.cli.messages import say
from switchflow.cli.options import ModelPath, load_sampler
from switchflow.cli.questions import Asked, Known, is_joint, of_rows
from switchflow.cli.tables import (
    Keep,
    Reading,
    TableOutput,
    TablePath,
    beside,
    check_table_output,
    copied_columns,
    reads_tables,
)
from switchflow.progress import progress

if TYPE_CHECKING:
    from switchflow.sampler.protocol import SamplerLike
    from switchflow.sampler.streams import MeanScore
    from switchflow.tables.reading import TableFile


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
    from switchflow.sampler.streams import MeanScore
    from switchflow.tables.writing import write_table

    check_table_output(output, model, table)
    loaded, file, mean = load_sampler(model, "score"), reading.open(table), MeanScore()
    sampler = of_rows(loaded, target, given, file)
    write_table(_scores(sampler, file, keep, mean, is_joint(loaded)), output)
    if mean.rows:
        apart = f", without {mean.impossible:,} that the model rules out" * bool(mean.impossible)
        say(f"NLL {mean.nll:.4f} nats per row, over {mean.rows - mean.impossible:,} rows{apart}")


def _scores(
    model: "SamplerLike", file: "TableFile", keep: list[str] | None, mean: "MeanScore", gaps: bool
) -> Iterator[dict[str, Any]]:

    from switchflow.sampler.streams import Tally, model_pairs

    tally, copies = Tally(), copied_columns(file, keep, model.target_names + model.given_names)
    with progress("Scoring") as advance:
        for pairs in model_pairs(model, file, tally, copies, takes_gaps=gaps):
            rows = np.arange(tally.rows - len(pairs.block), tally.rows)
            log_prob, outside = np.full(len(rows), np.nan), np.zeros(len(rows), dtype=np.int8)
            log_prob[pairs.complete] = model.distribution.log_prob(pairs.x, pairs.y)
            outside[pairs.complete] = pairs.outside
            mean.add(log_prob[pairs.complete])
            yield beside(
                pairs.block.copies, {"row": rows, "log_prob": log_prob, "outside": outside}
            )
            advance(len(rows))
    tally.warn()
