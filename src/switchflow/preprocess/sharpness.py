"""How tightly the context pins the targets down, before any fit."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import digamma

from switchflow.arrays import Floats

_ROWS = 4_000
_ASKED_ROWS = 1_000
_NEIGHBOURS = 3
# In more dimensions the nearest rows are no longer near.
_MOST_COLUMNS = 16


def local_spread(x: Floats, contexts: Floats) -> float:
    """The spread of a Gaussian with the entropy of x given the context, over that of x; up to 1.

    The entropy is the nearest-neighbour estimate of Kraskov, Stoegbauer and Grassberger (2004).
    Unlike a regression, it sees thin curves and separate modes.
    """
    if x.shape[1] + contexts.shape[1] > _MOST_COLUMNS:
        return 1.0
    x, contexts = x[:_ROWS], contexts[:_ROWS]
    joint = np.hstack([x / np.maximum(x.std(axis=0), 1e-300), contexts])
    radii = KDTree(joint).query(joint[:_ASKED_ROWS], [_NEIGHBOURS + 1], p=np.inf)[0][:, 0]
    apart = radii > 0
    if not apart.any():
        return 1.0
    alike = np.full(apart.sum(), len(x))
    if contexts.size:
        tree = KDTree(contexts)
        asked = contexts[:_ASKED_ROWS][apart]
        alike = tree.query_ball_point(asked, radii[apart], p=np.inf, return_length=True)
    counted = (digamma(alike).mean() - digamma(_NEIGHBOURS)) / x.shape[1]
    entropy = counted + np.log(2 * radii[apart]).mean()
    return float(min(np.exp(entropy) / np.sqrt(2 * np.pi * np.e), 1.0))
