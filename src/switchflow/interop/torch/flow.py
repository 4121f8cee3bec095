"""A sampler as a PyTorch module that returns distributions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution, constraints

from switchflow.arrays import whole_number
from switchflow.data.arguments import default_names
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.interop.torch import columns
from switchflow.interop.torch.moving import array, float_type, needs_gradient, precise
from switchflow.interop.torch.weights import Mover, Weights, spare_pieces
from switchflow.sampler.encodings.bijections import Standard
from switchflow.sampler.encodings.columns import Number, Target
from switchflow.sampler.encodings.label import refuse_labels
from switchflow.sampler.encodings.schema import from_json, to_json
from switchflow.sampler.noise import noise
from switchflow.sampler.sampler import Sampler
from switchflow.train.network import SMOOTHING


class Flow(nn.Module):
    """p(x | y) as a module: `flow(y)` is a `torch.distributions.Distribution` over x.

    Its `log_prob` and `rsample` are differentiable once, in x, y and the parameters. Those are
    changes to the model's weights, start at zero, and are scaled for Adam at about 1e-3. A model
    from `from_density` has none, since it must keep its box. The work is done in float64 on the
    CPU, and results take the type and device of the input.

    Args:
        model: The sampler to start from, which is never changed.
        smoothing: The density jumps across hyperplanes, and its pointwise gradient does not see
            the jumps. By default, the gradient of `log_prob` spreads each over this width, as in
            fitting. With 0 it is the pointwise one. No value depends on this.
    """

    _exported_changes: list[Tensor]

    def __init__(self, model: Sampler, smoothing: float = SMOOTHING) -> None:
        if not isinstance(model, Sampler):
            raise TypeError(f"Flow takes a Sampler, not a {type(model).__name__}")
        refuse_labels([c.name for c in model.targets.columns if c.labels], "Flow")
        if not 0 <= smoothing < np.inf:
            raise ValueError(f"smoothing must be zero or a positive number, not {smoothing}")
        super().__init__()
        self.smoothing = smoothing if model.base == "normal" else 0.0
        self._adopt(model)

    @classmethod
    def untrained(cls, targets: int, context: int = 0) -> "Flow":
        """A standard normal distribution to train yourself, on columns of about unit scale."""
        dim, width = whole_number(targets, "targets", least=1), whole_number(context, "context")
        same, most = (Standard(0.0, 1.0),), float(np.finfo(np.float32).max)
        model = Sampler(
            ConditionalControl.ignoring_context(Control.identity(dim), width),
            [Target(name, same) for name in default_names("x", dim)],
            [Number(name, same, -most, most) for name in default_names("given", width)],
        )
        return cls(model)

    def forward(self, context: Any = None) -> "FlowDistribution":
        """The distribution at contexts of shape (*batch, c), with each category as its code.

        Anything but a tensor is read as `Sampler.sample` reads it, so labels may be text.
        """
        if not isinstance(context, Tensor):
            y, single = self.model.read_contexts(context)
            context = torch.tensor(y[0] if single else y)
            return FlowDistribution(self, context, torch.get_default_dtype())
        return FlowDistribution(self, context, float_type(context))

    def to_sampler(self) -> Sampler:
        """The flow as it is now, to save, check, plot or export."""
        changes = [change.detach().cpu() for change in self.weights.changes.values()]
        if not all(map(_equal, changes, self._exported_changes)):
            model, flow = self.model, self.weights.control().pruned().reversed
            record = {"frames": model.record.get("frames")}
            self._exported = Sampler(
                flow, model.targets.columns, model.givens.columns, record=record
            )
            self._exported_changes = [change.clone() for change in changes]
        return self._exported

    def get_extra_state(self) -> dict[str, Any]:
        """The model that the parameters are changes to, which `state_dict` must hold too."""
        model = self.model
        return {
            "arrays": {name: torch.tensor(v.copy()) for name, v in model.flow.to_arrays().items()},
            "columns": to_json([model.targets.columns, model.givens.columns]),
            "base": model.base,
            "record": model.record,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Take the model of a `state_dict`, before its parameters are loaded."""
        own, arrays = self.get_extra_state(), state["arrays"]
        if (own["columns"], list(own["arrays"])) == (state["columns"], list(arrays)) and all(
            torch.equal(own["arrays"][name], values.cpu()) for name, values in arrays.items()
        ):
            return
        if state["base"] != "normal" or self.model.base != "normal":
            raise ValueError(
                "a model from from_density is not loaded this way: use switchflow.load"
            )
        try:
            flow = ConditionalControl.from_arrays({name: array(v) for name, v in arrays.items()})
        except KeyError as error:
            raise ValueError(
                "the state_dict is of another release: there, use flow.to_sampler().save(path)"
            ) from error
        targets, givens = from_json(state["columns"])
        self._adopt(Sampler(flow, targets, givens, record=state["record"]))

    def _adopt(self, model: Sampler) -> None:
        shape = model.flow.pieces.dim, model.flow.context_dim
        spare = spare_pieces(*shape, seed=0) if model.base == "normal" else None
        self.model, self.weights = model, Weights(model.flow.reversed, spare)
        self._exported = model
        self._exported_changes = [change.detach().clone() for change in self.weights.parameters()]


