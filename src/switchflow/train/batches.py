"""Training rows as the network takes them: split, encoded, shuffled and batched."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from switchflow.arrays import Floats, Integers, Mask
from switchflow.sampler.encodings.cells import Levels
from switchflow.sampler.encodings.columns import Number
from switchflow.sampler.encodings.sides import Givens, Targets
from switchflow.sampler.encodings.warps import warp_forward
from switchflow.sampler.inputs import table_matrix
from switchflow.train.hashing import Hashes, hash_rows
from switchflow.train.rows import Rows
from switchflow.train.start import Start
from switchflow.train.trainer import SEEN_ROWS, Batch

_ENCODED_CELLS = 2**21
_START_ROWS = 30_000
_TRIES = 4
# A cell is wide from this share of the residuals' spread on.
_WIDE_CELL = 0.1


def held_out_share(rows: int) -> float:
    """A tenth of a small table. A large one needs no more than some thousand rows to judge by."""
    return min(0.1, max(600 / rows, 0.025), 10_000 / rows)


@dataclass(frozen=True)
class Matrices:
    """Raw targets, encoded contexts and weights. Targets are encoded late, with fresh jitter.

    In `y` a category is still one column of codes, which `expansion` turns into indicators.
    """

    x: Floats
    y: Floats
    weights: Floats
    expansion: Givens | None = None

    @classmethod
    def of(cls, rows: Rows, targets: Targets, givens: Givens) -> "Matrices":
        x = table_matrix(rows.x, targets.columns)
        y = table_matrix(rows.y, givens.columns) if rows.y else np.empty((len(rows), 0))
        if not givens.categories:
            return cls(x, givens.encode(y), rows.weights)
        numbers = {j: c for j, c in enumerate(givens.columns) if isinstance(c, Number)}
        y[:, list(numbers)] = Givens(list(numbers.values())).encode(y[:, list(numbers)])
        plain = [replace(c, warps=()) if isinstance(c, Number) else c for c in givens.columns]
        return cls(x, y, rows.weights, Givens(plain))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: np.ndarray | slice) -> "Matrices":
        return Matrices(self.x[rows], self.y[rows], self.weights[rows], self.expansion)

    @property
    def width(self) -> int:
        """The columns of `contexts`."""
        return self.expansion.width if self.expansion else self.y.shape[1]

    @property
    def contexts(self) -> Floats:
        """The flow's inputs. With categories they are large, and made anew at each call."""
        return self.expansion.encode(self.y) if self.expansion else self.y

    def encoded(self, targets: Targets, rng: np.random.Generator) -> Floats:
        """The targets on the flow's side, each repeated value at a random place in its cell."""
        return self._encode(targets, rng)[0]

    def log_jacobian(self, targets: Targets, rng: np.random.Generator) -> float:
        """The mean log Jacobian of the targets' encodings."""
        return float(np.average(self._encode(targets, rng)[1], weights=self.weights))

    def _encode(self, targets: Targets, rng: np.random.Generator) -> tuple[Floats, Floats]:
        return targets.encode(self.x, rng.uniform(1e-9, 1, (len(self), len(targets.cells))))

    def batch(self, targets: Targets, start: Start, rng: np.random.Generator) -> Batch:
        tries, contexts = _tries(targets, start), self.contexts
        # Each row's tries cover its cell evenly, in a new order for each column.
        strata = rng.random((len(self), tries, len(targets.cells))).argsort(axis=1)
        jitter = (strata + rng.uniform(1e-9, 1 - 1e-9, strata.shape)) / tries
        flat = jitter.reshape(len(self) * tries, len(targets.cells))
        u, log_factors = targets.encode(self.x.repeat(tries, axis=0), flat)
        residuals = start.residuals(u.reshape(len(self), tries, u.shape[1]), contexts)
        log_factors = log_factors.reshape(len(self), tries)
        arrays = residuals, contexts, self.weights, log_factors - log_factors.mean(1, keepdims=True)
        return Batch(*(torch.from_numpy(array.astype(np.float32)) for array in arrays))


