import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from switchflow.interop.sklearn import FlowClassifier, FlowImputer, FlowRegressor

NO_DENSITY = "the target is an exact affine function of X, and so has no density"
NOT_APPLICABLE = {
    "check_regressors_no_decision_function": NO_DENSITY,
    "check_sample_weights_shape": NO_DENSITY,
    "check_sample_weights_not_overwritten": "its weights leave fewer than ten effective rows",
    "check_sample_weight_equivalence_on_dense_data": "batches and held-out rows are random",
}


def not_applicable(estimator):
    if isinstance(estimator, FlowImputer):
        return {}
    has_density = isinstance(estimator, FlowRegressor)
    return {name: why for name, why in NOT_APPLICABLE.items() if has_density or why != NO_DENSITY}


@pytest.mark.filterwarnings("ignore::switchflow.tables.table.DataWarning")
@parametrize_with_checks(
    [FlowImputer(effort=1e-4), FlowRegressor(effort=1e-4), FlowClassifier(effort=1e-4)],
    expected_failed_checks=not_applicable,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_classifier_s_columns_follow_its_classes():
    rng = np.random.default_rng(0)
    X, classes = rng.normal(size=(3000, 1)), np.array([-1, 2, 10])
    y = classes[(X * [-1, 0, 1] + rng.gumbel(size=(3000, 3))).argmax(axis=1)]
    y[0] = 5
    model = FlowClassifier(effort=0.02).fit(X, y, sample_weight=y != 5)
    odds = np.exp([-1, 0, -np.inf, 1])
    np.testing.assert_allclose(model.predict_proba([[1.0]])[0], odds / odds.sum(), atol=0.03)
    assert model.predict([[-2.0], [2.0]]).tolist() == [-1, 10]


def test_mean_quantiles_draws_and_score_match_the_truth():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=6000), "kind": rng.choice(["a", "b"], 6000)})
    centre = 0.5 * X["size"] + (X["kind"] == "b")
    y = np.exp(centre + 0.5 * rng.normal(size=6000)).rename("mass")
    model = FlowRegressor(bounds={"mass": (0, None)}, effort=0.02).fit(X, y)
    new, middle = pd.DataFrame({"size": [0.0, 1.0], "kind": ["a", "b"]}), np.array([0, 1.5])
    np.testing.assert_allclose(model.predict(new), np.exp(middle + 0.125), rtol=0.05)
    want = np.exp(middle[:, None] + 0.5 * norm.ppf([0.1, 0.5, 0.9]))
    np.testing.assert_allclose(model.predict_quantiles(new, [0.1, 0.5, 0.9]), want, rtol=0.05)
    draws = model.sample(new, 20_000, random_state=0)
    np.testing.assert_allclose(draws.mean(axis=1), model.predict(new), rtol=0.02)
    assert not np.array_equal(model.sample(new), model.sample(new))
    best = np.mean(norm.logpdf(np.log(y), centre, 0.5) - np.log(y))
    assert model.score(X, y) == pytest.approx(best, abs=0.02)
    with pytest.raises(ValueError, match="same order"):
        model.predict(new[["kind", "size"]])


@pytest.mark.filterwarnings("ignore::switchflow.tables.table.DataWarning")
def test_a_search_over_a_pipeline_finds_the_right_encoding():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 2))
    y = np.exp(X + rng.normal(size=X.shape))
    pipeline = make_pipeline(StandardScaler(), FlowRegressor(effort=1e-4))
    choices = [dict.fromkeys(["y0", "y1"], kind) for kind in ("linear", "log")]
    search = GridSearchCV(pipeline, {"flowregressor__encodings": choices}, cv=2).fit(X, y)
    assert search.best_index_ == 1
    assert search.predict(X[:3]).shape == (3, 2)
    assert search.best_estimator_[-1].predict_quantiles(X[:4]).shape == (4, 3, 2)


def test_an_empty_cell_leaves_its_row_out_of_the_score():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"size": rng.normal(size=5000)}), rng.normal(size=5000)
    model = FlowRegressor(effort=1e-4).fit(X, y)
    X.loc[0, "size"] = np.nan
    with pytest.warns(UserWarning, match="1 of 50 rows"):
        assert model.score(X[:50], y[:50]) == pytest.approx(model.score(X[1:50], y[1:50]))
