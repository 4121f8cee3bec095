"""A network that also multiplies: its scales and correlations follow the context smoothly.

That is no control, whose context moves only biases. But it learns changing noise from far fewer
rows, and a surrogate is dropped before the fit ends.
"""

from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats
from switchflow.kernels.whitening import MOST_LOG_SCALE
from switchflow.train.hyperparameters import Hyperparameters
from switchflow.train.network import Network
from switchflow.train.optimizer import Group
from switchflow.train.run import Run
from switchflow.train.tails import Tails


class WhiteningNetwork(Network):
    """The shift, then `kernels.whitening`, then the pieces. A row has one residual."""

    def _pieces(self, count: int, rng: np.random.Generator) -> dict[str, Group]:
        groups, dim = super()._pieces(count, rng), self.dim
        shift = groups["shift"]
        shears = np.zeros((dim * (dim - 1) // 2, shift.initial.shape[1]))
        # Shears are many, and most of them are zero.
        return groups | {
            "scales": shift,
            "shears": replace(shift, initial=shears, rate=shift.rate / 2, shrink=5.0),
        }

    def residuals(self, noise: Floats, contexts: Floats) -> Floats:
        """The inverse of the network, for (m, k, d) noise at m contexts."""
        pieces, (slopes, intercepts) = self._pieces_and("shift", "scales", "shears")
        terms = pieces.features(contexts, slopes) + intercepts
        shift, log_scales, shears = np.split(terms, [self.dim, 2 * self.dim], axis=1)
        edges = np.arange(len(contexts) + 1) * noise.shape[1]
        z = pieces.reversed.move(noise.reshape(-1, self.dim), contexts, edges)[0]
        z, lower = z.reshape(noise.shape), np.zeros((len(contexts), self.dim, self.dim))
        lower[:, *np.tril_indices(self.dim, -1)] = shears
        scales = np.exp(-log_scales.clip(-MOST_LOG_SCALE, MOST_LOG_SCALE))
        return (z - z @ lower.mT) * scales[:, None] - shift[:, None]


class WhiteningRun(Run):
    """A run of that network, on targets without bins. It gives draws, and no control."""

    network: WhiteningNetwork
    # The shears learn correlations, but would be slow to reach a nearly exact relation.
    parent_price = 2.0

    def _network(self, sizes: Hyperparameters, rng: np.random.Generator) -> Network:
        return WhiteningNetwork(self.training.x.shape[1], self.training.givens.width, sizes, rng)

    def draws(self, noise: Floats, contexts: Floats, tails: Tails) -> Floats:
        """From (m, k, d) normal noise to the targets at m contexts, as (m k, d)."""
        (count, each, dim), self.parameters.values[:] = noise.shape, self.best
        z = tails.control(dim).reversed(noise.reshape(-1, dim)).reshape(noise.shape)
        residuals = self.network.residuals(z, contexts).reshape(-1, dim)
        return self.start.control.reversed.move(residuals, contexts, np.arange(count + 1) * each)[0]
