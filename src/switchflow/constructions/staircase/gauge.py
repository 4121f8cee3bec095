"""The TV error of a flow's conditionals against the density's own, context by context."""

from collections.abc import Callable

import numpy as np
from scipy.stats import qmc

from switchflow.arrays import Floats
from switchflow.constructions.staircase.chain import Chain
from switchflow.flow.control import Control
from switchflow.kernels.pieces import flow_rows
from switchflow.kernels.threads import for_each_chunk
from switchflow.maps.quadrature import chunks


class Gauge:
    """Measures TV = 2 E (1 - p / q)_+ over quasi-random draws from the flow's own density q."""

    def __init__(self, chain: Chain, tol: float) -> None:
        # A grid of several axes has so many contexts that each gets fewer draws.
        draws = max(20 / tol, 1024) * (1 if chain.targets == 1 and chain.given > 1 else 4)
        self.chain = chain
        self.noise = qmc.Sobol(chain.targets, rng=0).random_base2(int(np.ceil(np.log2(draws))))

    def errors(self, pieces: Control, contexts: Floats, biases: Callable[[int], Floats]) -> Floats:
        """The error at each context, where the pieces have `biases(i)` at `contexts[i]`."""
        errors, masses = np.empty(len(contexts)), self.chain.mass(contexts)
        for rows in chunks(len(contexts), 2**16 // len(self.noise)):
            x, log_det = self._draw(pieces, [biases(i) for i in range(len(contexts))[rows]])
            ratio = self.chain.joint(contexts[rows], x) / masses[rows, None] * np.exp(log_det)
            errors[rows] = 2 * np.maximum(1 - ratio, 0).mean(axis=1)
        return errors

    def _draw(self, pieces: Control, biases: list[Floats]) -> tuple[Floats, Floats]:
        x, program = np.empty((len(biases), *self.noise.shape)), pieces.program
        log_det = np.empty(x.shape[:2])

        def work(start: int, stop: int) -> None:
            for i in range(start, stop):
                flow_rows(program, biases[i], self.noise, x[i], log_det[i])

        for_each_chunk(work, len(biases), 1 + 10_000 // len(pieces))
        return x, log_det