class FlowDistribution(Distribution):
    """A `Flow` at a batch of contexts. Where no gradient is needed, the sampler's kernels run."""

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012
    has_rsample = True

    def __init__(self, flow: Flow, context: Tensor, dtype: torch.dtype) -> None:
        givens = flow.model.givens
        if context.shape[-1:] != (len(givens.names),):
            raise ValueError(
                f"context must have shape (..., {len(givens.names)}), not {tuple(context.shape)}"
            )
        batch = context.shape[:-1]
        super().__init__(batch, torch.Size([len(flow.model.target_names)]), validate_args=False)
        self.flow, self.context, self.dtype = flow, context, dtype
        self._rows = context.reshape(batch.numel(), len(givens.names))
        self._y = columns.read_contexts(givens, self._rows)
        flow.model.refuse_undefined(self._y)

    @constraints.dependent_property(is_discrete=False, event_dim=1)
    def support(self) -> Any:
        targets = self.flow.model.targets.columns
        sides = [_between(*Target.ends(column, np, {}, inferred=False)) for column in targets]
        if all(side is constraints.real for side in sides):
            return constraints.real_vector
        return constraints.independent(constraints.cat(sides, dim=-1), 1)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "FlowDistribution":
        context = self.context.expand(*batch_shape, self.context.shape[-1])
        return FlowDistribution(self.flow, context, self.dtype)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws of shape (*sample_shape, *batch, d), which `torch.manual_seed` fixes."""
        n, m, (dim,) = torch.Size(sample_shape).numel(), len(self._y), self.event_shape
        seed, model = int(torch.randint(2**62, ())), self.flow.model
        if n * m and self._tracked():
            z = torch.from_numpy(noise(model.distribution.base, seed, dim, 0, m * n))
            owners = torch.arange(m).repeat_interleave(n)
            u = self._mover(to_noise=False)(z, owners)[0]
            x = columns.decode_targets(model.targets, u, self._contexts_for_targets(owners))
        else:
            x = torch.from_numpy(
                self.flow.to_sampler().distribution.draw(self._y, n, seed, 0, 0, m * n)
            )
        x = x.reshape(m, n, dim).transpose(0, 1).reshape(*sample_shape, *self.batch_shape, dim)
        return x.to(self.context.device, self.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        """What `Sampler.log_prob` gives, for values (..., d) that broadcast against the batch."""
        if value.shape[-1:] != self.event_shape:
            raise ValueError(
                f"the value must have shape (..., {self.event_shape[0]}), not {tuple(value.shape)}"
            )
        shape = np.broadcast_shapes(value.shape[:-1], self.batch_shape)
        rows = value.expand(*shape, -1).reshape(-1, *self.event_shape)
        owners = torch.arange(len(self._y)).reshape(self.batch_shape).expand(shape).reshape(-1)
        x = self.flow.model.targets.snapped(array(rows))
        if self._tracked(value):
            scores = self._tracked_log_prob(rows, x, owners)
        else:
            scores = self._exact_log_prob(x, owners)
        if np.isnan(x).any():
            scores = scores.masked_fill(torch.from_numpy(np.isnan(x).any(axis=1)), np.nan)
        return scores.reshape(shape).to(value.device, float_type(value))

    def _exact_log_prob(self, x: np.ndarray, owners: Tensor) -> Tensor:
        y = self._y if len(self._y) in (1, len(x)) else self._y[owners.numpy()]
        return torch.from_numpy(self.flow.to_sampler().distribution.log_prob(x, y))

    def _tracked_log_prob(self, rows: Tensor, x: np.ndarray, owners: Tensor) -> Tensor:
        model = self.flow.model
        targets, contexts = model.targets, self._contexts_for_targets(owners)
        # A row with no density is left out, or its NaN would reach every parameter.
        with np.errstate(all="ignore"):
            support = targets.support(x, None if contexts is None else array(contexts))
        kept = np.isfinite(x).all(axis=1) & np.isfinite(support.log_factor)
        chosen = torch.from_numpy(np.flatnonzero(kept))
        # A value beyond an inferred limit is scored on it, and has no gradient of its own.
        inside = torch.where(
            torch.from_numpy(support.broken), torch.tensor(support.x), precise(rows)
        )
        u, log_jacobian = columns.encode_targets(
            targets, inside[chosen], support.x[kept], None if contexts is None else contexts[chosen]
        )
        scores = self._log_folded_density(u, owners[chosen]) + log_jacobian
        scores = scores + torch.from_numpy(support.log_factor[kept])
        if targets.bins:
            scores = columns.with_gradient(self._exact_log_prob(x, owners)[chosen], scores)
        return scores.new_full((len(x),), -np.inf).index_copy(0, chosen, scores)

    def _log_folded_density(self, u: Tensor, owners: Tensor) -> Tensor:
        """The flow's density, summed over the images that the sampler would count."""
        pull = partial(self._pull, self._mover(to_noise=True))
        z, own = pull(u, owners)
        if not ((folds := self.flow.model.targets.folds) and len(u)):
            return own

        def at(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return array(pull(torch.from_numpy(points), owners[rows])[1])

        with torch.no_grad():
            found = folds.images(array(u), folds.near(array(u), array(z)), array(own), at)
        sums, is_moved = found.log_sums(len(u)), found.sides.any(axis=1)
        stay, images = (found.only(np.flatnonzero(c)) for c in (~is_moved, is_moved))
        rows = torch.from_numpy(images.rows)
        points, terms = list(u[rows].unbind(1)), u.new_zeros(len(rows))
        for j, fold in folds.by_column.items():
            sides = torch.tensor(images.sides[:, j])
            moved, log_slope = fold.image(torch, points[j], sides)
            points[j] = torch.where(sides != 0, moved, points[j])
            terms = terms + log_slope * (sides != 0)
        terms = torch.cat([own[stay.rows], terms + pull(torch.stack(points, 1), owners[rows])[1]])
        # The gradient of a sum's logarithm is the mean of the terms' own, by their shares.
        every = np.r_[stay.rows, images.rows]
        shares = torch.from_numpy(np.exp(np.r_[stay.log_terms, images.log_terms] - sums[every]))
        mean = terms.new_zeros(len(u)).index_add(0, torch.from_numpy(every), shares * terms)
        return columns.with_gradient(torch.from_numpy(sums), mean)

    def _pull(self, move: Mover, u: Tensor, owners: Tensor) -> tuple[Tensor, Tensor]:
        """The noise behind encoded points, and the flow's log density at them."""
        model, (z, log_det) = self.flow.model, move(u, owners)
        scores = log_det + torch.from_numpy(model.distribution.base.log_density(array(z)))
        if model.base == "normal":
            scores = columns.with_gradient(scores, -0.5 * z.square().sum(dim=1))
        return z, scores

    def _contexts_for_targets(self, owners: Tensor) -> Tensor | None:
        """`Distribution.contexts` of each owner, if the targets' encodings read it."""
        targets, givens = self.flow.model.targets, self.flow.model.givens
        if not targets.reads_context:
            return None
        raw = precise(self._rows)[:, [givens.names.index(name) for name in targets.limiting]]
        return torch.cat([columns.encode_contexts(givens, self._rows, self._y), raw], 1)[owners]

    def _mover(self, to_noise: bool) -> Mover:
        contexts = columns.encode_contexts(self.flow.model.givens, self._rows, self._y)
        if self.flow.model.base == "uniform":
            # Round contexts are nodes of the grid, where both ReLUs have slope zero: step off them.
            contexts = contexts + 1e-13 * (1 / np.pi - contexts)
        smoothing = self.flow.smoothing if to_noise else 0.0
        return self.flow.weights(contexts, smoothing, to_noise)

    def _tracked(self, *inputs: Tensor) -> bool:
        changes = self.flow.weights.changes.values() if torch.is_grad_enabled() else ()
        return needs_gradient(self.context, *inputs, *changes)


def _between(low: float | None, high: float | None) -> Any:
    if low is None:
        return constraints.real if high is None else constraints.less_than(high)
    return constraints.greater_than_eq(low) if high is None else constraints.interval(low, high)


def _equal(first: Tensor, second: Tensor) -> bool:
    return first.dtype == second.dtype and np.array_equal(first.numpy(), second.numpy())
