"""`Sampler`: what callers may ask of p(x | y), in their own kinds of input and output."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, Mask, finite, whole_number
from switchflow.files import PathLike
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.flow.model_file import Arrays, Header, write_model
from switchflow.sampler.admission import Admission
from switchflow.sampler.answerable import Unanswered
from switchflow.sampler.damage import check_columns
from switchflow.sampler.distribution import Distribution
from switchflow.sampler.encodings.columns import Given, Target
from switchflow.sampler.encodings.label import Label
from switchflow.sampler.encodings.schema import from_json, to_json
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.sampler.inputs import read_rows
from switchflow.sampler.marginals import marginals
from switchflow.sampler.noise import BASES, entropy
from switchflow.sampler.summary import Marginals, Request, in_place, read_levels, summary_frame
from switchflow.tables.frames import collected, frame_library, make_frame
from switchflow.tables.table import DataWarning, as_array, refuse_cells

Seed = int | np.random.Generator | None


class Sampler(Admission):
    """Draws and densities of targets x given a context y, from `fit`, `from_density` or `load`.

    Wherever rows are passed, a data frame or a dictionary is matched by name, and may hold other
    columns; an array is matched by position. A flat array, or a dictionary of bare values, is one
    row. Only where the model has a single such column is a longer flat array that column.

    Attributes:
        target_names: The d targets, in the order of every array of draws.
        given_names: The c context columns.
        base: The noise: "normal", or "uniform" on the unit cube.
        record: How the model was made, such as the rows used and left out, and its score.
    """

    kind = "sampler"
    """What a model file calls it."""

    def __init__(
        self,
        flow: ConditionalControl,
        targets: Sequence[Target],
        givens: Sequence[Given],
        base: str = "normal",
        record: Mapping[str, Any] | None = None,
    ) -> None:
        self.flow, self.base, self.record = flow, base, dict(record or {})
        self.targets, self.givens = TargetColumns(targets), ContextColumns(givens)
        self.target_names, self.given_names = self.targets.names, self.givens.names
        self.distribution = self._distribution()

    def _distribution(self) -> Distribution:
        flow = self.flow
        if (len(self.target_names), self.givens.width) != (flow.pieces.dim, flow.context_dim):
            raise ValueError("the flow's dimensions do not match the columns")
        return Distribution(flow, self.targets, self.givens, BASES[self.base])

    @property
    def factors(self) -> Sequence["Sampler"]:
        """The samplers whose product this is: itself alone, unless some targets are labels."""
        return [self]

    def __repr__(self) -> str:
        return (
            f"Sampler(targets={list(self.target_names)}, given={list(self.given_names)}, "
            f"pieces={len(self.flow.pieces)})"
        )

    def sample(self, n: int, given: Any = None, seed: Seed = None) -> Any:
        """Draw n times from p(x | y) for each context y.

        Args:
            n: Draws for each context.
            given: One context, (c,), or m of them, (m, c). Leave it out if the model has none.
            seed: Fixes the draws. Without it they are fresh at every call.

        Returns:
            An array, (n, d) for one context and (m, n, d) for m. A frame of contexts gives a long
            frame, whose column `row` is the context's row number. A model that was fitted on
            frames also answers a dictionary, or no context, with a frame. With labels among the
            targets, the array is one of objects.
        """
        n = whole_number(n, "n")
        y, single = self.read_contexts(given)
        draws = self.distribution.draw(y, n, entropy(seed), 0, 0, len(y) * n)
        if library := self._library_for(given):
            return self._frame(
                draws, library, {} if single else {"row": np.arange(len(y)).repeat(n)}
            )
        return self._array(draws).reshape(*(() if single else (len(y),)), n, draws.shape[1])

    def sample_batches(
        self, n: int, given: Any = None, seed: Seed = None, *, size: int = 2**18, first_row: int = 0
    ) -> Iterator[dict[str, np.ndarray]]:
        """The draws of `sample`, at most `size` at a time, in memory that does not grow with n.

        Each batch is a dictionary of columns: `row`, unless `given` is one bare row, then the
        targets. To pass the contexts in batches too, keep the seed and let `first_row` count on.
        """
        batches = self.written_batches(n, given, seed, size, first_row)
        return ({name: as_array(column) for name, column in b.items()} for b in batches)

    def written_batches(
        self, n: int, given: Any, seed: Seed, size: int, first_row: int = 0
    ) -> Iterator[dict[str, Any]]:
        """`sample_batches`, with the columns that `write_table` takes."""
        n, size = whole_number(n, "n"), whole_number(size, "size", least=1)
        (y, single), fixed = self.read_contexts(given), entropy(seed)

        def batch(start: int) -> dict[str, Any]:
            stop = min(start + size, len(y) * n)
            draws = self.distribution.draw(y, n, fixed, first_row * n, start, stop)
            rows = first_row + np.arange(start, stop) // max(n, 1)
            return self._columns(draws, {} if single else {"row": rows})

        return map(batch, range(0, max(len(y) * n, 1), size))

    def log_prob(self, x: Any, given: Any = None) -> Floats:
        """The log density of each row of `x`, in the data's units, as (rows,).

        A single row of `x` or of `given` is broadcast, and one frame may hold both. A row with an
        empty target gets NaN, as does one with a gap in a context column that takes none. A value
        outside the bounds gets -inf. On a grid this is
        log(mass / step), and at a point mass log(mass): exact for one target, and an average over
        the cell for several. A row beyond a limit that the fit only inferred gets a low, finite
        score, and is counted in a `DataWarning`.
        """
        x, y, complete = self.read_pairs(x, given)
        if (broken := self.distribution.broken(x, y)).any():
            counts = dict(zip(self.target_names, broken.sum(axis=0).tolist(), strict=True))
            message = describe_broken(int(broken.any(axis=1).sum()), len(complete), counts)
            warnings.warn(message, DataWarning, stacklevel=2)
        return in_place(self.distribution.log_prob(x, y), complete)

    def cdf(self, x: Any, given: Any = None) -> Floats:
        """P(X <= x | y) for each row: exact and (rows,) for one target.

        For several it is (rows, d), each target's own, from 8,192 quasi-random draws.
        """
        x, y, complete = self.read_pairs(x, given, infinite=True)
        shares = self.distribution.cdf(np.where(np.isinf(x), 0.0, x), y)
        shares = in_place(np.where(np.isinf(x), x > 0, shares), complete)
        return shares[:, 0] if len(self.target_names) == 1 else shares

    def quantile(self, q: ArrayLike, given: Any = None) -> Any:
        """Each target's quantiles at the levels `q`, laid out as `sample` lays out len(q) draws.

        Exact for one target; for several, from 8,192 quasi-random draws. A bare `q` drops its axis,
        and a frame gains a column `quantile`. For many contexts, `summary(quantiles=q)` takes a
        sixteenth of those draws.
        """
        levels = read_levels(q, "q")
        y, single = self.read_contexts(given)
        values, dim = self.distribution.quantile(levels.ravel(), y), len(self.target_names)
        if library := self._library_for(given):
            labels = {} if single else {"row": np.arange(len(y)).repeat(levels.size)}
            labels["quantile"] = np.tile(levels, len(y))
            return self._frame(values.reshape(-1, dim), library, labels)
        shape = *(() if single else (len(y),)), *levels.shape, dim
        return self._array(values.reshape(-1, dim)).reshape(shape)

    def summary(
        self,
        given: Any = None,
        level: float = 0.9,
        *,
        quantiles: ArrayLike | None = None,
        draws: int | None = None,
    ) -> Any:
        """Each target's mean, sd, median and central interval, with one row for each context.

        A target `mass` has the columns `mass_mean`, `mass_sd`, `mass_median`, `mass_low` and
        `mass_high`. One of labels has the likeliest, `species_mode`, and each one's probability,
        as `species=Gentoo`. A row that cannot be answered is left empty, and counted in a
        `DataWarning`.

        Args:
            given: The contexts.
            level: The probability that the interval holds.
            quantiles: Levels to give in place of those five figures, as `mass_q0.05`.
            draws: The quasi-random draws behind each row, rounded up to a power of two. By default
                256 for one target and 512 for several, or more for levels far in a tail.

        Returns:
            A frame of the library of `given`, with its index. For other input, a pandas frame, or a
            dictionary of columns if pandas is not there.
        """
        request, unanswered = Request.of(level, quantiles, draws), Unanswered()
        [given] = collected(given)
        y, _ = read_rows(given, self.givens.columns, "given", unanswered.read)
        answered = self.answerable(y, unanswered)
        unanswered.warn()
        self._warn_of_guesses(y, answered)
        return summary_frame(self.summarise(y, request, answered), given)

    def summarise(self, y: Floats, request: Request, answered: Mask) -> dict[str, Any]:
        """The columns of `summary`, from a matrix of contexts and its `answerable` rows."""
        return request.columns(self.targets.columns, self.marginals(y[answered], request), answered)

    def marginals(self, y: Floats, request: Request) -> Marginals:
        """The figures behind those columns."""
        return marginals(self.distribution, y, request)

    def outside(self, given: Any) -> Mask:
        """Which context rows lie beyond the training range in some column, as (rows,)."""
        y, _ = read_rows(given, self.givens.columns, "given")
        return np.asarray(self.givens.outside(y).any(axis=1))

    def control_at(self, given: Any = None) -> Control:
        """The control on R^d that takes the base noise to the encoded draws at one context."""
        y, _ = self.read_contexts(given)
        if len(y) != 1:
            raise ValueError(f"control_at takes one context, not {len(y)}")
        return self.flow.at(self.givens.encode(y)[0])

    @property
    def control(self) -> Control:
        """The block-triangular control (1.6) on (encoded context, features, targets).

        Start it from `encode_given(y)`, then zeros for the features, then the noise: its last d
        coordinates end at the encoded draws, and the context does not move.
        """
        return self.flow.joint

    def encode(self, x: Any, given: Any = None) -> Floats:
        """Targets on the flow's scale. A repeated value goes to the middle of its cell.

        `given` is needed only where a context column limits a target, or turns a periodic one.
        """
        rows, single = read_rows(x, self.targets.columns, "x")
        rows = self.targets.snapped(rows)
        refuse_cells(~np.isfinite(rows), rows, self.target_names, "is not a finite number")
        contexts = self._contexts_of(len(rows), self._holding_context(x, given))
        never = [self.targets.at(j, rows, contexts).impossible(v) for j, v in enumerate(rows.T)]
        refuse_cells(
            np.column_stack(never), rows, self.target_names, "is outside the model's support"
        )
        encoded = self.targets.encode(rows, 0.5, contexts)[0]
        return encoded[0] if single else encoded

    def decode(self, u: ArrayLike, given: Any = None) -> Floats:
        """Points on the flow's scale, (..., d), as targets. `given` is as for `encode`."""
        points, dim = finite(u, "u"), len(self.target_names)
        if points.shape[-1:] != (dim,) and (dim > 1 or points.ndim > 1):
            raise ValueError(f"u must have shape (n, {dim}), not {points.shape}")
        rows = points.reshape(-1, dim)
        contexts = self._contexts_of(len(rows), given)
        return self.targets.decode(rows, None, contexts).reshape(points.shape)

    def _contexts_of(self, rows: int, given: Any) -> Floats | None:
        if not self.targets.reads_context:
            return None
        y, _ = self.read_contexts(given)
        if len(y) not in (1, rows):
            raise ValueError(f"given must have 1 row or {rows} rows, not {len(y)}")
        return self.distribution.contexts(y)

    def encode_given(self, given: Any = None) -> Floats:
        """Contexts on the flow's scale, with one indicator column for each category."""
        y, single = self.read_contexts(given)
        encoded = self.givens.encode(y)
        return encoded[0] if single else encoded

    def save(self, path: PathLike) -> None:
        """Write a model file, atomically. `switchflow.load` reads it."""
        targets = [c.category if isinstance(c, Label) else c for c in self.targets.columns]
        columns = {"targets": to_json(targets), "givens": to_json(self.givens.columns)}
        header = {"kind": self.kind, "base": self.base, "record": self.record, **columns}
        write_model(path, header, self.to_arrays())

    def to_arrays(self) -> Arrays:
        """The members of its model file."""
        return self.flow.to_arrays()

    @classmethod
    def from_file(cls, header: Header, arrays: Arrays) -> Self:
        """The inverse of `save`, given what its file holds."""
        targets, givens = from_json(header["targets"]), from_json(header["givens"])
        check_columns(targets, givens, record := header["record"])
        return cls(ConditionalControl.from_arrays(arrays), targets, givens, header["base"], record)

    def _library_for(self, given: Any) -> str | None:
        """The library whose frame answers this input, or None for an array."""
        if given is not None and not isinstance(given, Mapping):
            return frame_library(given)
        library = self.record.get("frames")
        return (
            library if library in ("pandas", "polars", "pyarrow") and find_spec(library) else None
        )

    def _columns(self, values: Floats, labels: dict[str, Any]) -> dict[str, Any]:
        columns = {}
        for name, label in labels.items():
            while name in self.target_names:
                name += "_"
            columns[name] = label
        pairs = zip(self.targets.columns, values.T, strict=True)
        return columns | {target.name: target.written(own) for target, own in pairs}

    def _array(self, values: Floats) -> np.ndarray:
        """Rows of targets as one array: of objects, unless the columns are of one kind."""
        if not any(target.labels or target.time for target in self.targets.columns):
            return values
        columns = list(map(as_array, self._columns(values, {}).values()))
        are_alike = len({column.dtype for column in columns}) == 1
        return np.column_stack(columns if are_alike else [c.astype(object) for c in columns])

    def _frame(self, values: Floats, library: str, labels: dict[str, Any]) -> Any:
        return make_frame(self._columns(values, labels), library)


def describe_broken(rows: int, total: int, counts: Mapping[str, int]) -> str:
    """A sentence on the rows that lie beyond an inferred limit, from their counts by target."""
    columns = ", ".join(f"{count} in {name!r}" for name, count in counts.items() if count)
    return (
        f"{rows} of {total} rows break a limit that the fit inferred, and score low ({columns}); "
        "to fit without it, set that target's bounds to (-inf, inf)"
    )
