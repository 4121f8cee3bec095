"""Wider draws at a label that has few rows.

A model has fitted those very rows, so it takes their small residuals for the spread. A mean of n
rows leaves a new row the variance 1 + 1/n. Here that is 1 + c/(n + 1), and held-out rows choose c.
"""

from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow.conditional import ConditionalControl
from switchflow.sampler.encodings.incomplete import HIDDEN
from switchflow.train.dataset import Dataset
from switchflow.train.switches import switched_scales
from switchflow.train.validation import Noise

# Labels with at least one of these counts, and less than the next, share a factor.
_COUNTS = np.array([1, 2, 4, 8, 16])
_LOG_C = np.log(2) * np.arange(-2, 4.1, 0.5)


class RareLabels:
    """The rare labels of some training rows, in the columns that expect new ones.

    Attributes:
        indicators: (inputs, k). The flow's inputs times this tell the classes of a row's labels.
    """

    def __init__(self, rows: Dataset) -> None:
        givens, blocks = rows.givens, [np.empty((rows.givens.width, 0))]
        self._counts = {}
        for j, column in givens.incomplete.items():
            if column.takes_new_labels:
                codes = rows.y[rows.y[:, j] >= 0, j].astype(np.int64)
                counts = self._counts[j] = np.bincount(codes, minlength=len(column.labels))
                blocks.append(np.zeros((givens.width, len(_COUNTS) - 1)))
                classes = _COUNTS.searchsorted(counts.clip(1), side="right")[:, None]
                blocks[-1][givens.inputs_of(j)[: len(counts)]] = classes == range(1, len(_COUNTS))
        self.indicators = np.hstack(blocks)

    def as_new(self, rows: Dataset) -> Dataset:
        """Other rows, in which a label that training lacks is unknown."""
        for j, counts in self._counts.items():
            rows = replace(rows, y=rows.y.copy())
            rows.y[np.isin(rows.y[:, j], np.flatnonzero(counts == 0)), j] = HIDDEN
        return rows

    def control(self, log_c: float, dim: int) -> ConditionalControl:
        """The pieces that divide the network's noise by the factors."""
        terms = _log_factors(log_c, self.indicators.shape[1]) * self.indicators.any(axis=0)
        return switched_scales(self.indicators, -np.tile(terms[:, None], dim))


def widened(noise: Noise, classes: Floats) -> tuple[Noise, float]:
    """The noise of validation rows under the likeliest c, and its logarithm.

    `classes` are the rows' inputs times `RareLabels.indicators`.
    """

    def under(log_c: float) -> Noise:
        terms = classes @ _log_factors(log_c, classes.shape[1])
        return noise._replace(
            z=noise.z * np.exp(-terms), log_det=noise.log_det - len(noise.z) * terms
        )

    # A log-normal prior about the middle c decides where few validation rows have a rare label.
    costs = len(classes) * np.array([under(log_c).loss()[0] for log_c in _LOG_C])
    best = _LOG_C[np.argmin(costs + (_LOG_C - _LOG_C.mean()) ** 2 / 2)]
    return under(best), float(best)


def _log_factors(log_c: float, classes: int) -> Floats:
    typical = np.sqrt(_COUNTS[:-1] * (_COUNTS[1:] - 1))
    return np.resize(np.log1p(np.exp(log_c) / (typical + 1)) / 2, classes)
