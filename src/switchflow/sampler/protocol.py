"""All that `check`, the plots and the commands ask of a sampler, whatever its kind."""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns


class DistributionLike(Protocol):
    """p(x | y) on checked matrices. `Distribution` describes each method."""

    @property
    def targets(self) -> TargetColumns: ...

    @property
    def givens(self) -> ContextColumns: ...

    def draw(
        self, y: Floats, n: int, entropy: int, first: int, start: int, stop: int
    ) -> Floats: ...

    def log_prob(self, x: Floats, y: Floats) -> Floats: ...

    def log_density_at_centres(self, x: Floats, y: Floats, repeats: int) -> Floats: ...

    def broken(self, x: Floats, y: Floats) -> Mask: ...

    def quantile(self, q: Floats, y: Floats) -> Floats: ...


@runtime_checkable
class SamplerLike(Protocol):
    """A distribution with named columns. `Sampler` describes each member."""

    targets: TargetColumns
    givens: ContextColumns
    target_names: tuple[str, ...]
    given_names: tuple[str, ...]
    record: dict[str, Any]

    @property
    def distribution(self) -> DistributionLike: ...

    def read_contexts(self, given: Any) -> tuple[Floats, bool]: ...

    def read_pairs(self, x: Any, given: Any) -> tuple[Floats, Floats, Mask]: ...

    def sample_batches(
        self, n: int, given: Any = None, seed: int | None = None, *, size: int, first_row: int = 0
    ) -> Iterator[dict[str, np.ndarray]]: ...
