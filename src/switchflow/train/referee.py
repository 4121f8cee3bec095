"""Judging a run on rows that it did not train on."""

from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats
from switchflow.train.tails import Tails

# A gain over the start of this many nats per row is believed, however uncertain.
_CLEAR_GAIN = 0.04
# The share of the steps without a better score after which training stops.
_PATIENCE = 0.5
_MOST_VALUES = 8_000


class Noise(NamedTuple):
    """What the network makes of n rows: (d, K, n) noise, (K, n) log dets and n weights."""

    z: Floats
    log_det: Floats
    weights: Floats

    def mean(self, values: Floats) -> tuple[float, float]:
        """The weighted mean of a value for each row, and its standard error."""
        shares = self.weights / self.weights.sum()
        mean = float(shares @ values)
        return mean, float(np.linalg.norm(shares * (values - mean)))

    def nll(self, costs: Floats) -> Floats:
        """Each row's NLL, from the (K, n) negative log densities of its noise."""
        return np.log(len(costs)) - np.logaddexp.reduce(self.log_det - costs, axis=0)

    def calibrated(self, rows: float) -> tuple[Tails, Floats]:
        """The tails that suit these held-out rows, and each row's NLL under them."""
        count = max(_MOST_VALUES // self.z[..., 0].size, 1)
        some = Noise(*(array[..., :count] for array in self))
        weights = some.weights / some.weights.mean()
        tails = Tails.choose(lambda tails: float(some.nll(tails.nll(some.z)) @ weights), rows)
        return tails, self.nll(tails.nll(self.z))


class Referee:
    """Keeps the best held-out NLL, that of the untrained `start` included.

    Attributes:
        step: The step of this round that has the best `score` of all rounds, or 0.
    """

    def __init__(self, start: Noise, rows: float) -> None:
        self.rows, self._start_nll = rows, start.calibrated(rows)[1]
        self.step, self.score, self.beats_start = 0, start.mean(self._start_nll)[0], False
        self.begin_round()

    def begin_round(self) -> None:
        """Count steps from zero again. A new round is worse than the last before it is better."""
        self.step = self._last_gain = 0
        self._round_score = np.inf if self.beats_start else self.score

    @property
    def state(self) -> list[float]:
        """All that reviews change."""
        return [self.step, self.score, self.beats_start, self._last_gain, self._round_score]

    @state.setter
    def state(self, values: list[float]) -> None:
        step, self.score, beats_start, last_gain, self._round_score = values
        self.step, self.beats_start, self._last_gain = int(step), bool(beats_start), int(last_gain)

    def review(self, step: int, noise: Noise) -> bool:
        """Whether this step is the best so far."""
        if not np.isfinite(noise.z.sum() + noise.log_det.sum()):
            return False
        nll = noise.calibrated(self.rows)[1]
        if (score := noise.mean(nll)[0]) < self._round_score:
            self._last_gain, self._round_score = step, score
        if score >= self.score:
            return False
        # The best of many reviews beats an exact start a little by chance. On wide cells the start
        # is never exact.
        gain, error = noise.mean(self._start_nll - nll)
        self.beats_start |= gain > min(1.7 * error, _CLEAR_GAIN) or len(noise.log_det) > 1
        self.step, self.score = step, score
        return True

    def has_stalled(self, step: int, steps: int) -> bool:
        """Whether a round of that many steps has gone too long without a better score."""
        return step - self._last_gain > _PATIENCE * steps + 20
