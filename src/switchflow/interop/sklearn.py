"""scikit-learn estimators of the whole conditional distribution."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats
from switchflow.data.options import MIN_ROWS
from switchflow.data.sources import read_weights
from switchflow.extras import extra
from switchflow.fitting.fit import fit
from switchflow.fitting.joint import fit_joint
from switchflow.sampler.summary import Request
from switchflow.tables.frames import frame_library, named_columns, to_table
from switchflow.tables.table import Times

with extra("sklearn", "scikit-learn"):
    from sklearn.base import (
        BaseEstimator,
        ClassifierMixin,
        OneToOneFeatureMixin,
        RegressorMixin,
        TransformerMixin,
    )
    from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data


class _OnTables(BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _context(self, X: Any, reset: bool = False) -> dict[str, Any]:
        """The columns of X by name."""
        if not reset:
            check_is_fitted(self, "model_")
        if frame_library(X) and (named := named_columns(X)) is not None:
            validate_data(self, X, reset=reset, skip_check_array=True)
            columns = list(named.values())
        else:
            matrix = validate_data(
                self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan"
            )
            columns = list(matrix.T)
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(len(columns))])
        return dict(zip(names, columns, strict=True))


class _Estimator(_OnTables):
    def __init__(
        self,
        bounds: Any = None,
        encodings: Any = None,
        effort: float = 1.0,
        random_state: Any = 0,
        optional: Any = False,
    ) -> None:
        self.bounds, self.encodings, self.effort = bounds, encodings, effort
        self.random_state, self.optional = random_state, optional

    def _fit(
        self, targets: Any, context: Any, weights: Floats, groups: Any, kind: str = ""
    ) -> None:
        self.model_ = fit(
            targets,
            context,
            bounds=self.bounds,
            weights=weights,
            groups=groups,
            encodings={**(self.encodings or {}), **dict.fromkeys(targets if kind else (), kind)},
            optional=self.optional,
            effort=self.effort,
            seed=_seed(self.random_state),
        )


class FlowRegressor(RegressorMixin, _Estimator):
    """p(y | X) by `switchflow.fit`, for one target or several.

    The names are scikit-learn's: X is the context and y the targets. A data frame X may hold text,
    and any X gaps. Where y was flat, no result has an axis of targets.

    Args:
        bounds, encodings, effort, optional: As for `switchflow.fit`. Columns without names are
            called x0, x1, ... in X and y0, y1, ... in y.
        random_state: Fixes the fit.

    Attributes:
        model_: The fitted `Sampler`.
    """

    def fit(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> "FlowRegressor":
        """Fit by maximum likelihood. `groups` is as for `switchflow.fit`."""
        if y is None:
            raise ValueError("FlowRegressor requires y to be passed, but the target y is None")
        context, values = self._context(X, reset=True), _targets(y, MIN_ROWS)
        check_consistent_length(X, values)
        self._flat = values.ndim == 1
        columns = values.reshape(len(values), -1).T
        targets = dict(zip(_target_names(y, len(columns), context), columns, strict=True))
        self._fit(targets, context, _weights(sample_weight, len(values)), groups)
        return self

    def predict(self, X: Any) -> Floats:
        """The conditional mean, (rows, d)."""
        context = self._context(X)
        figures: Any = self.model_.marginals(self.model_.read_contexts(context)[0], Request.of())
        return self._shaped(np.column_stack([marginal.mean for marginal in figures]))

    def predict_quantiles(self, X: Any, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> Floats:
        """Each target's quantiles, (rows, len(quantiles), d). They never cross."""
        context = self._context(X)
        return self._shaped(self.model_.quantile(quantiles, context))

    def sample(self, X: Any, n_samples: int = 1, random_state: Any = None) -> Floats:
        """Draws at each row, (rows, n_samples, d). They are fresh unless `random_state` is set."""
        context = self._context(X)
        return self._shaped(self.model_.sample(n_samples, context, _seed(random_state)))

    def log_prob(self, X: Any, y: Any) -> Floats:
        """The log density of each row of y, (rows,)."""
        context, values = self._context(X), _targets(y, 1)
        check_consistent_length(X, values)
        values, names = values.reshape(len(values), -1), list(named_columns(y) or ())
        if sorted(names) == sorted(self.model_.target_names):
            values = values[:, [names.index(name) for name in self.model_.target_names]]
        return self.model_.log_prob(values, context)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The mean log density, in nats per row. Unlike R^2, it judges the whole distribution.

        Rows that have no density because of an empty cell are left out, with a counted warning.
        """
        scores = self.log_prob(X, y)
        weights = _weights(sample_weight, len(scores))
        counted = (weights != 0) & ~np.isnan(scores)
        if not counted.any():
            raise ValueError("no row can be scored: each has an empty cell, or no weight")
        return float(np.average(scores[counted], weights=weights[counted]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        # scikit-learn would otherwise take `score` for R^2, and expect it above 0.5.
        tags.regressor_tags.poor_score = True
        return tags

    def _shaped(self, values: Floats) -> Floats:
        return values[..., 0] if self._flat else values


class FlowClassifier(ClassifierMixin, _Estimator):
    """P(y | X) for one column of labels. It takes X and the arguments as `FlowRegressor` does.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        model_: The fitted `Sampler`, in which they are text.
    """

    def fit(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> "FlowClassifier":
        """Fit by maximum likelihood. `groups` is as for `switchflow.fit`."""
        if y is None:
            raise ValueError("FlowClassifier requires y to be passed, but the target y is None")
        context, values = self._context(X, reset=True), _targets(y, MIN_ROWS, dtype=None)
        check_consistent_length(X, values := column_or_1d(values, warn=True))
        check_classification_targets(values)
        self.classes_, codes = np.unique(values, return_inverse=True)
        weights, labels = _weights(sample_weight, len(codes)), self.classes_.astype(str)
        if len(np.unique(codes[weights > 0])) < 2:
            raise ValueError("y holds only one class")
        if len({label.strip() for label in labels} - {""}) < len(labels):
            raise ValueError("a class is blank, or two differ only in their outer spaces")
        [name] = _target_names(y, 1, context)
        self._fit({name: labels[codes]}, context, weights, groups, "category")
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability, (rows, classes). One that had no weight gets zero."""
        context = self._context(X)
        shares: Any = self.model_.marginals(self.model_.read_contexts(context)[0], Request.of())[0]
        labels: Any = np.array(self.model_.targets.columns[0].labels)
        return shares @ (labels[:, None] == np.strings.strip(self.classes_.astype(str)))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class FlowImputer(OneToOneFeatureMixin, TransformerMixin, _OnTables):
    """Fills each gap with a draw given the rest of its row, by `switchflow.fit_joint`.

    A data frame may hold text and dates, and comes back as a frame. A cell that does not apply to
    its row stays empty, and is counted in a warning.

    Args:
        bounds, encodings, effort: As for `switchflow.fit_joint`.
        random_state: Fixes the fit and the draws.

    Attributes:
        model_: The fitted `JointSampler`.
    """

    def __init__(
        self, bounds: Any = None, encodings: Any = None, effort: float = 1.0, random_state: Any = 0
    ) -> None:
        self.bounds, self.encodings, self.effort = bounds, encodings, effort
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> "FlowImputer":
        """Fit all the columns of X. `y` is not used, since new rows will not have it."""
        columns = self._context(X, reset=True)
        check_array(np.zeros((len(next(iter(columns.values()))), 1)), ensure_min_samples=MIN_ROWS)
        options = {"bounds": self.bounds, "encodings": self.encodings, "effort": self.effort}
        self.model_ = fit_joint(columns, groups=groups, seed=_seed(self.random_state), **options)
        return self

    def transform(self, X: Any) -> Any:
        """A copy of X with its gaps filled."""
        columns, seed = self._context(X), _seed(self.random_state)
        if frame_library(X) and list(named_columns(X) or ()) == list(columns):
            return self.model_.impute(X, seed=seed)
        return np.column_stack(list(self.model_.impute(columns, seed=seed).values()))


