"""A layer of the context's network, each of whose units is a few shears of one coordinate."""

from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats, Mask, finite


class Layer(NamedTuple):
    """Linear splines of z = features @ weight + bias, on the context and all earlier units.

    Unit j is the sum over m of `gains[m, j]` (z_j - `knots[m]`)_+, and each term is one piece.
    """

    weight: Floats
    bias: Floats
    knots: Floats
    gains: Floats

    @classmethod
    def relu(cls, weight: Floats, bias: Floats) -> "Layer":
        """The units (features @ weight + bias)_+."""
        return cls(weight, bias, np.zeros(1), np.ones((1, len(bias))))

    @classmethod
    def clamped(
        cls, weight: Floats, bias: Floats, low: Floats, high: Floats
    ) -> tuple["Layer", Floats]:
        """Units and constants that add up to clip(features @ weight, low, high) + bias."""
        # The units share their knots, so each is scaled to a window of the typical size.
        window = np.median(high - low)
        scale = window / (high - low)
        gains = np.outer([1, -1], 1 / scale)
        return cls(weight * scale, -low * scale, np.array([0, window]), gains), low + bias

    @classmethod
    def linear(cls, weight: Floats) -> "Layer":
        """features @ weight, for the kernels. No control has such a layer."""
        return cls(weight, np.zeros(weight.shape[1]), np.empty(0), np.empty((0, weight.shape[1])))

    @property
    def is_relu(self) -> bool:
        return self.knots.tolist() == [0] and bool((self.gains == 1).all())

    @property
    def at_zero(self) -> Floats:
        """Each unit's value where its z is zero."""
        return np.maximum(-self.knots, 0) @ self.gains

    def check(self, features: int) -> None:
        """Refuse arrays that do not make a layer on that many features."""
        shapes = [finite(array, name).shape for name, array in self._asdict().items()]
        units, knots = self.bias.size, self.knots.size
        if shapes != [(features, units), (units,), (knots,), (knots, units)] or not knots:
            raise ValueError(f"a layer on {features} features has arrays of shapes {shapes}")

    def only(self, units: Mask) -> "Layer":
        """The layer without its other units."""
        return Layer(self.weight[:, units], self.bias[units], self.knots, self.gains[:, units])