def start_on(training: Matrices, targets: Targets, rng: np.random.Generator) -> tuple[Start, Batch]:
    """The start for these rows, and a few of them for a trainer to have as `seen`."""
    some = training[rng.permutation(len(training))[:_START_ROWS]]
    start = Start.fit(some.encoded(targets, rng), some.contexts, some.weights)
    return start, some[:SEEN_ROWS].batch(targets, start, rng)


def _tries(targets: Targets, start: Start) -> int:
    """The places in a row's cell that training looks at.

    With one, the flow must learn a density that is flat in each cell and jumps between them. With
    several, only the cell's mass counts. That matters where cells are wide, and costs time.
    """
    for j, cells in targets.cells.items():
        column = targets.columns[j]
        if isinstance(cells, Levels) or cells.grid is None:
            return _TRIES
        edges = np.array(cells.edges(column.decode(np, np.zeros(1))))
        width = (
            np.ptp(warp_forward(np, column.warps, edges)) if np.isfinite(edges).all() else np.inf
        )
        masses = filter(None, (cells.floor, *cells.masses, cells.cap))
        if width > _WIDE_CELL * start.spread[j] or any(mass.width > cells.unit for mass in masses):
            return _TRIES
    return 1


def copy_keys(rows: Matrices, targets: Targets, places: Integers, whole_rows: bool) -> Hashes:
    """A key that the copies of a row share. Values in cells, such as counts, repeat by nature.

    Rows that hold nothing else are told apart by all their columns, if `whole_rows`.
    """
    exact = rows.x.T.copy()
    for j, cells in targets.cells.items():
        exact[j, np.less(*cells.edges(exact[j]))] = np.nan
    keys, in_cells = hash_rows(exact), np.asarray(np.isnan(exact).all(axis=0))
    if in_cells.any():
        columns = (*rows.x[in_cells].T, *rows.y[in_cells].T)
        keys[in_cells] = hash_rows(columns) if whole_rows else places[in_cells]
    return keys


def has_varied_rows(rows: Matrices, count: int) -> bool:
    """Whether, in a table of `count` such rows, equal rows would hardly ever arise by chance."""
    chance = float(count)
    for column in (*rows.x.T, *rows.y.T):
        chance *= np.square(np.unique(column, return_counts=True)[1] / len(rows)).sum()
        if chance < 0.01:
            return True
    return False


def held_out(keys: Hashes, share: float, rng: np.random.Generator) -> Mask:
    """Which rows judge the fit. Copies of a row stay on one side, or they would reward spikes."""
    ranks = random_ranks(keys, rng)
    return ranks < max(1, round(share * (ranks.max() + 1)))


def random_ranks(keys: Hashes, rng: np.random.Generator) -> Integers:
    """Number the distinct keys at random, in a way that does not change with the table's units."""
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    return rng.permutation(len(firsts))[firsts.argsort().argsort()][groups]


def shuffled_batches(
    rows: Matrices, targets: Targets, start: Start, size: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """Batches of `size` rows without end, each pass over the rows in a new order."""
    # A small table is gone through several times in one go.
    passes = 1 + 16 * size // len(rows)
    while True:
        order = np.concatenate([rng.permutation(len(rows)) for _ in range(passes)])
        yield from ordered_batches(rows, order, targets, start, size, rng)


def ordered_batches(
    rows: Matrices,
    order: Integers,
    targets: Targets,
    start: Start,
    size: int,
    rng: np.random.Generator,
) -> Iterator[Batch]:
    """The whole batches that the rows in `order` make, encoded some batches at a time."""
    order = order[: len(order) - len(order) % size]
    chunk = size * int(np.clip(_ENCODED_CELLS // (size * (rows.width + 1)), 1, 64))
    for first in range(0, len(order), chunk):
        tensors = rows[order[first : first + chunk]].batch(targets, start, rng)
        yield from map(Batch._make, zip(*(t.split(size) for t in tensors), strict=True))
