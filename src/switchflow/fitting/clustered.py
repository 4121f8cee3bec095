"""Whether a fit starts by merging clusters. Held-out rows decide: new units may bring new ones."""

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.kernels.network import TAIL_ONSET
from switchflow.train.clusters import moving_clusters
from switchflow.train.dataset import Dataset
from switchflow.train.initialisation import Initialisation
from switchflow.train.tails import Tails

# Nats per row that merging must gain over the plain initialisation. The network finds looser
# clusters by itself.
_TIGHT = 1.0
_MOST_ROWS = 10_000
_MOST_CELLS = 2**21


def drift_of_clusters(rows: Dataset, held: Mask) -> Floats | None:
    """The slopes at which the targets' clusters move with the context; None without clusters."""
    rng, width = np.random.default_rng(0), rows.givens.width
    most = min(_MOST_ROWS, max(_MOST_CELLS // (width + 1), 1_000))
    training, validation = (rows[rng.permutation(np.flatnonzero(m))[:most]] for m in (~held, held))
    u, contexts, weights = training.encoded(rng)[0], training.contexts, training.weights
    drifts = [found.drift for found in moving_clusters(u, contexts, weights)]
    if not drifts:
        return None
    new = validation.encoded(rng)[0], validation.contexts

    def nll(drift: Floats | None) -> float:
        z, log_det = Initialisation.fit(u, contexts, weights, drift).residuals(*new)
        return float(np.average(Tails(TAIL_ONSET).nll(z.T) - log_det, weights=validation.weights))

    scores = [nll(None) - _TIGHT, *map(nll, drifts)]
    return [None, *drifts][int(np.argmin(scores))]
