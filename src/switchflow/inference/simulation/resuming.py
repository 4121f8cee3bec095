"""Going on from earlier simulations."""

import numpy as np
from scipy.spatial import KDTree

from switchflow.inference.checkpoints import Calls, Checkpoint
from switchflow.inference.simulation.checks import distances

_OLD_ROWS, _NEW_ROWS = (20, 4_000), 12
# New outputs are refused if most are far stranger than this share of the old, and their neighbours.
_STRANGE, _NEIGHBOURS = 0.98, 5
_PER_POINT = "x", "values", "done", "raised"


def trim(calls: Calls, budget: int) -> None:
    """Drop the points, yet to be simulated, that a budget has no room for."""
    for batch in calls.rounds[-1:]:
        kept = batch["done"] | ((~batch["done"]).cumsum() <= budget - len(calls))
        batch |= {name: batch[name][kept] for name in _PER_POINT}


class Witness:
    """Tells another simulator from the one that made a checkpoint, by its first outputs.

    A random function cannot be known by calling it again, as a likelihood is, and a call is costly.
    """

    def __init__(self, kept: Checkpoint) -> None:
        self._kept, self._before = kept, [each["done"].copy() for each in kept.calls.rounds]
        old = np.hstack([kept.calls.x, kept.calls.values]) if len(kept.calls) else np.empty((0, 0))
        self._old = old[np.isfinite(old).all(axis=1)][-_OLD_ROWS[1] :]
        self._is_settled = len(self._old) < _OLD_ROWS[0]

    def agrees(self) -> bool:
        """False until there are enough new outputs to tell. A refusal forgets them."""
        if self._is_settled:
            return True
        calls, count = self._kept.calls, len(self._before)
        before = self._before + [np.zeros_like(each["done"]) for each in calls.rounds[count:]]
        pairs = list(zip(calls.rounds, before, strict=True))
        new = np.vstack([np.c_[b["x"], b["values"]][b["done"] & ~done] for b, done in pairs])
        if len(new := new[np.isfinite(new).all(axis=1)]) < _NEW_ROWS:
            return False
        self._is_settled, dim = True, calls.x.shape[1]
        # A row's distance, less that of its parameters alone, is its outputs' given the parameters.
        whole, part = distances(self._old, new), distances(self._old[:, :dim], new[:, :dim])
        own, usual = (
            (np.exp(a) - np.exp(b)) / (1 + np.exp(b)) for a, b in zip(whole, part, strict=True)
        )
        # A new round may lie where few old rows do, and where theirs are strange too.
        old, spread = self._old[:, :dim], self._old[:, :dim].std(axis=0)
        near = KDTree(old / spread).query(new[:, :dim] / spread, _NEIGHBOURS)[1]
        limits = np.maximum(usual[near].max(axis=1), np.quantile(usual, _STRANGE))
        if np.median(own / limits) > 2:
            for batch, done in pairs:
                batch["done"][:] = done
            del calls.rounds[count:]
            raise self._kept.refusal("another simulator, whose outputs were unlike this one's")
        return True
