"""The schema of a joint model, from a sample of the table's rows."""

from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import cast

import numpy as np

from switchflow.arrays import Floats
from switchflow.data.groups import Grouping
from switchflow.data.options import MAX_CONTEXT_WIDTH, Ends, constant_ends
from switchflow.data.rows import Rows
from switchflow.data.sources import TableSource
from switchflow.preprocess.choose import choose_given, weighted_rows
from switchflow.preprocess.degenerate import is_constant
from switchflow.preprocess.exemptions import find_exemptions
from switchflow.preprocess.limits import find_limits
from switchflow.preprocess.scores import with_normal_scores
from switchflow.preprocess.target import Guide, choose_target
from switchflow.sampler.encodings.bins import Bins, Levels, ValueGrid
from switchflow.sampler.encodings.columns import Category, Target
from switchflow.sampler.encodings.joint import JointColumn
from switchflow.sampler.encodings.limited import Limit
from switchflow.sampler.inputs import table_matrix
from switchflow.sampler.joint.schema import Schema
from switchflow.tables.table import Text, is_empty, listed

_TIED = 0.01


def choose_schema(sample: Rows, source: TableSource, grouping: Grouping | None) -> Schema:
    """Each column's encoding, limits and exemptions, and the order of the draws."""
    names = source.roles.targets
    if empty := [name for name in names if is_empty(sample.columns[name]).all()]:
        raise ValueError(f"every cell is empty in {listed(empty)}: leave such a column out")
    encodings = [_encoding(name, sample, source, grouping) for name in names]
    if (labels := sum(len(encoding.labels) for encoding in encodings)) > MAX_CONTEXT_WIDTH:
        raise ValueError(
            f"the columns have {labels} labels in all; the limit is {MAX_CONTEXT_WIDTH}"
        )
    values = table_matrix(sample.columns, encodings)
    values[np.isinf(values)] = np.nan
    numbers = {e.name: v.copy() for e, v in zip(encodings, values.T, strict=True) if not e.labels}
    limits = _limits(numbers, source.bounds)
    gaps = np.isnan(values).mean(axis=0)
    exemptions = find_exemptions(values, encodings, gaps.argsort(kind="stable").tolist())
    columns = []
    for encoding, rules, own in zip(encodings, exemptions, values.T, strict=True):
        low, high = np.quantile(own[np.isfinite(own)], [0, 1]).tolist()
        own_limits, has_gaps = tuple(limits.get(encoding.name, ())), bool(np.isnan(own).any())
        others = (limit.column for limit in own_limits if limit.inferred)
        ties = tuple(name for name in others if _often_equal(own, numbers[name]))
        columns.append(JointColumn(encoding, low, high, own_limits, rules, has_gaps, ties))
    return Schema(columns, _order(columns, gaps))


def _often_equal(x: Floats, y: Floats) -> bool:
    """Two zeros, as in a row where nothing happened, do not count."""
    return bool(((x == y) & (x != 0)).sum() > _TIED * np.isfinite(x + y).sum())


def _order(columns: list[JointColumn], gaps: Floats) -> list[int]:
    """Fuller columns first, and among them numbers: a label's conditional can take any shape.

    A column that says where another applies is moved ahead of it.
    """
    places, order = {column.name: j for j, column in enumerate(columns)}, dict[int, None]()

    def add(j: int) -> None:
        for rule in columns[j].exemptions if j not in order else ():
            add(places[rule.column])
        order[j] = None

    for j in np.lexsort(
        np.array([[bool(c.encoding.labels) for c in columns], gaps // 0.1])
    ).tolist():
        add(j)
    return list(order)


def _encoding(
    name: str, sample: Rows, source: TableSource, grouping: Grouping | None
) -> Target | Category:
    rows = sample[~is_empty(sample.columns[name])]
    values, kind, rng = rows.columns[name], source.kinds.get(name, "auto"), np.random.default_rng(0)
    if isinstance(values, Text):
        return cast(Category, choose_given(name, values, np.arange(len(rows)), kind))
    time, first = source.times.get(name), float(values[0])
    if is_constant(values):
        return Target(name, (), Levels((first,)), first, first, time=time)
    kind = "auto" if kind == "periodic" else kind
    guide = Guide(weighted_rows(rows.weights, rng), None)
    if grouping:
        guide = guide._replace(once=partial(grouping.once, rows))
    target = choose_target(name, values, guide, constant_ends(source.bounds[name]), kind, rng)
    bins = target.bins or Bins()
    if (
        kind != "continuous"
        and isinstance(bins, Bins)
        and not bins.grid
        and (values % 1 == 0).all()
    ):
        # However fine their grid is, whole numbers stay whole.
        target = replace(target, bins=replace(bins, grid=ValueGrid(0.0, 1.0)))
    # Rows of one group may share a value, or nearly, and would pass for a peak.
    worth = len(np.unique(grouping.of(rows))) / len(rows) if grouping else 1.0
    return with_normal_scores(replace(target, time=time), values, rows.weights, worth)


def _limits(numbers: dict[str, Floats], bounds: dict[str, Ends]) -> dict[str, list[Limit]]:
    """The declared limits, and those that each pair of columns shows in the rows that have both."""
    limits = {name: find_limits({name: x}, {}, bounds)[name] for name, x in numbers.items()}
    spans = {name: (np.nanmin(x), np.nanmax(x)) for name, x in numbers.items()}
    for (other, y), (name, x) in combinations(numbers.items(), 2):
        apart = spans[name][0] >= spans[other][1] or spans[other][0] >= spans[name][1]
        if (
            apart
            or name in bounds[other]
            or other in bounds[name]
            or (x < y).any() == (x > y).any()
        ):
            continue
        both = np.isfinite(x + y)
        found = find_limits({name: x[both]}, {other: y[both]}, bounds)[name]
        limits[name] += [limit for limit in found if limit.inferred]
    return limits