def _targets(y: Any, least: int, dtype: Any = np.float64) -> np.ndarray:
    is_time = getattr(getattr(y, "dtype", None), "kind", None) in ("m", "M")
    named = named_columns(y) or ({"y": np.ravel(y)} if is_time else {})
    for name, column in to_table(named, named).items():
        if isinstance(column, Times):
            raise ValueError(
                f"scikit-learn's targets are numbers or labels, and {name!r} holds {column.kind}s: "
                "use switchflow.fit"
            )
    return check_array(y, ensure_2d=False, dtype=dtype, ensure_min_samples=least, input_name="y")


def _weights(sample_weight: ArrayLike | None, rows: int) -> Floats:
    weights = np.ones(rows) if sample_weight is None else np.asarray(sample_weight, np.float64)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight must have shape ({rows},), not {weights.shape}")
    weights = read_weights(weights, "sample_weight")
    if not weights.any():
        raise ValueError("every sample_weight is zero")
    return weights


def _target_names(y: Any, count: int, context: dict[str, Any]) -> list[str]:
    own = getattr(y, "columns", [getattr(y, "name", None)])
    named = all(isinstance(name, str) and name for name in own)
    names = list(own) if named else [f"y{j}" for j in range(count)]
    while not context.keys().isdisjoint(names):
        names = [name + "_" for name in names]
    return names


def _seed(random_state: Any) -> int:
    """An integer is the seed itself, so that the results are those of `switchflow.fit`."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))
