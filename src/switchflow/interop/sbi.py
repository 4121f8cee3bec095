"""switchflow as the density estimator of sbi's NPE, and a sampler as an sbi posterior."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from switchflow.extras import extra
from switchflow.fitting.fit import fit
from switchflow.sampler.sampler import Sampler

with extra("sbi", "sbi"):
    import torch
    from sbi.inference.posteriors import DirectPosterior
    from sbi.neural_nets.estimators import ConditionalDensityEstimator
    from sbi.utils.sbiutils import standardizing_net
    from torch import Tensor, nn
    from torch.distributions import Distribution

    from switchflow.interop.torch import Flow, fit_embedding
    from switchflow.interop.torch.moving import array

_Z_SCORES = ("independent", "structured", "none")


class Estimator(ConditionalDensityEstimator):
    """A sampler in sbi's terms, where the input is theta and the condition is x.

    Args:
        model: A sampler of theta given the flattened x, or given `embedding(x)`.
        embedding: The network that `fit_embedding` returned with the model, if any.
        x_shape: The shape of one x. By default it is the model's context.
    """

    def __init__(
        self, model: Sampler, embedding: nn.Module | None = None, x_shape: Any = None
    ) -> None:
        flow = Flow(model)
        if embedding is not None and x_shape is None:
            raise ValueError("with an embedding, x_shape must give the shape of one x")
        shape = (len(model.given_names),) if x_shape is None else x_shape
        super().__init__(flow, torch.Size([len(model.target_names)]), torch.Size(shape))
        self.embedding = embedding
        self._fitted, self._is_new = np.empty(0, dtype=np.uint64), True

    @property
    def embedding_net(self) -> nn.Module | None:
        return self.embedding

    def to_sampler(self) -> Sampler:
        """The estimator as it is now, without sbi. Its context is `embedding_net(x)`, if any."""
        return self.net.to_sampler()

    def log_prob(self, input: Tensor, condition: Tensor, **kwargs: Any) -> Tensor:
        """The (S, B) log densities of inputs (S, B, d) at conditions (B, ...)."""
        self._check_input_shape(input)
        return self._at(condition).log_prob(
            input if input.ndim > 2 else input.reshape(1, -1, input.shape[-1])
        )

    def sample(self, sample_shape: Any, condition: Tensor, **kwargs: Any) -> Tensor:
        """Draws of shape (*sample_shape, B, d) at conditions (B, ...)."""
        return self._at(condition).sample(sample_shape)

    def loss(self, input: Tensor, condition: Tensor, **kwargs: Any) -> Tensor:
        """The (B,) negative log densities. A batch that the builder has fitted gives no gradient.

        sbi trains on after the builder, and never goes back to the weights that it started from.
        On the same rows, Adam could only add noise and undo the fit's regularisation.
        """
        if self._is_new and self._has_fitted(condition, input) > self._has_fitted(input, condition):
            raise ValueError(
                "builder() makes an estimator of the posterior, for NPE, but is being trained as "
                "one of the likelihood: fit that with switchflow.fit(x, given=theta)"
            )
        self._is_new = False
        if not (self.training and self._has_fitted(input, condition)):
            return -self.log_prob(input[None], condition)[0]
        with torch.no_grad():
            losses = self.eval().loss(input, condition)
        self.train()
        return losses.requires_grad_()

    def _mark_fitted(self, theta: Tensor, x: Tensor) -> None:
        self._fitted = np.sort(_keys(theta, x))

    def _has_fitted(self, theta: Tensor, x: Tensor) -> bool:
        if not len(self._fitted):
            return False
        keys = _keys(theta, x)
        return bool((self._fitted.take(self._fitted.searchsorted(keys), mode="clip") == keys).all())

    def _at(self, condition: Tensor) -> Distribution:
        self._check_condition_shape(condition)
        batch = condition.shape[: condition.ndim - len(self.condition_shape)]
        rows = condition.reshape(batch.numel(), *self.condition_shape)
        features = rows if self.embedding is None else self.embedding(rows)
        return self.net(features.reshape(*batch, len(self.net.model.given_names)))


@dataclass(frozen=True)
class _Builder:
    """What sbi calls once, with the training rows of the first round."""

    embedding_net: nn.Module | None
    z_score_x: str
    seed: int | None
    options: dict[str, Any]

    def __call__(self, theta: Tensor, x: Tensor) -> Estimator:
        seed = int(torch.randint(2**31, ())) if self.seed is None else self.seed
        if self.embedding_net is None:
            model = fit(array(theta), array(x).reshape(len(x), -1), seed=seed, **self.options)
            embedding = None
        else:
            embedding = deepcopy(self.embedding_net)
            if self.z_score_x != "none":
                standardize = standardizing_net(x, structured_dims=self.z_score_x == "structured")
                embedding = nn.Sequential(standardize, embedding)
            model = fit_embedding(array(theta), x, embedding, seed=seed, **self.options)[1]
        estimator = Estimator(model, embedding, x.shape[1:])
        estimator._mark_fitted(theta, x)
        return estimator


def builder(
    bounds: Any = None,
    *,
    embedding_net: nn.Module | None = None,
    z_score_x: str = "independent",
    effort: float = 1.0,
    seed: int | None = None,
) -> _Builder:
    """What to pass as `NPE(prior, density_estimator=builder())`.

    The builder fits the first round's simulations, with `switchflow.fit`. sbi's own training takes
    over where new simulations arrive, as in a second round.

    Args:
        bounds: A (low, high) for each parameter, usually the prior's box. No draw then leaks.
        embedding_net: A network of x. A copy is trained with the flow, by `fit_embedding`.
        z_score_x: How x is standardised for that network, in sbi's words: "independent",
            "structured" or "none".
        effort: Scales the time of the fit.
        seed: Fixes the fit. By default `torch.manual_seed` does.
    """
    if z_score_x not in _Z_SCORES:
        raise ValueError(f"z_score_x must be one of {_Z_SCORES}, not {z_score_x!r}")
    return _Builder(embedding_net, z_score_x, seed, {"bounds": bounds, "effort": effort})


def posterior(
    model: Sampler, prior: Distribution, embedding: nn.Module | None = None, x_shape: Any = None
) -> DirectPosterior:
    """A sampler of theta given x as sbi's `DirectPosterior`, for sbi's diagnostics and plots.

    `prior` is the one that the rows were simulated from. The rest is as for `Estimator`.
    """
    estimator = Estimator(model, embedding, x_shape).eval()
    if (shape := tuple(prior.sample().shape)) != tuple(estimator.input_shape):
        raise ValueError(
            f"the prior's draws have shape {shape}, not {tuple(estimator.input_shape)}"
        )
    return DirectPosterior(estimator, prior)


def _keys(theta: Tensor, x: Tensor) -> np.ndarray:
    """A hash of each simulation: its bits times odd numbers, added modulo 2^64."""
    rows = torch.cat([theta.flatten(1), x.reshape(len(x), -1)], dim=1).detach().cpu().float()
    bits = rows.numpy().view(np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=bits.shape[1], dtype=np.uint64) | 1
    return np.einsum("ij,j->i", bits, factors)
