"""Scores of validation rows, and early stopping by them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats
from switchflow.kernels.network import losses
from switchflow.train.tails import Tails

# A gain over the initialisation of this many nats per row is believed, however uncertain.
_CLEAR_GAIN, _CLEAR_LABEL_GAIN = 0.04, 0.004
_MOST_VALUES = 8_000


class Noise(NamedTuple):
    """What the network makes of n rows: (d, K, n) noise, (K, n) log dets and n weights."""

    z: Floats
    log_det: Floats
    weights: Floats

    @classmethod
    def pooled(cls, parts: Sequence["Noise"]) -> "Noise":
        """The rows of all the parts."""
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    @property
    def spread(self) -> float:
        """The median size of the noise, which outliers do not move."""
        return float(np.median(abs(self.z)))

    def mean(self, values: Floats) -> tuple[float, float]:
        """The weighted mean of a value for each row, and its standard error."""
        shares = self.weights / self.weights.sum()
        mean = float(shares @ values)
        return mean, float(np.linalg.norm(shares * (values - mean)))

    def nll(self, costs: Floats) -> Floats:
        """Each row's NLL, from the (K, n) negative log densities of its noise."""
        return np.log(len(costs)) - np.logaddexp.reduce(self.log_det - costs, axis=0)

    def losses(self) -> Floats:
        """Each row's training loss, or NaN where the network overflowed."""
        with np.errstate(invalid="ignore"):
            return self.nll(losses(self.z) if len(self.z) else 0 * self.log_det)

    def loss(self) -> tuple[float, float]:
        """Their mean and its standard error."""
        with np.errstate(invalid="ignore"):
            return self.mean(self.losses())

    def calibrated(self, rows: float) -> tuple[Tails, Floats]:
        """The tails that suit these validation rows, and each row's NLL under them."""
        if not len(self.z):
            return Tails(np.inf), -self.log_det[0]
        count = max(_MOST_VALUES // self.z[..., 0].size, 1)
        some = Noise(*(array[..., :: -(-len(self.weights) // count)] for array in self))
        weights = some.weights / some.weights.mean()
        tails = Tails.choose(lambda tails: float(some.nll(tails.nll(some.z)) @ weights), rows)
        return tails, self.nll(tails.nll(self.z))


@dataclass
class EarlyStopping:
    """The best validation NLL so far, that of the initialisation included.

    Attributes:
        trained: Whether training has beaten the initialisation by more than chance.
        gain: What this phase has taken off the `best` score.
        hurdle: The least that it must take off to count, until it has. It may be negative.
        last_gain: The step of this phase that has the phase's own best score.
        relapse: How much worse than that its latest score is.
        is_noisy: Whether the first phase overfitted almost at once.
    """

    best: float
    trained: bool = False
    gain: float = 0.0
    hurdle: float = 0.0
    last_gain: int = 0
    phase_best: float = np.inf
    relapse: float = 0.0
    is_noisy: bool = False

    def begin_phase(self, hurdle: float = 0.0) -> None:
        """Count steps from zero again. A new phase is worse than the last before it is better."""
        self.gain, self.hurdle, self.last_gain = 0.0, hurdle, 0
        self.phase_best = np.inf if self.trained else self.best

    def update(self, step: int, noise: Noise, nll: Floats, initial_nll: Floats) -> bool:
        """Whether this step, at which the rows score `nll`, is the best so far."""
        if (score := noise.mean(nll)[0]) < self.phase_best:
            self.last_gain, self.phase_best = step, score
        self.relapse = score - self.phase_best
        if not score < self.best - self.hurdle:
            return False
        # The best of many evaluations beats an exact initialisation a little by chance. On wide
        # bins the initialisation is never exact.
        gain, error = noise.mean(initial_nll - nll)
        clear = _CLEAR_GAIN if len(noise.z) else _CLEAR_LABEL_GAIN
        is_real = gain > min(1.7 * error, clear) or len(noise.log_det) > 1
        self.trained = self.trained or is_real
        self.best, self.gain, self.hurdle = score, self.gain + self.best - score, 0.0
        return True
