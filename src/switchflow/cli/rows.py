"""The rows that `predict`, `score` and `sample` write, batch by batch."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from switchflow.cli.options import BATCH_VALUES, Items, split
from switchflow.flow.control import Control
from switchflow.progress import progress
from switchflow.sampler.answerable import Unanswered
from switchflow.sampler.inputs import default_names, table_matrix
from switchflow.sampler.noise import entropy
from switchflow.sampler.protocol import SamplerLike
from switchflow.sampler.streams import MeanScore, Tally, as_input, model_blocks, model_pairs
from switchflow.sampler.summary import Request
from switchflow.tables.reading import TableFile
from switchflow.tables.table import CellError, DataWarning, as_numbers, listed
from switchflow.tables.writing import rows_of, with_gaps

Batches = Iterator[dict[str, Any]]

_BATCH_POINTS = 2**16


def predictions(model: SamplerLike, file: TableFile, request: Request, keep: Items) -> Batches:
    """The summary at each row's context."""
    if not model.given_names:
        raise ValueError("the model has no context, so leave the table out")
    columns, tally, unanswered = model.givens.columns, Tally(), Unanswered()
    copies = _copied_columns(file, keep, model.given_names)
    width = sum(len(c.labels) or len(request.names) + 2 for c in model.targets.columns)
    with progress("Predicting") as advance:
        for whole in model_blocks(file.lenient(), columns, copies):
            for block in whole.parts(max(BATCH_VALUES // width, 1)):
                y = table_matrix(block.table, columns, unanswered.read)
                answered = model.answerable(y, unanswered, block.located)
                results = model.summarise(y, request, answered)
                outside = tally.count_outside(model, y, block, answered)
                yield _beside(
                    block.copies,
                    {"row": tally.rows + np.arange(len(block))}
                    | {name: with_gaps(column) for name, column in results.items()}
                    | {"outside": outside.astype(np.int8)},
                )
                tally.rows += len(block)
                advance(len(block))
    unanswered.warn()
    tally.warn()


def scores(
    model: SamplerLike, file: TableFile, keep: Items, mean: MeanScore, gaps: bool
) -> Batches:
    """Each row's log density, which is added to `mean` too. With `gaps`, a target may be empty."""
    tally, copies = Tally(), _copied_columns(file, keep, model.target_names + model.given_names)
    with progress("Scoring") as advance:
        for pairs in model_pairs(model, file, tally, copies, takes_gaps=gaps):
            rows = np.arange(tally.rows - len(pairs.block), tally.rows)
            log_prob, outside = np.full(len(rows), np.nan), np.zeros(len(rows), dtype=np.int8)
            log_prob[pairs.complete] = model.distribution.log_prob(pairs.x, pairs.y)
            outside[pairs.complete] = pairs.outside
            mean.add(log_prob[pairs.complete])
            yield _beside(
                pairs.block.copies, {"row": rows, "log_prob": log_prob, "outside": outside}
            )
            advance(len(rows))
    tally.warn()


def draws_at(model: SamplerLike, context: dict[str, str], n: int, seed: int | None) -> Batches:
    """n draws at one context."""
    with progress("Drawing", n) as advance:
        for batch in model.written_batches(n, context, seed, _batch_size(model)):
            yield batch
            advance(len(batch[model.target_names[0]]))


def draws_for_rows(
    model: SamplerLike, file: TableFile, n: int, seed: int | None, keep: Items
) -> Batches:
    """n draws at each row's context."""
    if not model.given_names:
        raise ValueError("the model has no context, so leave --given out")
    seed, size, tally = entropy(seed), _batch_size(model), Tally()
    copies = _copied_columns(file, keep, model.given_names)
    with progress("Drawing") as advance:
        for block in model_blocks(file, model.givens.columns, copies):
            try:
                # The tally speaks once for all blocks.
                with warnings.catch_warnings(action="ignore", category=DataWarning):
                    contexts, first = as_input(block.table), tally.rows
                    batches = model.written_batches(n, contexts, seed, size, first)
            except CellError as error:
                raise block.located(error) from None
            tally.count_outside(model, table_matrix(block.table, model.givens.columns), block)
            for batch in batches:
                rows = next(iter(batch.values())) - first
                yield _beside({name: rows_of(c, rows) for name, c in block.copies.items()}, batch)
                advance(len(rows))
            tally.rows += len(block)
    tally.warn()


def _batch_size(model: SamplerLike) -> int:
    return BATCH_VALUES // max(len(model.target_names), 2)


def moved_rows(control: Control, file: TableFile, keep: Items) -> Batches:
    """The images of a table's rows. Every column that is not kept is a coordinate, in order."""
    copies = _copied_columns(file, keep, ())
    names = [name for name in file.names() if name not in copies]
    if len(names) != control.dim:
        raise ValueError(
            f"the control moves {control.dim} coordinates, but {file.label} has the columns "
            f"{listed(names)}; name those that are not coordinates in --keep"
        )
    with progress("Moving") as advance:
        for block in file.answered_blocks(names, numbers=names, copies=copies):
            points = np.column_stack([as_numbers(block.table[name], name) for name in names])
            for row, j in np.argwhere(~np.isfinite(points))[:1]:
                raise block.located(CellError(row, names[j], "the cell is empty or not finite"))
            yield _beside(block.copies, dict(zip(names, control(points).T, strict=True)))
            advance(len(block))


def moved_uniform(control: Control, boxes: list[Any], n: int, seed: int | None) -> Batches:
    """The images of n independent points, uniform on a union of boxes."""
    from switchflow.maps.domain import Domain

    domain, rng = Domain(boxes), np.random.default_rng(seed)
    if domain.dim != control.dim:
        raise ValueError(f"the control moves {control.dim} coordinates; --domain has {domain.dim}")
    corners, sides = domain.boxes[..., 0], domain.boxes[..., 1] - domain.boxes[..., 0]
    volumes = (sides / domain.widths).prod(axis=1)
    with progress("Moving", n) as advance:
        for start in range(0, max(n, 1), _BATCH_POINTS):
            box = rng.choice(len(volumes), min(n - start, _BATCH_POINTS), p=volumes / volumes.sum())
            points = corners[box] + sides[box] * rng.random((len(box), control.dim))
            yield dict(zip(default_names("x", control.dim), control(points).T, strict=True))
            advance(len(box))


def _copied_columns(file: TableFile, keep: Items, known: Iterable[str]) -> list[str]:
    """The columns that `--keep` names, in a table that also has the `known` ones."""
    file.names(list(known))
    return file.select(split(keep)) if keep else []


def _beside(copies: dict[str, Any], results: dict[str, Any]) -> dict[str, Any]:
    """Copied columns, then the results. A copy that has a result's name gains an underscore."""
    columns: dict[str, Any] = {}
    for name, column in copies.items():
        while name in results or name in columns:
            name += "_"
        columns[name] = column
    return columns | results
