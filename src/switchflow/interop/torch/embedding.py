"""Training the user's own network of the context together with the flow."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from switchflow.arrays import whole_number
from switchflow.flow.conditional import ConditionalControl
from switchflow.sampler.encodings.columns import Number
from switchflow.sampler.encodings.sides import Targets
from switchflow.sampler.encodings.warps import Standard
from switchflow.sampler.inputs import default_names, table_matrix
from switchflow.sampler.sampler import Sampler
from switchflow.tables.frames import frame_library
from switchflow.tables.table import DataWarning, describe_gaps
from switchflow.train.batches import Matrices, copy_keys, held_out, held_out_share, shuffled_batches
from switchflow.train.columns.choose import choose_encodings
from switchflow.train.columns.options import MIN_ROWS, read_bounds, read_kinds
from switchflow.train.loop import train, training_mode
from switchflow.train.network import Network
from switchflow.train.optimizer import Group
from switchflow.train.recipe import Recipe
from switchflow.train.rows import complete, gather
from switchflow.train.start import Start
from switchflow.train.trainer import SEEN_ROWS, Trainer

# A batch names its observations by their row numbers, which float32 must hold exactly.
MAX_ROWS = 2**24

_EMBEDDED_AT_ONCE = 512


def fit_embedding(
    x: Any,
    given: Any,
    embedding: nn.Module,
    *,
    bounds: Any = None,
    encodings: Mapping[str, str] | None = None,
    learning_rate: float = 3e-3,
    effort: float = 1.0,
    seed: int = 0,
) -> tuple[nn.Module, Sampler]:
    """Fit p(x | y) for observations y such as series or images, through a network of your own.

    Args:
        x: The targets, as for `switchflow.fit`. Rows with an empty cell are left out.
        given: The observations, an array or tensor of shape (rows, ...), at a scale that suits the
            network. Floating-point values reach it as float32.
        embedding: Takes a batch of observations to (batch, features), in float32 on the CPU. It is
            trained in place, but for parameters that do not require a gradient.
        bounds, encodings, effort, seed: As for `switchflow.fit`.
        learning_rate: The step size of the embedding's parameters.

    Returns:
        `embedding` in evaluation mode, and a sampler whose context is its output.
    """
    rng, observations = np.random.default_rng(whole_number(seed, "seed")), _observations(given)
    if not 0 < learning_rate < np.inf:
        raise ValueError(f"learning_rate must be a positive number, not {learning_rate}")
    rows, targets, record = _rows(x, len(observations), bounds, encodings)
    keys = copy_keys(rows, targets, np.arange(len(rows)), whole_rows=False)
    judging = held_out(keys, held_out_share(len(rows)), rng)
    judges, training = rows[judging], rows[~judging]
    recipe = Recipe.for_table(len(training), len(targets.names), effort)
    start = Start.fit(training.encoded(targets, rng), training.y[:, :0], training.weights)
    by_number = replace(start, control=ConditionalControl.ignoring_context(start.control.pieces, 1))
    seen = training[rng.permutation(len(training))[:SEEN_ROWS]].batch(targets, by_number, rng)

    with training_mode(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        first = embed(embedding, observations[seen.contexts[:, 0].long()])
        network = _Embedded(embedding, observations, first, learning_rate, targets, recipe, rng)
        try:
            trainer = Trainer(network, recipe, judges.batch(targets, by_number, rng), seen)
            train(trainer, shuffled_batches(training, targets, by_number, recipe.batch, rng))
            trained, nll = trainer.finish()
        finally:
            network.release()
        givens = network.givens(embed(embedding, observations, rows.y[:, 0].astype(np.int64)))

    flow = (
        ConditionalControl.ignoring_context(start.control.pieces, len(givens))
        .then(trained)
        .pruned()
        .reversed
    )
    record["steps"] = trainer.step
    record["held_out_nll"] = nll - start.log_det - judges.log_jacobian(targets, rng)
    return embedding, Sampler(flow, targets.columns, givens, record=record)


@torch.no_grad()
def embed(embedding: nn.Module, observations: Tensor, rows: np.ndarray | None = None) -> Tensor:
    """The (rows, features) outputs of the network, which is left in evaluation mode."""
    chosen = torch.arange(len(observations)) if rows is None else torch.from_numpy(rows)
    embedding.eval()
    features = torch.cat([embedding(observations[i]) for i in chosen.split(_EMBEDDED_AT_ONCE)])
    if features.ndim != 2 or len(features) != len(chosen) or not features.shape[1]:
        shape = ", ".join(["batch", *map(str, features.shape[1:])])
        raise ValueError(f"the embedding must return shape (batch, features), not ({shape})")
    if not features.isfinite().all():
        raise ValueError("the embedding returns values that are not finite: look for NaN in given")
    return features


class _Embedded(Network):
    """A network whose context is the number of a row of `observations`."""

    def __init__(
        self,
        embedding: nn.Module,
        observations: Tensor,
        first: Tensor,
        rate: float,
        targets: Targets,
        recipe: Recipe,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(len(targets.names), first.shape[1], recipe, rng)
        self.embedding, self.observations, self.rate = embedding, observations, rate
        # An untrained network's outputs barely vary and will grow, so they are never scaled up.
        self.centre, self.scale = first.mean(dim=0), first.std(dim=0).clamp(min=1.0)
        self.learnt = [p for p in embedding.parameters() if p.requires_grad]
        # As weights that are never stepped, running statistics are averaged, kept and restored
        # together with the weights that they belong to.
        self.statistics = [b for name, b in embedding.named_buffers() if ".running_" in f".{name}"]
        if any(t.dtype != torch.float32 or not t.is_cpu for t in self.learnt):
            raise ValueError("the embedding's parameters must be float32, and on the CPU")

    def groups(self) -> list[Group]:
        return [
            *super().groups(),
            *(Group(p, self.rate, decay=0.01, shrink=0.0, rotate=p.ndim == 2) for p in self.learnt),
            *(Group(statistic, 0.0, shrink=0.0) for statistic in self.statistics),
        ]

    def forward(self, residuals: Tensor, contexts: Tensor) -> tuple[Tensor, Tensor]:
        features = self.embedding(self.observations[contexts[:, 0].long()])
        return super().forward(residuals, (features - self.centre) / self.scale)

    def release(self) -> None:
        """Give the embedding's tensors storage of their own again, apart from the optimiser's."""
        for tensor in (*self.learnt, *self.statistics):
            tensor.data, tensor.grad = tensor.data.clone(), None

    def givens(self, features: Tensor) -> list[Number]:
        """The context columns of a sampler on these features."""
        names = default_names("given", features.shape[1])
        figures = torch.stack([self.centre, self.scale, *features.aminmax(dim=0)], dim=1).tolist()
        return [
            Number(name, (Standard(centre, scale),), low, high)
            for name, (centre, scale, low, high) in zip(names, figures, strict=True)
        ]


def _observations(given: Any) -> Tensor:
    values = given.detach().cpu() if isinstance(given, Tensor) else torch.tensor(np.asarray(given))
    if values.ndim == 0 or len(values) > MAX_ROWS:
        raise ValueError(
            f"given must hold up to {MAX_ROWS:,} rows, not shape {tuple(values.shape)}"
        )
    return values.float() if values.is_floating_point() else values


def _rows(
    x: Any, count: int, bounds: Any, encodings: Mapping[str, str] | None
) -> tuple[Matrices, Targets, dict[str, Any]]:
    """The complete targets with their row numbers as context, their encodings, and the counts."""
    everything = gather(x, None, None, None)
    if len(everything) != count:
        raise ValueError(f"given must have {len(everything)} rows, like x, not {count}")
    limits, kinds = (
        read_bounds(bounds, list(everything.x)),
        read_kinds(encodings, list(everything.x), []),
    )
    rows, gaps = complete(replace(everything, places=np.arange(count)), limits)
    if len(rows) < MIN_ROWS:
        raise ValueError(f"fitting needs {MIN_ROWS} complete rows, but has {len(rows)}")
    if gaps:
        message = f"{count - len(rows)} of {count} rows were left out; {describe_gaps(gaps)}"
        warnings.warn(message, DataWarning, stacklevel=3)
    weights = np.ones(len(rows))
    targets = choose_encodings(rows.x, {}, weights, limits, kinds)[0]
    record = {
        "rows": len(rows),
        "effective_rows": float(len(rows)),
        "dropped_rows": count - len(rows),
        "empty_cells": gaps,
        "frames": frame_library(x),
    }
    numbers = rows.places[:, None].astype(np.float64)
    return Matrices(table_matrix(rows.x, targets.columns), numbers, weights), targets, record
