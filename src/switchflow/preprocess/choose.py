"""The encodings of a table's columns, and the choice for a context column."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.data.groups import Grouping
from switchflow.data.options import (
    FORCED_KINDS,
    MAX_CATEGORIES,
    MAX_CONTEXT_WIDTH,
    MAX_TARGET_LABELS,
    Ends,
    constant_ends,
)
from switchflow.data.rows import Rows
from switchflow.data.sources import TableSource
from switchflow.preprocess import shapes
from switchflow.preprocess.calendar import with_cycles, without_idle_week
from switchflow.preprocess.clustered import cluster_indicators
from switchflow.preprocess.degenerate import is_constant, refuse_degenerate
from switchflow.preprocess.folding import with_folds
from switchflow.preprocess.incomplete import with_unknown_cells
from switchflow.preprocess.limited import choose_limited
from switchflow.preprocess.limits import find_limits
from switchflow.preprocess.periodic import choose_periodic
from switchflow.preprocess.target import Guide, choose_target
from switchflow.sampler.encodings.calendar import Calendar
from switchflow.sampler.encodings.columns import Category, Constant, Empty, Given, Number, Target
from switchflow.sampler.encodings.periodic import PeriodicNumber
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.sampler.inputs import table_matrix
from switchflow.tables.table import (
    Column,
    Text,
    as_numbers,
    as_text,
    is_empty,
    listed,
    parse_number,
)

# Rows on which bijections are compared.
_SHAPE_ROWS = 10_000
_QUANTILES = 1_000


def choose_encodings(
    sample: Rows,
    source: TableSource,
    grouping: Grouping | None = None,
    gaps: Mapping[str, int] | None = None,
) -> tuple[TargetColumns, ContextColumns]:
    """The encodings of the source's columns, from a sample of its rows and the context's `gaps`.

    Targets that are labels come last in the context, since the numbers are drawn given them.
    """
    x, y = ({name: sample.columns[name] for name in side} for side in source.roles[:2])
    labels = [_label(n, c, n in source.kinds) for n, c in x.items() if isinstance(c, Text)]
    weights, bounds, kinds = sample.weights, source.bounds, source.kinds
    rng = np.random.default_rng(0)
    rows = weighted_rows(weights, rng)
    columns = [given_of(source, name, column, rows) for name, column in y.items()]
    if grouping:
        columns = [without_idle_week(column, x | y, list(x)) for column in columns]
    columns = with_unknown_cells(columns, x | y, gaps or {}, source.optional)
    givens = ContextColumns(columns + labels)
    if givens.width > MAX_CONTEXT_WIDTH:
        raise ValueError(
            f"the context has {givens.width} columns once each category counts as one; "
            f"the limit is {MAX_CONTEXT_WIDTH}"
        )
    if not (values := {name: cells for name, cells in x.items() if not isinstance(cells, Text)}):
        return TargetColumns([]), givens
    contexts = table_matrix(sample.columns, givens.columns)
    refuse_degenerate(values, contexts, givens)
    inputs, raw = givens.encode(contexts[rows]), dict(zip(givens.names, contexts.T, strict=True))
    clusters = cluster_indicators([column[rows] for column in values.values()], inputs)
    guide = Guide(rows, shapes.basis_of(np.hstack([inputs, clusters])))
    if grouping:
        guide = guide._replace(once=partial(grouping.once, sample))
    plain = {name: column for name, column in values.items() if kinds.get(name) != "periodic"}
    numbers = {c.name: raw[c.name] for c in givens.columns if isinstance(c, Number | Calendar)}
    limits = find_limits(plain, numbers, bounds)

    def choose(name: str) -> Target:
        ends, kind = constant_ends(bounds[name]), kinds.get(name, "auto")
        if kind == "periodic":
            by_context = guide._replace(basis=shapes.basis_of(inputs))
            return choose_periodic(name, values[name], _period(bounds[name]), by_context, inputs)
        if limits[name]:
            return choose_limited(name, raw | values, limits[name], guide, ends, kind, rng)
        return choose_target(name, values[name], guide, ends, kind, rng)

    targets = TargetColumns([replace(choose(name), time=source.times.get(name)) for name in values])
    known = np.column_stack([inputs, *(raw[name][rows] for name in targets.limiting)])
    matrix = np.column_stack([column[rows] for column in values.values()])
    return with_folds(targets, matrix, known, givens.width, guide.basis), givens


def _period(ends: Ends) -> tuple[float, float]:
    return cast("tuple[float, float]", ends)


def weighted_rows(weights: Floats, rng: np.random.Generator) -> Integers:
    """Rows in proportion to their weights, by systematic resampling in a random order."""
    count, order = min(len(weights), _SHAPE_ROWS), rng.permutation(len(weights))
    totals = np.cumsum(weights[order])
    return order[np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])]


def given_of(source: TableSource, name: str, column: Column, rows: Integers) -> Given:
    """`choose_given`, under what the source knows of the column."""
    time, kind = source.times.get(name), source.kinds.get(name, "auto")
    if kind == "periodic":
        return PeriodicNumber(name, *_period(source.bounds[name]), time=time)
    # One date is often another plus a delay, and a bijection would bend that line.
    is_straight = time and time.is_instant and kind == "auto"
    chosen = choose_given(name, column, rows, "linear" if is_straight else kind)
    return with_cycles(chosen, as_numbers(column, name), time) if time else chosen


def choose_given(name: str, column: Column, rows: Integers, kind: str = "auto") -> Given:
    """The encoding of a context column, whose shape is taken from those `rows`."""
    if (empty := is_empty(column)).all():
        return Empty(name, 0.0, 0.0)
    if kind == "category" or (kind == "auto" and isinstance(column, Text)):
        return _category(name, as_text(column), forced=kind == "category")
    values = as_numbers(column, name)
    weighted, values = values[rows[~empty[rows]]], values[~empty]
    if is_constant(values):
        return Constant(name, float(values.min()), float(values.max()))
    core = _core(weighted, values)
    # Evenly spaced order statistics have the column's shape, and are quicker to try bijections on.
    skip = 1 + len(core) // _QUANTILES
    typical = np.r_[core.min(), np.sort(core)[skip // 2 :: skip], core.max()]
    options = shapes.candidates(typical, kind)
    bijections = shapes.best_bijections(
        typical, options, shapes.CONTEXT_CREDIT * (kind not in FORCED_KINDS)
    )
    known = values[shapes.core_rows(values)] if not bijections else values
    bijections = shapes.with_tails(shapes.standardised(bijections, core), core, scale=0.25)
    return Number(name, bijections, float(known.min()), float(known.max()))


def _category(name: str, text: Text, forced: bool) -> Category:
    labels = text.in_use()
    words = [label for label in labels if parse_number(label) is None]
    if not forced and len(labels) - len(words) > max(12, len(words)):
        cause = f"because of {listed(words, most=3)}" if words else "though every cell is a number"
        raise ValueError(
            f"column {name!r} is text {cause}: make it numeric, or set its encoding to 'category'"
        )
    if len(labels) > MAX_CATEGORIES or (not forced and len(labels) > 0.9 * len(text)):
        raise ValueError(
            f"column {name!r} has {len(labels)} categories in {len(text)} rows (the limit is "
            f"{MAX_CATEGORIES}, and labels must repeat): leave it out, or group its labels"
        )
    return Category(name, tuple(labels))


def _label(name: str, text: Text, forced: bool) -> Category:
    """A target's labels. Numbers among them are in order of size."""
    labels = _category(name, text, forced).labels
    if len(labels) < 2:
        raise ValueError(f"a constant target has no density: leave out {name!r}")
    if len(labels) > MAX_TARGET_LABELS:
        raise ValueError(
            f"target {name!r} has {len(labels)} labels, and the limit is {MAX_TARGET_LABELS}: "
            f"group the rare ones"
        )
    sizes = np.array(list(map(parse_number, labels)), dtype=np.float64)
    return Category(name, tuple(labels[j] for j in sizes.argsort(kind="stable")))


def _core(weighted: Floats, everything: Floats) -> Floats:
    """The values that set a column's scale. A rare value may be missing from the weighted ones."""
    values = everything if not len(weighted) or is_constant(weighted) else weighted
    return values[shapes.core_rows(values)]
