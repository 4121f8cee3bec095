"""A sampler on a box, which answers only at the contexts where its error was measured."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.gridded import GriddedControl
from switchflow.sampler.encodings.columns import Given, Target
from switchflow.sampler.encodings.sides import ContextColumns
from switchflow.sampler.sampler import Sampler


class BoxSampler(Sampler):
    """What `from_density` returns.

    `record["nodes"]` cuts each context axis into intervals, and `record["refused"]` lists the flat
    indices of the cells of that grid whose inside is an error to ask for.
    """

    kind = "box_sampler"

    def __init__(
        self,
        flow: ConditionalControl,
        targets: Sequence[Target],
        givens: Sequence[Given],
        base: str,
        record: Mapping[str, Any],
    ) -> None:
        nodes = [np.array(axis, dtype=np.float64) for axis in record["nodes"]]
        axes = tuple((axis - axis[0]) / (axis[-1] - axis[0]) for axis in nodes)
        if axes or flow.context_dim:
            flow = GriddedControl(flow.pieces, flow.coupling, flow.layers, axes)
        super().__init__(flow, targets, givens, base, record)
        if record["refused"]:
            self.givens = PartialGivens(givens, nodes, record["refused"])
        self.distribution = replace(self.distribution, givens=self.givens)


class PartialGivens(ContextColumns):
    """Columns on a grid with those `inner` nodes, only some of whose cells are `served`."""

    def __init__(self, columns: Sequence[Given], nodes: list[Floats], refused: list[int]) -> None:
        super().__init__(columns)
        self.inner = [axis[1:-1] for axis in nodes]
        self.served = np.ones([len(axis) - 1 for axis in nodes], dtype=bool)
        if not 0 <= min(refused) <= max(refused) < self.served.size:
            raise ValueError("the refused cells do not match the context columns")
        self.served.flat[refused] = False

    def outside(self, y: Floats) -> Mask:
        # A context on a face between cells belongs to both.
        cells = [
            (np.searchsorted(inner, values, "left"), np.searchsorted(inner, values, "right"))
            for inner, values in zip(self.inner, y.T, strict=True)
        ]
        served = np.any([self.served[cell] for cell in product(*cells)], axis=0)
        return super().outside(y) | (~served & np.isfinite(y).all(axis=1))[:, None]
