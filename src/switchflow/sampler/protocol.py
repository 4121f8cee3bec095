"""All that `check`, the plots and the commands ask of a sampler, whatever its kind."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard, runtime_checkable

from switchflow.arrays import Floats, Mask
from switchflow.sampler.answerable import Unanswered
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.sampler.summary import Marginals, Request

if TYPE_CHECKING:
    from switchflow.sampler.joint.sampler import JointSampler


def is_joint(model: object) -> TypeGuard["JointSampler"]:
    """Whether this is a joint model, each of whose questions is a sampler. It imports nothing."""
    return getattr(model, "kind", None) == "joint"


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

    def check_contexts(self, y: Floats) -> None: ...

    def refuse_undefined(self, y: Floats) -> None: ...

    def read_pairs(self, x: Any, given: Any) -> tuple[Floats, Floats, Mask]: ...

    def written_batches(
        self, n: int, given: Any, seed: int | None, size: int, first_row: int = 0
    ) -> Iterator[dict[str, Any]]: ...

    def answerable(self, y: Floats, unanswered: Unanswered, *locate: Any) -> Mask: ...

    def marginals(self, y: Floats, request: Request) -> Marginals: ...

    def summarise(self, y: Floats, request: Request, answered: Mask) -> dict[str, Any]: ...
