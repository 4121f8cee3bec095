"""Several targets: a later one gets a staircase for each slab of the earlier ones' noise.

Shears lay the slabs side by side along the later axis, one profile serves them all, and the same
shears put them back.
"""

import numpy as np
from scipy.stats import qmc

from switchflow.arrays import Floats
from switchflow.constructions.staircase.chain import Chain
from switchflow.flow import blocks
from switchflow.flow.control import Control, concatenate

PERIOD = 2.0
"""How far apart the slabs are laid."""

# A power of two, with edges at its multiples, so that the shears leave the box's faces in place.
# A narrower gate would cost the moved coordinate more digits.
_GATE = 2.0**-28
_PILOT_EDGES = (1 - np.cos(np.linspace(0, np.pi, 97))) / 2


def variation(chain: Chain, contexts: Floats, target: int, axis: int) -> Floats:
    """How far in TV a target's conditional moves in each pilot step of an earlier axis's noise."""
    levels = _PILOT_EDGES.clip(1e-5, 1 - 1e-5)
    others = qmc.Sobol(target, rng=0).random(1 if target == 1 else 4)
    changes = np.zeros((len(contexts), len(levels) - 1))
    for context, change in zip(contexts, changes, strict=True):
        noise = others.repeat(len(levels), axis=0)
        noise[:, axis] = np.tile(levels, len(others))
        earlier = chain.extend(np.tile(context, (len(noise), 1)), noise)
        lines = chain.conditionals(earlier)
        mass = np.roll(lines.mass, -1)[:, None]
        ahead = chain.marginal(np.roll(earlier, -1, axis=0), lines.middles)
        ahead = np.divide(ahead, mass, out=np.ones_like(ahead), where=mass > 0)
        distance = 2 * (np.maximum(lines.heights - ahead, 0) * lines.widths).sum(axis=1)
        change[:] = distance.reshape(len(others), -1)[:, :-1].mean(axis=0)
    return changes


def slab_edges(changes: Floats, error: float) -> Floats:
    """Edges in [0, 1] for about this TV error: a slab costs its mass times its change, over 4."""
    masses = np.diff(_PILOT_EDGES)
    need = np.sqrt(changes.mean(axis=0) * masses) + 1e-9 * masses
    need = need / need.sum() + 0.2 * masses
    need /= need.sum()
    count = int((changes @ (masses / need)).max() / (4 * error)) + 1
    # Off the round numbers, which a user's quadrature is likely to hit.
    ranks = (np.arange(1, count) + 0.0137) / count
    inner = np.interp(ranks, np.concatenate([[0], need.cumsum()]), _PILOT_EDGES)
    return np.unique(np.concatenate([[0, 1], np.round(inner / _GATE) * _GATE]))


def side_by_side(edges: list[Floats], dim: int) -> Control:
    """Shift the axis after these by `PERIOD` times the flat index of each point's slab."""
    counts = [len(axis) - 1 for axis in edges]
    shears = [
        blocks.shear(
            PERIOD * np.prod(counts[gate + 1 :]), edge, _GATE, axis=len(edges), gate=gate, dim=dim
        )
        for gate, axis in enumerate(edges)
        for edge in axis[1:-1]
    ]
    return concatenate([Control.identity(dim), *shears])
