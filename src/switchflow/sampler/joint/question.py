"""One question of a joint model as a `Sampler`, which `check`, the plots and the commands take."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Mask
from switchflow.flow.control import Control
from switchflow.sampler.encodings.bijections import Asinh
from switchflow.sampler.encodings.columns import NEW_LABEL, Category, Given, Number, Target
from switchflow.sampler.encodings.incomplete import FEW_GAPS, Incomplete
from switchflow.sampler.encodings.joint import EXEMPT, JointColumn
from switchflow.sampler.encodings.label import Label
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.sampler.joint.chain import Chain
from switchflow.sampler.joint.conditionals import Profiles, Shares
from switchflow.sampler.noise import Normal
from switchflow.sampler.sampler import Sampler
from switchflow.sampler.summary import Marginal, Marginals, Request, in_chunks, marginal_of
from switchflow.tables.frames import make_frame
from switchflow.tables.table import DataWarning

_VALUES_AT_ONCE = 2**16


def as_target(column: JointColumn) -> Target:
    """The column as it is read and written. Its scores stay with the chain."""
    own = column.encoding
    return Label.of(own) if isinstance(own, Category) else replace(own, bijections=())


def _as_given(column: JointColumn) -> Given:
    """Training has hidden every column, so a gap in any is nothing to warn of."""
    if isinstance(own := column.encoding, Category):
        return Incomplete(own, gaps=FEW_GAPS)
    low, middle, high = own.decode(np, np.array([-1.0, 0.0, 1.0])).tolist()
    scale = Asinh(middle, high - low or column.high - column.low or 1.0)
    return Incomplete(
        Number(own.name, (scale,), column.low, column.high, time=own.time), gaps=FEW_GAPS
    )


class Exempt(Counter[str]):
    """By column, the cells that were left empty because they do not apply."""

    def emptied(self, values: Floats, names: Sequence[str]) -> Floats:
        """Count the `EXEMPT` cells of a matrix, and make them NaN."""
        cells = values == EXEMPT
        self.update({n: int(k) for n, k in zip(names, cells.sum(axis=0), strict=True) if k})
        values[cells] = np.nan
        return values

    def warn(self, stacklevel: int = 3) -> None:
        """Say how many there were, if any."""
        if self:
            counts = ", ".join(f"{n} in {name!r}" for name, n in self.most_common(8))
            more = f" and {len(self) - 8} more columns" * (len(self) > 8)
            message = f"{self.total()} cells do not apply to their rows, and stay empty"
            warnings.warn(f"{message}: {counts}{more}", DataWarning, stacklevel=stacklevel)


@dataclass(frozen=True, eq=False)
class _Conditional:
    """p(x | y), where x holds the chain's columns `asked`, and y those `known`."""

    chain: Chain
    asked: list[int]
    known: list[int]
    targets: TargetColumns
    givens: ContextColumns
    gaps: bool
    exempt: Exempt = field(default_factory=Exempt)

    def values(self, y: Floats) -> Floats:
        """The contexts as rows of the table."""
        values = np.full((len(y), len(self.chain.schema.columns)), np.nan)
        values[:, self.known] = y
        return values

    def draw(self, y: Floats, n: int, entropy: int, first: int, start: int, stop: int) -> Floats:
        schema, origins = self.chain.schema, np.arange(start, stop) // max(n, 1)
        # A gap in the context is drawn too, if it says where a target applies.
        columns = {*self.asked, *schema.deciders.intersection(self.known)}
        draws = self.chain.draw(self.values(y), origins, entropy, first + start, columns, self.gaps)
        return self.exempt.emptied(draws[:, self.asked], self.targets.names)

    def log_prob(self, x: Floats, y: Floats) -> Floats:
        values = self.values(np.broadcast_to(y, (len(x), y.shape[1])))
        new = (x == NEW_LABEL) & [bool(column.labels) for column in self.targets.columns]
        values[:, self.asked] = np.where(new, np.nan, x)
        return np.where(new.any(axis=1), -np.inf, self.chain.log_prob(values, self.asked))

    def log_density_at_centres(self, x: Floats, y: Floats, repeats: int) -> Floats:
        return self.log_prob(x, y.repeat(repeats, axis=0))

    def broken(self, x: Floats, y: Floats) -> Mask:
        cells = np.zeros(x.shape, dtype=bool)
        for j, column in enumerate(self.targets.columns):
            for beyond, inferred in zip(column.beyond(x[:, j]), column.inferred, strict=True):
                cells[:, j] |= beyond & inferred
        return cells

    def laws(self, y: Floats) -> tuple[Floats, list[Profiles | Shares]]:
        """The contexts as rows, and each target's own conditional at them."""
        values = self.chain.schema.with_exempt(self.values(y))
        return values, self.chain.network.conditionals(
            self.chain.schema.encode(values)[0], self.asked
        )

    def quantiles(self, law: Profiles, j: int, q: Floats, values: Floats) -> Floats:
        """Of one column, (contexts, len(q)). They are NaN where it does not apply."""
        z, rows = np.tile(Normal().quantile(q), len(values)), np.arange(len(values)).repeat(len(q))
        found = self.chain.invert(law, j, z, rows, values).reshape(len(values), len(q))
        return np.where(values[:, [j]] == EXEMPT, np.nan, found)

    def quantile(self, q: Floats, y: Floats) -> Floats:
        def work(y: Floats) -> Marginals:
            values, laws = self.laws(y)
            return [
                self.quantiles(law, j, q, values)
                if isinstance(law, Profiles)
                else np.full((len(y), len(q)), np.nan)
                for j, law in zip(self.asked, laws, strict=True)
            ]

        return np.stack(in_chunks(work, y, _contexts_at_once(len(q))), axis=2)


