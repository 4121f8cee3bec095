"""`fit`: from a table to a `Sampler`."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from switchflow.arrays import whole_number
from switchflow.files import PathLike
from switchflow.sampler.sampler import Sampler
from switchflow.tables.frames import frame_library
from switchflow.tables.table import DataWarning, describe_gaps, listed
from switchflow.train import interrupts
from switchflow.train.census import Census
from switchflow.train.checkpoints import Checkpoint
from switchflow.train.columns.options import MIN_ROWS
from switchflow.train.feeding import Feed
from switchflow.train.loop import train, training_mode
from switchflow.train.network import Network
from switchflow.train.preparation import Preparation, prepare
from switchflow.train.recipe import check_effort
from switchflow.train.sources import Source, open_source
from switchflow.train.team import Team, WorkerLostError, joined_team
from switchflow.train.trainer import Trainer


def fit(
    x: Any,
    given: Any = None,
    *,
    target: str | Sequence[str] | None = None,
    bounds: Any = None,
    weights: Any = None,
    encodings: Mapping[str, str] | None = None,
    effort: float = 1.0,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    checkpoint_every: float = 60.0,
    resume: bool = False,
    distributed: bool = False,
) -> Sampler:
    """Fit p(x | y) to the rows of a table, by maximum likelihood.

    Rows with an empty or non-finite cell are left out, and counted in a `DataWarning`.

    Args:
        x: The targets: an array, (rows, d) or (rows,), a data frame or a dictionary of columns. Or
            a table file, a folder of them or a `TableFile`, which need not fit in memory.
        given: The context, in the same forms, with numbers or text; or names of columns of `x`.
        target: The columns of `x` to draw. By default, all that `given` and `weights` do not name.
        bounds: A (low, high) for each target, or a dictionary of them by name. None or an infinity
            leaves an end open.
        weights: How much each row counts, or the name of the column of `x` that says so.
        encodings: Overrides by column name: "linear", "log" or "heavy" for any numeric column,
            "continuous" or "grid" for a target, "category" for a context column.
        effort: Scales the training time. More can gain accuracy on hard problems.
        seed: Fixes the fit.
        checkpoint: A file in which a long or interrupted fit keeps its state. It is left in place.
        checkpoint_every: The seconds of training between checkpoints.
        resume: Go on from the checkpoint if there is one.
        distributed: Share the fit among the workers of `torchrun`. Each makes the same call, and
            each gets the model.

    Raises:
        ValueError: A target is text, constant or an affine function of other columns, a value is
            outside its bounds, a weight is negative, the table is past a stated limit, or the
            checkpoint is of another fit.
        KeyboardInterrupt: Ctrl-C. Once training has begun, its `model` is the best one so far.
        ConnectionError: Another worker was lost.
    """
    check_effort(effort)
    streams = np.random.default_rng(whole_number(seed, "seed")).integers(2**63, size=4).tolist()
    sample_seed, start_seed, network_seed, feed_seed = streams
    source = open_source(x, given, target, weights, bounds, encodings)
    options = _options(source) | {"effort": float(effort), "seed": int(seed)}
    saved = Checkpoint(checkpoint, checkpoint_every, resume, options)
    with training_mode(), joined_team(distributed) as team:
        _require_agreement(source, options, team)
        team.led(saved.open)
        census, own_rows = Census.take(source, sample_seed, team)
        record = _account(census, source, team) | {"frames": frame_library(x)}
        team.led(lambda: saved.recognise_table(census.rows, census.fingerprint))
        prepared = team.led(
            lambda: prepare(source, census, effort, np.random.default_rng(start_seed))
        )
        if ignored := [column.name for column in prepared.givens.columns if not column.width]:
            _note(f"ignored the constant context {listed(ignored)}", team)

        trainer = _trainer(prepared, network_seed)
        if state := team.led(lambda: saved.state(prepared.figures)):
            trainer.restore(state)
        feed = Feed(source, census, own_rows, prepared, team, feed_seed)
        with feed.opened(), interrupts.held_back() as held:
            complete = _train(trainer, feed, saved, held, team)
            model = team.led(lambda: _model(trainer, prepared, record, complete))
            signal = max(team.each(lambda: held.number))
    if signal := signal or held.number:
        interrupts.deliver(signal, model)
    return model


def _options(source: Source) -> dict[str, Any]:
    bounds = {name: ends for name, ends in source.bounds.items() if ends != (None, None)}
    names = {"targets": source.targets, "context": source.givens}
    return names | {"bounds": bounds, "encodings": source.kinds}


def _require_agreement(source: Source, options: dict[str, Any], team: Team) -> None:
    if team.size > 1:
        views = team.each(lambda: (options, source.outline()))
        if any(view != views[0] for view in views):
            raise ValueError("every worker must be given the same table and the same options")


def _account(census: Census, source: Source, team: Team) -> dict[str, Any]:
    """The rows used and left out, for the record; or an error if too few are left."""
    names = source.targets + source.givens
    gaps = {name: census.gaps[name] for name in names if name in census.gaps}
    if census.rows < MIN_ROWS:
        cause = f"; {describe_gaps(gaps)}" if gaps else ""
        raise ValueError(f"fitting needs {MIN_ROWS} complete rows, but has {census.rows}{cause}")
    dropped = census.read - census.rows
    if gaps:
        _note(f"{dropped} of {census.read} rows were left out; {describe_gaps(gaps)}", team, 4)
    if (effective := census.effective_rows) < MIN_ROWS:
        raise ValueError(
            f"the weights leave {effective:.3g} effective rows; fitting needs {MIN_ROWS}"
        )
    counts = {"rows": census.rows, "effective_rows": effective, "dropped_rows": dropped}
    return counts | {"empty_cells": gaps}


def _trainer(prepared: Preparation, seed: int) -> Trainer:
    sizes = len(prepared.targets.columns), prepared.givens.width
    network = Network(*sizes, prepared.recipe, np.random.default_rng(seed))
    rows = prepared.judges, prepared.seen
    return Trainer(network, prepared.recipe, *rows, prepared.plan, prepared.first_round)


def _train(
    trainer: Trainer, feed: Feed, saved: Checkpoint, held: interrupts.Held, team: Team
) -> bool:
    """Run the rounds, and tell whether all were run. An end between two steps is checkpointed."""

    def stop() -> bool:
        return bool(held.number)

    can_imagine = bool(feed.prepared.redrawn.any())
    after_step = partial(saved.save_if_due, trainer)
    try:
        while True:
            batches = feed.batches(trainer, stop)
            train(trainer, batches, team=team, after_step=after_step, stop=stop)
            over, following = team.led(lambda: (trainer.finished, trainer.next_round(can_imagine)))
            if not over or following is None:
                break
            trainer.begin(following)
            team.align(trainer.optimizer.weights)
    except WorkerLostError:
        saved.save(trainer)
        raise
    if saved.was_needed or not over:
        saved.save(trainer)
    return over


def _model(
    trainer: Trainer, prepared: Preparation, record: dict[str, Any], complete: bool
) -> Sampler:
    record = record | {"steps": trainer.step} | ({} if complete else {"interrupted": True})
    trained, nll = trainer.finish()
    flow = prepared.start.control.then(trained).pruned().reversed
    record["held_out_nll"] = prepared.held_out_nll(nll)
    if "interrupted" in record and prepared.plan:
        # Cross-validation scored the whole plan, and no rows are held out to score a part of it.
        record["held_out_nll"] = None
    return Sampler(flow, prepared.targets.columns, prepared.givens.columns, record=record)


def _note(message: str, team: Team, stacklevel: int = 3) -> None:
    if team.leads:
        warnings.warn(message, DataWarning, stacklevel=stacklevel)
