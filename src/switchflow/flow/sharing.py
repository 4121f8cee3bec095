"""The few distinct offsets behind a coupling that has a column for every piece."""

from typing import NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers


class Sharing(NamedTuple):
    """Piece k's bias is raised by offset i = `offset[k]`, which is `factor[i]` times `source[i]`.

    The sources are the features in `copied`, and then the columns of features @ `mixed`. Couplings
    that are equal up to their sign have one source, as the two halves of a shift do.
    """

    offset: Integers
    factor: Floats
    source: Integers
    copied: Integers
    mixed: Floats

    @classmethod
    def of(cls, coupling: Floats) -> "Sharing":
        """Neighbours with one coupling get one offset."""
        differs = (coupling[:, 1:] != coupling[:, :-1]).any(axis=0)
        is_first = np.r_[True, differs][: coupling.shape[1]]
        columns = coupling[:, is_first]
        is_mixed = np.count_nonzero(columns, axis=0) != 1
        # A row of ones below the rest gives an empty column a leading entry too.
        padded = np.vstack([columns, np.ones(columns.shape[1])])
        source = (padded != 0).argmax(axis=0)
        leading = padded[source, np.arange(len(source))]
        factor = np.where(is_mixed, np.sign(leading), leading)
        # Adding zero drops the sign of a zero.
        mixed, numbers = (columns / factor + 0.0)[:, is_mixed], dict[bytes, int]()
        own = np.array([numbers.setdefault(c.tobytes(), len(numbers)) for c in mixed.T], np.int64)
        copied, source[~is_mixed] = np.unique(source[~is_mixed], return_inverse=True)
        source[is_mixed] = len(copied) + own
        distinct = mixed[:, np.unique(own, return_index=True)[1]]
        return cls(is_first.cumsum() - 1, factor, source, copied, distinct)
