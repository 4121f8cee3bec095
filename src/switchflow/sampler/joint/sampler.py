"""`JointSampler`: what callers may ask of a whole table."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, finite, whole_number
from switchflow.files import PathLike
from switchflow.flow.control import Control
from switchflow.flow.model_file import Arrays, Header, write_model
from switchflow.sampler.damage import check_joint_columns
from switchflow.sampler.encodings.schema import from_json, to_json
from switchflow.sampler.inputs import read_rows
from switchflow.sampler.joint.chain import Chain
from switchflow.sampler.joint.imputing import Imputer, with_draws
from switchflow.sampler.joint.network import MaskedNetwork, layout_of
from switchflow.sampler.joint.question import Question
from switchflow.sampler.joint.schema import Schema
from switchflow.sampler.noise import entropy
from switchflow.sampler.sampler import Seed
from switchflow.tables.frames import collected, frame_library, named_columns
from switchflow.tables.names import name_key
from switchflow.tables.table import DataWarning, listed, refuse_cells, require_names

Names = str | Iterable[str] | None


class JointSampler:
    """Draws and densities of any columns of a table given any others, from `fit_joint` or `load`.

    A context is a data frame or a dictionary with some of the columns, whose cells may be empty.
    `target` names the columns to answer for: by default, all that the context lacks.

    Attributes:
        names: The columns, in the table's order.
        order: The same, in the order in which they are drawn and scored.
        never_empty: Those that had no empty cell.
        record: How the model was made, such as the rows used and its score.
    """

    kind = "joint"

    def __init__(self, chain: Chain, record: Mapping[str, Any]) -> None:
        self.chain, self.schema, self.record = chain, chain.schema, dict(record)
        self.names = chain.schema.names
        self.order = tuple(self.names[j] for j in chain.schema.order)
        self.never_empty = tuple(
            c.name for c in chain.schema.columns if not (c.has_gaps or c.exemptions)
        )

    def __repr__(self) -> str:
        return f"JointSampler(columns={list(self.names)})"

    def __reduce__(self) -> tuple[Any, ...]:
        # joblib may hand arrays back read-only, which the kernels do not take. Loading copies them.
        return self.from_file, (self._header(), self.chain.network.to_arrays())

    def question(self, target: Names = None, given: Names = (), *, gaps: bool = False) -> Question:
        """The `target` columns given the columns named in `given`, for `check` and the plots."""
        known = self._places(given or ())
        asked = [j for j in range(len(self.names)) if j not in known]
        asked = asked if target is None else self._places(target)
        if both := [self.names[j] for j in asked if j in known]:
            raise ValueError(f"{listed(both)} cannot be both a target and given")
        if not asked:
            raise ValueError("every column is given, so none is left to draw; impute fills gaps")
        return Question(self.chain, asked, known, self.record, gaps)

    def checkable(self, names: Iterable[str]) -> list[str]:
        """Those columns that were never empty, if any were: a check needs whole rows."""
        names = list(names)
        whole = [name for name in names if name in self.never_empty] or names
        if others := [name for name in names if name not in whole]:
            message = (
                f"columns that can be empty are checked only if named as targets: {listed(others)}"
            )
            warnings.warn(message, DataWarning, stacklevel=3)
        return whole

    def sample(
        self,
        n: int,
        given: Any = None,
        seed: Seed = None,
        *,
        target: Names = None,
        gaps: bool = False,
    ) -> Any:
        """Draw n rows for each context, or n synthetic rows without one.

        A cell that does not apply to its row stays empty, and is counted in a `DataWarning`.

        Args:
            gaps: Leave cells empty as the table does, with its dependence on the other cells.

        Returns:
            A frame. For several contexts, its column `row` is the context's row number. A model
            that was fitted on an array answers as a `Sampler` does.
        """
        question, context = self.question_at(target, given, gaps)
        draws = question.sample(n, context, seed)
        question.exempt.warn()
        return draws

    def impute(self, rows: Any, n: int = 1, seed: Seed = None) -> Any:
        """A copy of the rows with each gap filled by a draw, given all the rest of its row.

        All other cells, the types, the columns' order and the index stay as they are. A cell that
        does not apply to its row stays empty, and is counted in a `DataWarning`.

        Args:
            rows: A frame or a dictionary with any of the columns, and perhaps others; or an array.
            n: With more than one, a list of that many independent imputations comes back.
            seed: Fixes the draws.
        """
        n, [rows] = whole_number(n, "n", least=1), collected(rows)
        if frame_library(rows) and not hasattr(rows, "columns"):
            raise ValueError("impute takes a whole frame, even for one row or one column")
        imputer, names = Imputer(self.chain, entropy(seed)), self._held_by(rows, "rows")
        columns = [imputer.columns[name] for name in names]
        draws = imputer.fill(read_rows(rows, columns, "x")[0], names, n)
        imputer.warn()
        places = _keys(rows, names)
        copies = [
            with_draws(rows, dict(zip(places, zip(columns, each.T, strict=True), strict=True)))
            for each in draws.swapaxes(0, 1)
        ]
        return copies if n > 1 else copies[0]

    def log_prob(self, rows: Any, given: Names = ()) -> Floats:
        """The log density of each row's other cells, given those in the columns named in `given`.

        It is the sum of each column's conditional in `order`, and is normalised for every choice of
        columns. Empty cells and absent columns are left out on both sides. A label or a point mass
        counts its log probability, and a value on a grid log(mass / step).
        """
        [rows], known = collected(rows), [self.names[j] for j in self._places(given or ())]
        require_names(known, names := self._held_by(rows, "rows"))
        question = self.question([name for name in names if name not in known], known)
        columns: Any = {c.name: c for c in (*question.targets.columns, *question.givens.columns)}
        values = read_rows(rows, [columns[name] for name in names], "x")[0]
        refuse_cells(np.isinf(values), values, names, "is not finite")
        x, y = (values[:, [*map(names.index, side)]] for side in (question.target_names, known))
        return question.distribution.log_prob(question.targets.snapped(x), y)

    def quantile(self, q: ArrayLike, given: Any = None, *, target: Names = None) -> Any:
        """The exact quantiles of each numeric target's own conditional, laid out as draws are."""
        question, context = self.question_at(target, given)
        numbers = [column.name for column in question.targets.columns if not column.labels]
        if not numbers or (target is not None and len(numbers) < len(question.target_names)):
            raise ValueError("labels have no quantiles: summary gives their probabilities")
        return self.question(numbers, question.given_names).quantile(q, context)

    def summary(
        self, given: Any = None, level: float = 0.9, *, target: Names = None, **options: Any
    ) -> Any:
        """As `Sampler.summary`. A target's figures are those of the rows to which it applies."""
        question, context = self.question_at(target, given)
        return question.summary(context, level, **options)

    def control_at(self, target: str, given: Any = None) -> Control:
        """The control on the line that takes normal noise to one column's scores, at one context.

        `decode` takes those to the column's values. Where other columns limit it, draws use the
        same control on the interval of noise that keeps within them.
        """
        question, context = self.question_at(target, given)
        return question.control_at(context)

    def decode(self, target: str, scores: ArrayLike) -> Floats:
        """A numeric column's values, from its scores."""
        [j] = self._places([target])
        if j not in self.schema.numbers:
            raise ValueError(f"{target!r} holds labels, which have no scores")
        return self.schema.numbers[j].decode(np, finite(scores, "scores"))

    def save(self, path: PathLike) -> None:
        """Write a model file, atomically. It holds no rows. `switchflow.load` reads it."""
        write_model(path, self._header(), self.chain.network.to_arrays())

    def _header(self) -> Header:
        layout, j = self.chain.network.layout, next(iter(self.schema.numbers), 0)
        return {
            "kind": self.kind,
            "record": self.record,
            "columns": to_json(self.schema.columns),
            "order": self.schema.order,
            "hats": int(np.diff(layout.slots)[j]) - 1,
            "components": int(np.diff(layout.outputs)[j]) // 3,
        }

    @classmethod
    def from_file(cls, header: Header, arrays: Arrays) -> Self:
        """The inverse of `save`, given what its file holds."""
        check_joint_columns(columns := from_json(header["columns"]), header["record"])
        schema = Schema(columns, [whole_number(j, "order") for j in header["order"]])
        sizes = (
            whole_number(header[k], k, least=bool(schema.numbers)) for k in ("hats", "components")
        )
        network = MaskedNetwork.from_arrays(layout_of(schema, *sizes), arrays)
        return cls(Chain(schema, network), header["record"])

    def _places(self, names: Any) -> list[int]:
        if isinstance(names, Mapping) or getattr(names, "ndim", 1) > 1:
            raise ValueError(f"expected the names of columns, not a {type(names).__name__}")
        names = [names] if isinstance(names, str) else list(dict.fromkeys(map(str, names)))
        require_names(names, self.names)
        return [self.schema.places[name] for name in names]

    def _held_by(self, rows: Any, argument: str) -> list[str]:
        """The model's columns that some rows hold. An array holds all."""
        if (named := named_columns(rows, self.names)) is None:
            return list(self.names)
        lacking = {name_key(name): name for name in self.names if name not in named}
        for other in (name for name in named if name not in self.names):
            # A slip in a name must not pass for a column that was left out.
            if near := lacking.get(name_key(other)):
                raise ValueError(f"{argument} holds {other!r}, and not {near!r}: rename or drop it")
        if named.keys().isdisjoint(self.names):
            raise ValueError(f"{argument} holds none of the columns {listed(self.names)}")
        return [name for name in self.names if name in named]

    def question_at(self, target: Names, given: Any, gaps: bool = False) -> tuple[Question, Any]:
        """The question that a context puts, and that context. A frame may hold other columns."""
        [given] = collected(given)
        if given is None or (isinstance(given, Mapping) and not given):
            return self.question(target, gaps=gaps), None
        if nw.dependencies.is_pandas_series(given) and given.index.isin(self.names).any():
            given = given.to_dict()
        if named_columns(given) is None:
            raise ValueError("given must name its columns, as a data frame or a dictionary does")
        if isinstance(given, Mapping):
            self._places(list(given))
        asked = self._places(target or ())
        names = [n for n in self._held_by(given, "given") if self.schema.places[n] not in asked]
        return self.question(target, names, gaps=gaps), given if names else None


def _keys(rows: Any, names: list[str]) -> list[Any]:
    """What those columns are called in the rows themselves: pandas may number them."""
    if isinstance(rows, Mapping) or frame_library(rows) == "pandas":
        own = {str(key): key for key in rows}
        return [own[name] for name in names]
    return list(range(len(names))) if named_columns(rows) is None else names