class Question(Sampler):
    """Some columns of a `JointSampler` given some others, whose cells may be empty.

    Draws and densities follow the chain through the targets. A quantile or a summary is that of one
    target's own conditional, in the rows to which it applies.
    """

    distribution: Any

    def __init__(
        self,
        chain: Chain,
        asked: Sequence[int],
        known: Sequence[int],
        record: Mapping[str, Any],
        gaps: bool = False,
    ) -> None:
        columns = chain.schema.columns
        self.base, self.record = "normal", dict(record)
        self.targets = TargetColumns([as_target(columns[j]) for j in asked])
        self.givens = ContextColumns([_as_given(columns[j]) for j in known])
        self.target_names, self.given_names = self.targets.names, self.givens.names
        self.distribution = _Conditional(chain, [*asked], [*known], self.targets, self.givens, gaps)
        self.exempt = self.distribution.exempt
        if known or len(asked) < len(columns):
            # That is the score of whole rows.
            self.record.pop("held_out_nll", None)

    def __repr__(self) -> str:
        return f"Question(targets={list(self.target_names)}, given={list(self.given_names)})"

    def marginals(self, y: Floats, request: Request) -> Marginals:
        own, count = self.distribution, request.count(1) * request.moments
        levels = np.r_[(np.arange(count) + 0.5) / max(count, 1), request.levels]

        def work(y: Floats) -> Marginals:
            (values, laws), found = own.laws(y), list[Any]()
            for j, column, law in zip(own.asked, self.targets.columns, laws, strict=True):
                if isinstance(law, Shares):
                    shares = own.chain.allowed(law, j, values).shares
                    found.append(np.where(values[:, [j]] == EXEMPT, np.nan, shares))
                    continue
                draws = own.quantiles(law, j, levels, values)
                moments = marginal_of(column, draws[:, : count or None], request.levels)[:2]
                found.append(Marginal(*moments, draws[:, count:]))
            return found

        return in_chunks(work, y, _contexts_at_once(len(levels)))

    def control_at(self, given: Any = None) -> Control:
        """The control that takes normal noise to the one target's scores, at one context."""
        y, _ = self.read_contexts(given)
        if len(y) != 1:
            raise ValueError(f"control_at takes one context, not {len(y)}")
        laws = self.distribution.laws(y)[1]
        if len(laws) > 1 or not isinstance(laws[0], Profiles):
            raise ValueError("a joint model has a control for each numeric column: choose one")
        return laws[0].control()

    def _frame(self, values: Floats, library: str, labels: dict[str, Any]) -> Any:
        columns = self._columns(values, labels)
        for name, kind in self.record.get("types", {}).items():
            own = columns.get(name) if name in self.target_names else None
            if isinstance(own, np.ndarray) and ((own == own.round()) & (abs(own) < 2**63)).all():
                columns[name] = own.astype(kind)
        return make_frame(columns, library)

    def _library_for(self, given: Any) -> str | None:
        return super()._library_for(given) or super()._library_for(None)


def _contexts_at_once(levels: int) -> int:
    return min(_VALUES_AT_ONCE // max(levels, 1), 2**11)
