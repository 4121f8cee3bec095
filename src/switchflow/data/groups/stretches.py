"""Rows that are alike because they lie near each other in time, wherever they are in the table."""

from collections.abc import Sequence

import numpy as np

from switchflow.arrays import Floats
from switchflow.data.groups.neighbours import LEAST_ROWS, count_runs, likeness_of
from switchflow.data.groups.sample import FEW_LEVELS, Sample
from switchflow.data.rows import Rows
from switchflow.tables.table import Table, as_numbers, as_text
from switchflow.tables.timescale import DAY, YEAR, TimeScale

# The middle of a stretch is just out of reach of the others. A longer one would keep the model from
# learning what nearby times say of a missing day.
_REACHES = 2


def find_stretches(rows: Rows, targets: Sequence[str], name: str, time: TimeScale) -> Floats | None:
    """The values of that column at which stretches begin, if near rows are alike beyond cycles."""
    instants = as_numbers(rows.columns[name], name)
    order = np.argsort(instants, kind="stable")[: np.isfinite(instants).sum()]
    instants, days = instants[order], instants[order] * (time.unit / DAY)
    if len(order) < LEAST_ROWS or len(np.unique(instants)) <= FEW_LEVELS:
        return None
    cycles: Table = {"\0year": days % YEAR}
    # Labels explain any shape, but need rows to spare.
    for cycle, place in {"\0week": days // 1 % 7, "\0day": days % 1 * 24 // 1}.items():
        cycles[cycle] = as_text(place) if np.ptp(days) >= 14 else place
    sample = Sample(rows[order].columns | cycles, targets)
    if not (sample.targets and (likeness := likeness_of(sample.residuals()))):
        return None
    runs = count_runs(len(order), likeness, _REACHES)
    starts = np.unique(instants[np.arange(runs) * len(order) // runs])[1:]
    return starts if len(starts) > 1 else None
