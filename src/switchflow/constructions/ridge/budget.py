"""Spending a budget of pieces: how deep each stage goes, and how many knots each layer gets.

More layers fit better, but each must be cut. At a given price per piece every stage has a depth
that costs least; the price is then set so that all stages together spend the budget.
"""

from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats
from switchflow.constructions.ridge.cutting import Ridge, ridges
from switchflow.constructions.ridge.layers import grow
from switchflow.constructions.stages import Folding, Stage
from switchflow.flow.control import Control, concatenate

_LOG_PRICES = np.linspace(-60, 12, 37)
# A stage stops growing after this many rounds in a row that each gained less than `_GAIN`.
_PATIENCE, _GAIN = 3, 0.03
# A fit errs most at the domain's faces, where that throws mass out and counts for more in TV.
_LOSS_WEIGHT = 2.0


class Fit(NamedTuple):
    """A stack's layers and loss; and at each of `_LOG_PRICES`, its pieces and their added loss."""

    layers: list[Ridge]
    loss: float
    log_pieces: Floats
    log_error: Floats

    def pieces(self, log_price: float) -> float:
        return float(np.exp(np.interp(log_price, _LOG_PRICES, self.log_pieces)))

    def cost(self, log_price: float) -> float:
        error = np.exp(np.interp(log_price, _LOG_PRICES, self.log_error))
        return float(self.loss + error + np.exp(log_price) * self.pieces(log_price))


class Ladder:
    """The fits of one stage, by depth. They are made only as a budget calls for them."""

    def __init__(self, stage: Stage, rng: np.random.Generator) -> None:
        self.stage, self.fits, self.exhausted = stage, list[Fit](), False
        self._stacks = grow(stage, rng)
        self.climb()

    def climb(self) -> None:
        if (found := next(self._stacks, None)) is None:
            self.exhausted = True
            return
        layers = ridges(self.stage, found[0])
        pieces, error = np.full((2, len(_LOG_PRICES)), 1e-300)
        for layer in layers:
            wanted, left = layer.demand(np.exp(_LOG_PRICES))
            pieces, error = pieces + wanted.sum(axis=1), error + left
        self.fits.append(Fit(layers, _LOSS_WEIGHT * found[1], np.log(pieces), np.log(error)))

    def best(self, log_price: float) -> Fit:
        return min(self.fits, key=lambda fit: fit.cost(log_price))

    def promising(self, log_price: float) -> bool:
        """Whether a deeper fit might cost less."""
        costs = [fit.cost(log_price) for fit in self.fits]
        gaining = min(costs[-_PATIENCE:]) < (1 - _GAIN) * min(costs[:-_PATIENCE], default=np.inf)
        return not self.exhausted and gaining and self.best(log_price).loss > _GAIN * min(costs)


def spend(ladders: list[Ladder], knots: int) -> Control:
    """The control with at most this many knots that is expected to have the least error."""
    log_price = _price(ladders, knots)
    while climbing := [ladder for ladder in ladders if ladder.promising(log_price)]:
        for ladder in climbing:
            ladder.climb()
        log_price = _price(ladders, knots)
    layers = [layer for ladder in ladders for layer in ladder.best(log_price).layers]
    wanted = [layer.demand(np.exp([log_price]))[0][0] for layer in layers]
    shares = np.cumsum([0.0] + [steps.sum() for steps in wanted])
    counts = np.diff(np.round(shares / (shares[-1] or 1) * knots)).astype(int)
    foldings = {ladder.stage: Folding(ladder.stage) for ladder in ladders}
    for layer, steps, count in zip(layers, wanted, counts, strict=True):
        layer.cut(steps, count, foldings[layer.stage])
    return concatenate(folding.finish() for folding in foldings.values())


def _price(ladders: list[Ladder], knots: int) -> float:
    """The lowest log price at which the stages together want no more than `knots`."""
    low, high = _LOG_PRICES[[0, -1]]
    for _ in range(12):
        middle = (low + high) / 2
        over = sum(ladder.best(middle).pieces(middle) for ladder in ladders) > knots
        low, high = (middle, high) if over else (low, middle)
    return float(high)
