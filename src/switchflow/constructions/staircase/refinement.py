"""Refining steps and contexts until the measured error of every conditional meets a tolerance."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import qmc

from switchflow.arrays import Floats, Mask
from switchflow.constructions.staircase import slabs
from switchflow.constructions.staircase.chain import SHARPEST, Chain
from switchflow.constructions.staircase.gauge import Gauge
from switchflow.constructions.staircase.grid import MOST_NODES, Grid, round_numbers
from switchflow.constructions.staircase.table import (
    MOST_ENTRIES,
    Table,
    TooLarge,
    interpolate,
    tabulate,
)
from switchflow.flow.conditional import ConditionalControl
from switchflow.maps.domain import show
from switchflow.maps.quadrature import tensor_grid

# Shares of `tol`. The checks leave room for the contexts between them and for their own sampling
# error, and the nodes leave room for the checks.
_AT_NODES, _AT_CHECKS, _AT_PROBES = 0.68, 0.82, 0.9
# Cells that still miss when the grid cannot be refined are refused, up to this share of the mass.
_MOST_REFUSED = 0.05
# By context axes and targets: the share of an axis below which an interval is not halved.
_NARROWEST = {(1, 1): 1e-6, (1, 2): 1e-3, (1, 3): 2e-2, (2, 1): 2e-3, (2, 2): 2e-2, (3, 1): 2e-2}


class Result(NamedTuple):
    """A flow on the unit cube, the cells where it is not to be used, and its errors elsewhere.

    `lost` marks those of the refused cells that have contexts of positive density.
    """

    flow: ConditionalControl
    grid: Grid
    refused: Mask
    lost: Mask
    errors: Floats


class Refinement:
    """The search for a table that meets `tol`. `error` is what each source of error may cost."""

    def __init__(self, chain: Chain, tol: float, advance: Callable[[], None]) -> None:
        self.chain, self.tol, self.advance = chain, tol, advance
        self.box = chain.density.domain.boxes[0, : chain.given]
        self.grid, self.gauge = Grid.starting(self.box), Gauge(chain, tol)
        self.at_nodes = tol * (_AT_NODES if chain.given else _AT_CHECKS)
        self.error = 0.9 * self.at_nodes / (1, 1.7, 2.2)[chain.targets - 1]
        self.least_error, self.pieces = self.error / 3, 1

    def run(self) -> Result:
        self._find_mass()
        while True:
            live = self.chain.mass(self.grid.checks) > 0
            table = self._table(self.grid.at_nodes(live))
            errors, self.pieces = self._check(table, live), len(table.pieces)
            self.advance()
            if self._finer_steps(self.grid.at_nodes(errors)):
                continue
            urgency = errors * (errors > _AT_CHECKS * self.tol)
            if self._finer_grid(urgency + self.tol * self.grid.centres(self._mixed(live))):
                continue
            flow = interpolate(table, self.grid.unit_axes)
            probed = self._probe(flow)
            unmet = self.grid.cells_with(~live | (errors > _AT_PROBES * self.tol))
            surprises = np.zeros(len(errors))
            surprises[self.grid.centre_of(self._probes[probed > _AT_PROBES * self.tol])] = 1
            if not self._finer_grid(surprises * self.grid.centres(~unmet) + self._islands(live)):
                refused = unmet | self.grid.cells_with(surprises > 0)
                return self._result(flow, live, refused, errors, probed)

    def _mixed(self, live: Mask) -> Mask:
        """The cells that hold contexts both with and without a conditional."""
        return self.grid.cells_with(live) & self.grid.cells_with(~live)

    def _islands(self, live: Mask) -> Mask:
        """Marks the centres of cells where only a probe found a conditional."""
        found = np.zeros(len(live), dtype=bool)
        found[self.grid.centre_of(self._probes[self.chain.mass(self._probes) > 0])] = True
        return found & self.grid.centres(~self.grid.cells_with(live))

    def _find_mass(self) -> None:
        while not self.chain.mass(tensor_grid(self.grid.axes)).any():
            if len(self.grid.checks) > 1000 or not self._finer_grid(np.ones(len(self.grid.checks))):
                centre = self.chain.density.domain.boxes[0].mean(axis=1)
                raise ValueError(
                    f"target is zero at all points tried, such as x = {show(centre)}, or else has "
                    f"its mass within 1/{SHARPEST:,.0f} of the box: choose a domain that fits it"
                )

    def _table(self, live: Mask) -> Table:
        """The table on the grid. A node with no conditional borrows that of the nearest one."""
        nodes = tensor_grid(self.grid.axes)
        if not live.all():
            places = self.grid.places.reshape(len(nodes), -1)
            nodes = nodes[live][KDTree(places[live]).query(places)[1]]
        edges = [[slabs.slab_edges(c, self.error) for c in target] for target in self._variations]
        try:
            return tabulate(self.chain, nodes, self.grid.places, edges, self.error)
        except TooLarge as error:
            raise ValueError(f"tol={self.tol:g} is out of reach: {error}. Raise tol") from None

    @cached_property
    def _variations(self) -> list[list[Floats]]:
        live = self.grid.checks[self.chain.mass(self.grid.checks) > 0]
        count = 17 if self.chain.targets < 3 else 5
        pilots = live[np.unique(np.linspace(0, len(live) - 1, count).astype(int))]
        return [
            [slabs.variation(self.chain, pilots, target, axis) for axis in range(target)]
            for target in range(self.chain.targets)
        ]

    def _finer_steps(self, errors: Floats) -> bool:
        # A node far worse than the rest has a conditional too sharp for finer steps to help.
        worst = errors[errors <= max(4 * np.median(errors), 3 * self.tol)].max()
        if (
            worst <= min(1.1 * self.at_nodes, _AT_CHECKS * self.tol)
            or self.error <= self.least_error
        ):
            return False
        self.error *= max(0.95 * self.at_nodes / worst, 0.6)
        return True

    def _finer_grid(self, urgency: Floats) -> bool:
        if not (urgency.any() and self.chain.given):
            return False
        most_nodes = min(MOST_NODES, MOST_ENTRIES // 2 // self.pieces)
        finer = self.grid.refined(
            urgency, most_nodes, _NARROWEST[self.chain.given, self.chain.targets]
        )
        self.grid = finer or self.grid
        return finer is not None

    def _check(self, table: Table, live: Mask) -> Floats:
        """The error at each live check, where the biases are the mean of two nodes' biases."""
        index = np.indices(self.grid.check_shape).reshape(self.chain.given, len(live)).T[live]

        def biases(i: int) -> Floats:
            return (table.biases[*index[i] // 2] + table.biases[*(index[i] + 1) // 2]) / 2

        errors = np.zeros(len(live))
        errors[live] = self.gauge.errors(table.pieces, self.grid.checks[live], biases)
        return errors

    def _probe(self, flow: ConditionalControl) -> Floats:
        """The finished flow's error at each probe; 2 where there is no conditional."""
        live = self.chain.mass(self._probes) > 0
        features = flow.features((self._probes[live] - self.box[:, 0]) / np.ptp(self.box, axis=1))
        biases = flow.pieces.b + features @ flow.coupling
        errors = np.full(len(live), 2.0)
        errors[live] = self.gauge.errors(flow.pieces, self._probes[live], lambda i: biases[i])
        return errors

    def _result(
        self, flow: ConditionalControl, live: Mask, refused: Mask, errors: Floats, probed: Floats
    ) -> Result:
        grid = self.grid
        missed = refused & ~grid.cells_with(~live)
        mass = self.chain.mass(grid.checks)[grid.centres(np.ones_like(missed))]
        if refused.all() or grid.share(missed.ravel() * mass) > _MOST_REFUSED * grid.share(mass):
            where = f" at the context {show(grid.checks[errors.argmax()])}" if grid.axes else ""
            raise ValueError(
                f"tol={self.tol:g} was not reached with {len(flow.pieces):,} pieces and a grid of "
                f"shape {grid.shape}: the TV error is {errors.max():.3g}{where}. Raise tol"
            )
        served = grid.checks_in(~refused)
        measured = np.concatenate([errors[served], probed[served[grid.centre_of(self._probes)]]])
        return Result(flow, grid, refused, refused & grid.cells_with(live), measured)

    @cached_property
    def _probes(self) -> Floats:
        """Round numbers, finer than the grid's first, and quasi-random contexts."""
        given = self.chain.given
        if given == 0:
            return np.empty((1, 0))
        rounded = tensor_grid([round_numbers(side, (50, 10, 5)[given - 1]) for side in self.box])
        scattered = qmc.Sobol(given, rng=0).random(128 if self.chain.targets > 1 else 1024)
        return np.vstack([rounded, qmc.scale(scattered, *self.box.T)])
