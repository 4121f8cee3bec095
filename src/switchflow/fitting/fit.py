"""`fit`: from a table to a `Sampler`."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from switchflow.arrays import whole_number
from switchflow.data.sources import TableSource
from switchflow.data.statistics import Statistics
from switchflow.files import PathLike
from switchflow.fitting import interrupts
from switchflow.fitting.checkpoints import Checkpoint
from switchflow.fitting.factors import Factors
from switchflow.fitting.setup import Setup
from switchflow.fitting.streaming import streamed
from switchflow.sampler.sampler import Sampler
from switchflow.tables.frames import frame_library
from switchflow.tables.table import DataWarning, listed
from switchflow.train.dataset import Lots
from switchflow.train.hyperparameters import check_effort
from switchflow.train.loop import serial_blas
from switchflow.workers import ProcessGroup, WorkerLostError, process_group

FOUND_GROUPS = (
    "the rows are not independent: {} were each held out whole, so that the model holds on new "
    "groups; name the true groups with groups= (--groups), or pass groups=False (--no-groups) if "
    "you will ask about the same ones"
)


def fit(
    x: Any,
    given: Any = None,
    *,
    target: str | Sequence[str] | None = None,
    bounds: Any = None,
    weights: Any = None,
    groups: Any = None,
    encodings: Mapping[str, str] | None = None,
    optional: bool | str | Sequence[str] = False,
    effort: float = 1.0,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    checkpoint_every: float = 60.0,
    resume: bool = False,
    distributed: bool = False,
) -> Sampler:
    """Fit p(x | y) to the rows of a table, by maximum likelihood.

    A gap in the context is part of the context. Rows with an empty target or an infinite cell are
    left out, and counted in a `DataWarning`. A seed gives the same model on any number of threads.

    A target of text is a label. It has exact probabilities, and the numbers are drawn given it.

    Examples:
        >>> y = np.random.default_rng(0).uniform(-1, 1, 2000)
        >>> x = np.random.default_rng(1).normal(y**2, 0.1)
        >>> fit(x, given=y).quantile([0.05, 0.95], given=[0.5]).round(1).ravel()
        array([0.1, 0.4])

    Args:
        x: The targets: an array, (rows, d) or (rows,), a data frame or a dictionary of columns. Or
            a table file, a folder of them or a `TableFile`, which need not fit in memory.
        given: The context, in the same forms, with numbers, text or dates; or names of columns
            of `x`.
        target: The columns of `x` to draw. By default, all that no other argument names.
        bounds: A (low, high) for each target, or a dictionary of them by name. An end is a
            number or the name of another column. None leaves it open, unless the rows show a limit;
            an infinity leaves it open even then, as False does for all.
        weights: How much each row counts, or the name of the column of `x` that says so.
        groups: Which rows belong together, as a subject's visits do: a label for each row, or the
            name of a column of `x`, or of several. Each group is held out whole, so that the
            model and its recorded score hold on new groups. By default the fit looks for groups,
            and names those that it finds in a `DataWarning`. False says the rows are independent.
        encodings: Overrides by column name: "linear", "log" or "heavy" for any numeric column,
            "continuous" or "grid" for a target, "category" for numbers that are labels, and
            "periodic", with the period as the column's `bounds`.
        optional: The context columns that queries may leave empty or out, although the table has
            them; True for all. Such a query gets the marginal over what it leaves out.
        effort: Scales the training time. More can gain accuracy on hard problems.
        seed: Fixes the fit.
        checkpoint: A file in which a long or interrupted fit keeps its state. It is left in place.
        checkpoint_every: The seconds of training between checkpoints.
        resume: Go on from the checkpoint if there is one.
        distributed: Share the fit among the workers of `torchrun`. Each makes the same call, and
            each gets the model.

    Raises:
        ValueError: A target is constant or an affine function of other columns, a value is
            outside its bounds, a weight is negative, the table is past a stated limit, or the
            checkpoint is of another fit.
        KeyboardInterrupt: Ctrl-C. Once training has begun, its `model` is the best one so far.
        ConnectionError: Another worker was lost.
    """
    check_effort(effort)
    seeds = np.random.default_rng(whole_number(seed, "seed")).integers(2**62, size=4).tolist()
    source = TableSource.open(x, given, target, weights, bounds, encodings, groups, optional)
    options = _options(source) | {"effort": float(effort), "seed": int(seed)}
    saved = Checkpoint(checkpoint, checkpoint_every, resume, options)
    with serial_blas(), process_group(distributed) as group:
        _require_agreement(source, options, group)
        group.from_rank_zero(saved.open)
        table = Statistics.of(source, seeds[0], group)
        record = table.account(source.roles.names, warn=not group.rank) | {
            "frames": frame_library(x)
        }
        group.from_rank_zero(lambda: saved.recognise_table(table.rows, table.fingerprint))
        setup = group.from_rank_zero(lambda: Setup.of(source, table, effort, seeds[1]))
        givens = setup.rows.givens.columns
        if not group.rank and (ignored := [column.name for column in givens if not column.width]):
            warnings.warn(
                f"ignored the constant or empty context {listed(ignored)}", DataWarning, 2
            )
        if grouping := setup.grouping:
            record["groups"] = grouping.describe()
            if not (group.rank or grouping.is_given):
                warnings.warn(FOUND_GROUPS.format(record["groups"]), DataWarning, 2)

        factors = Factors(setup, source.roles.targets, seeds[2], group)
        if state := group.from_rank_zero(lambda: saved.state(factors)):
            factors.restore(state)
        stream = (
            nullcontext() if table.is_whole else streamed(source, table, setup, group, seeds[3])
        )
        with stream as lots, interrupts.held_back() as held:
            if not _train(factors, lots, saved, held):
                record["interrupted"] = True
            model = factors.model(record)
            signal = max(group.all_gather(lambda: held.number))
    if signal := signal or held.number:
        interrupts.deliver(signal, model)
    return model


def _options(source: TableSource) -> dict[str, Any]:
    bounds = {name: str(ends) for name, ends in source.bounds.items() if ends != (None, None)}
    names = {"targets": source.roles.targets, "context": source.roles.givens}
    names["optional"] = list(source.optional)
    return names | {"bounds": bounds, "encodings": source.kinds, "independent": source.independent}


def _require_agreement(source: TableSource, options: dict[str, Any], group: ProcessGroup) -> None:
    if group.size > 1:
        views = group.all_gather(lambda: (options, source.outline()))
        if any(view != views[0] for view in views):
            raise ValueError("every worker must be given the same table and the same options")


def _train(factors: Factors, stream: Lots | None, saved: Checkpoint, held: interrupts.Held) -> bool:
    """Run the phases, and tell whether all were run. An early end is checkpointed."""
    try:
        done = factors.train(stream, lambda: bool(held.number), lambda: saved.save_if_due(factors))
    except WorkerLostError:
        saved.save(factors)
        raise
    if saved.was_needed or not done:
        saved.save(factors)
    return done
