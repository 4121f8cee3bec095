"""Training the user's own network of the context together with the flow."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from switchflow.arrays import whole_number
from switchflow.data.arguments import default_names
from switchflow.data.rows import Rows
from switchflow.data.sources import TableSource
from switchflow.data.statistics import Statistics
from switchflow.fitting.setup import trainer_for
from switchflow.fitting.splits import copy_keys, hold_out
from switchflow.kernels.network import Batch
from switchflow.preprocess.choose import choose_encodings
from switchflow.sampler.encodings.bijections import Standard
from switchflow.sampler.encodings.columns import Number
from switchflow.sampler.encodings.label import refuse_labels
from switchflow.sampler.sampler import Sampler
from switchflow.tables.frames import frame_library
from switchflow.tables.table import Text
from switchflow.train.dataset import Dataset
from switchflow.train.hyperparameters import Hyperparameters
from switchflow.train.loop import Schedule, serial_blas
from switchflow.train.network import Network
from switchflow.train.optimizer import Group
from switchflow.train.validation import Noise
from switchflow.workers import ALONE

_EMBEDDED_AT_ONCE = 512
_SCALING_ROWS = 2_048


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
    source = TableSource.open(x, bounds=bounds, kinds=encodings)
    table = Statistics.of(source, 0, ALONE)
    if table.read != len(observations):
        raise ValueError(f"given must have {table.read} rows, like x, not {len(observations)}")
    record = table.account(source.roles.names) | {"frames": frame_library(x)}
    complete = Rows.joined([part.rows for part in source.parts(ALONE)])
    refuse_labels([n for n, c in complete.columns.items() if isinstance(c, Text)], "fit_embedding")
    rows = Dataset.of(complete, *choose_encodings(table.reservoir.sample(with_rare=True), source))
    held = hold_out(rows, copy_keys(rows, whole_rows=False), len(rows), rng)
    sizes = Hyperparameters.for_table(float((~held).sum()), rows.x.shape[1], effort)

    with serial_blas(), _training_mode(int(rng.integers(2**63))):
        first = embed(embedding, observations, rng.permutation(rows.places)[:_SCALING_ROWS])
        network = _Embedded(
            embedding, observations, first, learning_rate, rows.x.shape[1], sizes, rng
        )
        try:
            trainer = trainer_for(rows, [held], sizes, int(rng.integers(2**62)), network=network)
            trainer.train(Schedule(sizes.steps, sizes.final_rate), sizes.batch)
            flow, nll = trainer.finish()
        finally:
            network.release()
        givens = network.givens(embed(embedding, observations, rows.places))
    record |= {"steps": trainer.total_steps, "held_out_nll": nll}
    return embedding, Sampler(flow, rows.targets.columns, givens, record=record)


@contextmanager
def _training_mode(seed: int) -> Iterator[None]:
    """Gradients on, a seed, and one thread, whatever the caller has set; all is put back after."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            torch.random.fork_rng(devices=[]),
        ):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


@torch.no_grad()
def embed(embedding: nn.Module, observations: Tensor, rows: np.ndarray) -> Tensor:
    """The (rows, features) outputs of the network, which is left in evaluation mode."""
    chosen = torch.from_numpy(rows)
    embedding.eval()
    features = torch.cat([embedding(observations[i]) for i in chosen.split(_EMBEDDED_AT_ONCE)])
    if features.ndim != 2 or len(features) != len(chosen) or not features.shape[1]:
        shape = ", ".join(["batch", *map(str, features.shape[1:])])
        raise ValueError(f"the embedding must return shape (batch, features), not ({shape})")
    if not features.isfinite().all():
        raise ValueError("the embedding returns values that are not finite: look for NaN in given")
    return features


class _Embedded(Network):
    """A network whose context is the embedding of the observations at a batch's places."""

    def __init__(
        self,
        embedding: nn.Module,
        observations: Tensor,
        first: Tensor,
        rate: float,
        dim: int,
        sizes: Hyperparameters,
        rng: np.random.Generator,
    ) -> None:
        self.embedding, self.observations = embedding, observations
        # An untrained network's outputs barely vary and will grow, so they are never scaled up.
        self.centre, self.scale = first.mean(dim=0), first.std(dim=0).clamp(min=1.0)
        learnt = {f"embedding.{n}": p for n, p in embedding.named_parameters() if p.requires_grad}
        if any(tensor.dtype != torch.float32 or not tensor.is_cpu for tensor in learnt.values()):
            raise ValueError("the embedding's parameters must be float32, and on the CPU")
        groups = {
            name: Group(p.detach().numpy(), rate, decay=0.01, shrink=0.0, rotated=p.ndim == 2)
            for name, p in learnt.items()
        }
        # As weights that are never stepped, running statistics are averaged, kept and restored
        # together with the weights that they belong to.
        running = {n: b for n, b in embedding.named_buffers(prefix="embedding") if ".running_" in n}
        groups |= {name: Group(b.numpy(), 0.0, shrink=0.0) for name, b in running.items()}
        super().__init__(dim, first.shape[1], sizes, rng, groups)
        self._tensors, own = learnt | running, self.parameters
        for name, tensor in self._tensors.items():
            tensor.data = torch.from_numpy(own.views(own.values)[name])
            tensor.grad = torch.from_numpy(own.views(own.gradient)[name])

    def add_gradient(self, batch: Batch, *_: np.ndarray) -> None:
        features = self.embedding.train()(self.observations[torch.from_numpy(batch.places)])
        contexts = ((features - self.centre) / self.scale).float().contiguous()
        contexts_grad = torch.zeros_like(contexts)
        super().add_gradient(
            batch._replace(contexts=contexts.detach().numpy()), contexts_grad.numpy()
        )
        if contexts.requires_grad:
            contexts.backward(contexts_grad)

    def noise(self, batch: Batch) -> Noise:
        with torch.no_grad():
            parts = torch.from_numpy(batch.places).split(_EMBEDDED_AT_ONCE)
            features = torch.cat([self.embedding.eval()(self.observations[i]) for i in parts])
        contexts = ((features - self.centre) / self.scale).float().contiguous()
        return super().noise(batch._replace(contexts=contexts.numpy()))

    def release(self) -> None:
        """Give the embedding's tensors storage of their own again, apart from the optimiser's."""
        for tensor in self._tensors.values():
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
    if values.ndim == 0:
        raise ValueError("given must hold an observation for each row, not one number")
    return values.float() if values.is_floating_point() else values
