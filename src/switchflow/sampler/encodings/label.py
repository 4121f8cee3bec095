"""A target whose values are labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from switchflow.arrays import Floats
from switchflow.sampler.encodings.bins import Levels
from switchflow.sampler.encodings.columns import NEW_LABEL, Category, Target
from switchflow.tables import table
from switchflow.tables.table import Text, as_text, listed, parse_number


@dataclass(frozen=True)
class Label(Target):
    """Held as its code, as the `category` that it is to the targets drawn after it.

    A label that the model never saw has the code `NEW_LABEL`, which is never drawn.
    """

    labels: tuple[str, ...] = field(kw_only=True)  # type: ignore[assignment]

    @classmethod
    def of(cls, category: Category) -> "Label":
        codes = Levels(tuple(map(float, range(category.width))))
        return cls(category.name, (), codes, labels=category.labels)

    @cached_property
    def category(self) -> Category:
        return Category(self.name, self.labels)

    def read(self, column: table.Column) -> Floats:
        return self.category.codes(column)

    def written(self, values: Floats) -> Floats | Text:
        text = Text(self.labels, np.nan_to_num(values, nan=NEW_LABEL).astype(np.int64))
        return text if self._numbers is None else text.lookup(self._numbers)

    def describe(self) -> str:
        return f"labels {listed(self.labels)}"

    @cached_property
    def _numbers(self) -> list[float] | None:
        """The labels as numbers, if they came from a column of numbers."""
        numbers = np.array(list(map(parse_number, self.labels)), dtype=np.float64)
        return numbers.tolist() if tuple(table.as_array(as_text(numbers))) == self.labels else None


def refuse_labels(names: Sequence[str], adapter: str) -> None:
    """For an adapter whose targets must all be numbers."""
    if names:
        raise ValueError(f"{adapter} takes no labels as targets, such as those of {listed(names)}")
