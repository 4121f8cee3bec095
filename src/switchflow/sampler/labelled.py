"""`LabelledSampler`: a sampler some of whose targets are labels."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from numpy.typing import ArrayLike

from switchflow.arrays import Floats
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.flow.model_file import Arrays, Header
from switchflow.sampler.chain import Chain, Factor
from switchflow.sampler.damage import check_columns
from switchflow.sampler.distribution import Distribution
from switchflow.sampler.encodings.columns import Category, Given, Target
from switchflow.sampler.encodings.label import Label
from switchflow.sampler.encodings.schema import from_json
from switchflow.sampler.marginals import marginals
from switchflow.sampler.noise import Normal
from switchflow.sampler.sampler import Sampler
from switchflow.sampler.summary import Marginals, Request


class LabelledSampler(Sampler):
    """What `fit` returns where some targets are labels.

    Its `factors` are a plain sampler for each label, whose flow takes the origin to the log odds,
    and then one for the numbers if there are any. Each has the labels before it in its context.
    `control`, `control_at`, `encode`, `decode` and `encode_given` are those of the last.
    """

    kind = "labelled"

    def __init__(
        self,
        flows: Sequence[ConditionalControl],
        targets: Sequence[Target | Category],
        givens: Sequence[Given],
        record: Mapping[str, Any] | None = None,
    ) -> None:
        """There is a flow for each `Category` among the targets, then one for any others."""
        labels = {j: c for j, c in enumerate(targets) if isinstance(c, Category)}
        numbers = [column for column in targets if isinstance(column, Target)]
        sides = [[Target(f"{c.name}={n}", ()) for n in c.labels] for c in labels.values()]
        sides += [numbers] * bool(numbers)
        if not labels or len(flows) != len(sides):
            raise ValueError("the flows do not match the targets")
        self._factors = [
            Sampler(flow, side, [*givens, *list(labels.values())[:i]])
            for i, (flow, side) in enumerate(zip(flows, sides, strict=True))
        ]
        columns = [Label.of(c) if isinstance(c, Category) else c for c in targets]
        super().__init__(self._factors[-1].flow, columns, givens, record=record)

    @property
    def factors(self) -> Sequence[Sampler]:
        return self._factors

    def _distribution(self) -> Distribution:
        places = [j for j, column in enumerate(self.targets.columns) if column.labels]
        pairs = zip(places, self._factors, strict=False)
        factors = tuple(Factor(j, own.flow, own.givens) for j, own in pairs)
        numbers = self._factors[-1].distribution if len(self._factors) > len(factors) else None
        return Chain(self.flow, self.targets, self.givens, Normal(), factors, numbers)

    def marginals(self, y: Floats, request: Request) -> Marginals:
        own: Any = self.distribution
        labels = iter(own.shares(y))
        numbers = iter(marginals(own, y, request) if own.numbers else ())
        return [next(labels if column.labels else numbers) for column in self.targets.columns]

    def control_at(self, given: Any = None) -> Control:
        return self._factors[-1].control_at(given)

    def encode(self, x: Any, given: Any = None) -> Floats:
        return self._factors[-1].encode(x, given)

    def decode(self, u: ArrayLike, given: Any = None) -> Floats:
        return self._factors[-1].decode(u, given)

    def encode_given(self, given: Any = None) -> Floats:
        return self._factors[-1].encode_given(given)

    def to_arrays(self) -> Arrays:
        parts = enumerate(factor.flow.to_arrays() for factor in self._factors)
        return {f"{i}_{name}": array for i, arrays in parts for name, array in arrays.items()}

    @classmethod
    def from_file(cls, header: Header, arrays: Arrays) -> Self:
        targets, givens = from_json(header["targets"]), from_json(header["givens"])
        labels = tuple(column for column in targets if isinstance(column, Category))
        numbers = tuple(column for column in targets if not isinstance(column, Category))
        check_columns(numbers, givens + labels, header["record"])
        if header["base"] != Normal.name or len({c.name for c in targets}) < len(targets):
            raise ValueError("its base or its targets' names are not those of a fit")
        parts: dict[int, Arrays] = {}
        for key, array in arrays.items():
            factor, _, name = key.partition("_")
            parts.setdefault(int(factor), {})[name] = array
        flows = [ConditionalControl.from_arrays(parts[i]) for i in range(len(parts))]
        return cls(flows, targets, givens, header["record"])
