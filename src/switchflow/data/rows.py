"""Rows of named columns: what every kind of input becomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.tables.table import Table, joined


@dataclass(frozen=True)
class Rows:
    """`places` number the rows in their table's order, alike for every worker."""

    columns: Table
    weights: Floats
    places: Integers

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Any) -> "Rows":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Rows(columns, self.weights[rows], self.places[rows])

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        """The parts, one below the other."""
        columns = {name: joined([p.columns[name] for p in parts]) for name in parts[0].columns}
        weights = np.concatenate([part.weights for part in parts])
        return Rows(columns, weights, np.concatenate([part.places for part in parts]))
