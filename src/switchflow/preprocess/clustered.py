"""The clusters within which a target's shape is judged.

Judged as a whole, a column of clusters looks skewed, and a logarithm would bend each of them.
"""

import numpy as np

from switchflow.arrays import Floats
from switchflow.train.clusters import moving_clusters

# Nats per row that knowing the clusters must gain, beyond the cost of naming one.
_TIGHT = 0.5
# A column in which one value has this share of the rows is split by its bins, not by clusters.
_TIED = 0.1


def cluster_indicators(columns: list[Floats], contexts: Floats) -> Floats:
    """One indicator column for each tight cluster of the targets; none if they have none."""
    count = len(contexts)
    best, indicators = _TIGHT, np.empty((count, 0))
    untied = [x for x in columns if np.unique(x, return_counts=True)[1].max() < _TIED * count]
    if not untied:
        return indicators
    u = np.column_stack([(x - x.mean()) / np.ptp(x) for x in untied])
    u /= u.std(axis=0)
    for clusters, drift in moving_clusters(u, contexts, np.ones(count)):
        own = np.zeros((count, len(clusters)))
        for label, rows in enumerate(clusters):
            own[rows, label] = 1
        still, shares = u - contexts @ drift, own.mean(axis=0)
        within = still - own @ (own.T @ still / own.sum(axis=0)[:, None])
        whole = np.minimum(still.std(axis=0), 1)
        gain = np.log(whole / (within.std(axis=0) + 1e-12)).sum() + shares @ np.log(shares)
        if gain > best:
            best, indicators = gain, own
    return indicators
