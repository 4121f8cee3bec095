"""Which context columns may have unknown cells, and how many of them training is to hide."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from switchflow.data.groups.sample import Sample
from switchflow.sampler.encodings.columns import Given
from switchflow.sampler.encodings.incomplete import FEW_GAPS, Incomplete
from switchflow.tables.table import Column, Table, is_empty

# From this many gaps on, they may mean something of their own; by chance they seem to this often.
_MEANINGFUL_GAPS, _FALSE_MEANINGS = 10, 0.01
# Training hides this share of a column's cells, or this many, within these limits for one column
# and for the sum over a row. Gaps that are commoner than that share need no help.
_HIDDEN_SHARE, _HIDDEN_CELLS, _MOST_OF_A_COLUMN, _MOST_OF_A_ROW = 0.04, 60, 0.15, 0.3
# New labels are to be expected, as Good (1953) argues, if one label has two rows at most, or if
# this many have fewer rows than this.
_RARE_LABELS, _RARE_ROWS = 5, 10


def with_unknown_cells(
    columns: Sequence[Given], sample: Table, gaps: Mapping[str, int], optional: Collection[str]
) -> list[Given]:
    """The columns, each as `Incomplete` if it has gaps or rare labels, or is `optional`.

    The `sample` holds the targets too, and `gaps` are counted in the whole table.
    """
    empty = {name: is_empty(sample[name]).tobytes() for name, count in gaps.items() if count}
    tied = {rows for rows, n in Counter(empty.values()).items() if n > 1}
    chosen: list[Any] = [
        _incomplete(
            c, sample[c.name], gaps.get(c.name, 0), empty.get(c.name) in tied, c.name in optional
        )
        for c in columns
    ]
    if marked := {c.name: j for j, c in enumerate(chosen) if getattr(c, "marks_gaps", False)}:
        targets = sample.keys() - {column.name for column in columns}
        for name in _with_silent_gaps(sample, sorted(targets), marked):
            chosen[marked[name]] = replace(chosen[marked[name]], marks_gaps=False)
    hidden = {j: c for j, c in enumerate(chosen) if isinstance(c, Incomplete) and c.hiding}
    for j, column in hidden.items():
        chosen[j] = replace(column, hiding=min(column.hiding, _MOST_OF_A_ROW / len(hidden)))
    return chosen


def _incomplete(column: Given, cells: Column, gaps: int, tied: bool, optional: bool) -> Given:
    """Gaps are `tied` to another column's if they fall in the same rows, as failed simulations do.

    Training then never sees one alone, and it is their coming together that means something.
    """
    rows, counts = len(cells), _counts_if_some_are_rare(column, cells)
    if not (gaps or optional or counts):
        return column
    empty = int(is_empty(cells).sum())
    if column.ignored:
        # A cell that is either one value or empty is a flag.
        is_flag = min(_MEANINGFUL_GAPS, rows / 10) <= empty < rows
        return Incomplete(column, gaps, optional=optional) if is_flag else column
    hides = bool(counts) or tied or gaps < FEW_GAPS or empty < _HIDDEN_SHARE * rows
    share = min(max(_HIDDEN_SHARE, _HIDDEN_CELLS / rows), _MOST_OF_A_COLUMN)
    marks_gaps = hides and not tied and gaps >= _MEANINGFUL_GAPS
    return Incomplete(column, gaps, share * hides, marks_gaps, optional, counts)


def _with_silent_gaps(sample: Table, targets: Sequence[str], names: Collection[str]) -> list[str]:
    """Those columns whose gaps show no sign of saying something about the targets.

    By an indicator of their own, a network would only learn their few rows by heart.
    """
    ranked = Sample({name: cells for name, cells in sample.items() if name not in names}, targets)
    if not ranked.targets:
        return []
    residuals, silent = ranked.residuals(), []
    for name in names:
        empty = is_empty(sample[name])
        z = abs(residuals[:, empty].sum(axis=1)).max() / np.sqrt(max(empty.sum(), 1))
        silent += [name] * bool(2 * len(residuals) * special.ndtr(-z) > _FALSE_MEANINGS)
    return silent


def _counts_if_some_are_rare(column: Given, cells: Column) -> tuple[int, ...]:
    if not column.labels:
        return ()
    codes = column.read(cells)
    counts = np.bincount(codes[codes >= 0].astype(np.int64))
    are_rare = (counts <= 2).any() or (counts < _RARE_ROWS).sum() >= _RARE_LABELS
    return tuple(counts.tolist()) if are_rare else ()
