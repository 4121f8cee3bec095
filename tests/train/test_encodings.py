"""What is chosen for each kind of column, and that fits with it give the right distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import switchflow as sf

ROWS = 2_000
RNG = np.random.default_rng(0)
E, Y = RNG.normal(size=(2, ROWS))
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*training range")

COLUMNS = {
    "linear": E,
    "at least 0 (inferred), log scale": np.exp(2 * E),
    "log-like beyond": RNG.standard_cauchy(ROWS),
    "grid of step 0.1, linear": np.round(400 + 5 * E, 1),
    "grid of step 0.25, linear": np.round(4 * E) / 4 + 1e6,
    "grid of step 0.3, linear": np.round(3 * E) * 0.3 + np.pi,
    "grid of step 1, at least 0": RNG.poisson(3, ROWS),
    "grid of step 1, at least 0, at most 1": E > 1,
    "grid of step 1, at least 1, at most 5": RNG.integers(1, 6, ROWS),
    "point mass at 0, at least 0": np.where(Y > 0, np.exp(E), 0),
    "point mass at 0.5, linear": np.where(Y > 1, 0.5, E),
    "grid of step 0.01, point mass at 0,": np.where(Y > 1, 0, np.round(E, 2)),
    "4 levels": RNG.choice([0.1, 0.25, 1, 7], ROWS),
}


@pytest.mark.parametrize("described", COLUMNS)
def test_each_kind_is_recognised_and_invertible(described, tmp_path):
    x = np.asarray(COLUMNS[described], dtype=float)
    sf.fit(x, effort=0.01).save(tmp_path / "model.npz")
    model = sf.load(tmp_path / "model.npz")
    assert model.targets.columns[0].describe().startswith(described)
    assert_allclose(model.decode(model.encode(x))[:, 0], x, rtol=1e-10, atol=1e-10)
    scaled = sf.fit(x * 7e-4, effort=0.01)
    assert_allclose(scaled.encode(x * 7e-4), model.encode(x), atol=1e-4)
    # The distribution function, the quantiles and the draws tell one story.
    draws, levels = model.sample(40_000, seed=0)[:, 0], np.array([0.1, 0.5, 0.9])
    points = model.quantile(levels)[:, 0]
    assert (model.cdf(points) >= levels - 1e-9).all()
    assert_allclose(model.cdf(points), (draws[:, None] <= points).mean(0), atol=0.01)


def test_decimal_grids_give_the_numbers_as_typed():
    draws = sf.fit(np.round(40 + 5 * E, 1), effort=0.01).sample(1_000, seed=0)
    assert_array_equal(draws, np.round(draws, 1))


def test_resampled_rows_are_not_point_masses():
    x = RNG.choice(E[:600], ROWS)
    model = sf.fit(x)
    assert model.targets.columns[0].bins is None
    assert -model.log_prob(E[600:]).mean() < -stats.norm.logpdf(E[600:]).mean() + 0.05


def test_a_binary_target_is_calibrated():
    rng = np.random.default_rng(1)
    model = sf.fit(rng.random(ROWS) < special.expit(2 * Y), Y)
    at = np.linspace(-1.5, 1.5, 7)
    assert_allclose(np.exp(model.log_prob([1.0], at)), special.expit(2 * at), atol=0.07)
    assert set(model.sample(5_000, [0.0], seed=0).ravel()) == {0, 1}
    assert model.log_prob([2.0], [0.0]) == -np.inf


def test_counts_beside_a_continuous_target():
    rng = np.random.default_rng(2)
    counts = rng.poisson(np.exp(Y))
    model = sf.fit(np.column_stack([counts, counts + E]), Y)
    y = rng.normal(size=ROWS)
    new, e = rng.poisson(np.exp(y)), rng.normal(size=ROWS)
    truth = (stats.poisson.logpmf(new, np.exp(y)) + stats.norm.logpdf(e)).mean()
    assert truth - 0.15 < model.log_prob(np.column_stack([new, new + e]), y).mean() < truth + 0.02


def test_bounds_beside_repeated_values():
    share = np.where(Y > 1, 0.0, special.expit(E))
    rounded = np.round(share, 2)
    for x in (share, rounded):
        draws = sf.fit(x, bounds=(0, 1), effort=0.2).sample(50_000, seed=0)
        assert 0 == draws.min() <= draws.max() <= 1
        assert (draws == 0).mean() == pytest.approx((x == 0).mean(), abs=0.04)


def test_a_straight_line_in_a_skewed_context_is_kept():
    rng = np.random.default_rng(3)
    y, e = np.exp(rng.normal(size=(2, ROWS))), rng.normal(size=(2, ROWS))
    model = sf.fit(y[0] + 0.1 * e[0], y[0])
    truth = stats.norm.logpdf(0.1 * e[1], scale=0.1).mean()
    assert model.log_prob(y[1] + 0.1 * e[1], y[1]).mean() > truth - 0.1


def test_overrides():
    year = 2007 + np.arange(ROWS) % 3
    kinds = {"x": "continuous", "year": "category", "size": "linear"}
    context = {"year": year, "size": np.exp(3 * Y), "flag": Y > 0}
    model = sf.fit({"x": np.round(E, 1)}, context, encodings=kinds, effort=0.01)
    assert model.targets.columns[0].describe() == "linear"
    assert model.givens.columns[0].labels == ("2007", "2008", "2009")
    assert model.givens.columns[1].describe().startswith("linear")
    typed = {"year": "2008", "size": "1.5", "flag": "true"}
    native = {"year": 2008, "size": 1.5, "flag": True}
    assert_array_equal(model.encode_given(typed), model.encode_given(native))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": E, "bounds": [(0, None)]}, "column 'x0'.*outside its bounds"),
        ({"x": E, "bounds": {"mass": (0, 1)}}, "bounds names 'mass'"),
        ({"x": E, "bounds": [(1, 0)]}, "low < high"),
        ({"x": E, "encodings": {"x0": "grid"}}, "not evenly spaced"),
        ({"x": E, "encodings": {"x0": "cubic"}}, "must be one of"),
        ({"x": E, "encodings": {"x0": "category"}}, "2000 labels, and the limit"),
        ({"x": E, "given": Y[:5]}, "2000 rows, like x, not 5"),
        ({"x": E[:5]}, "needs 10"),
        ({"x": np.zeros((20, 257))}, "1 to 256 targets"),
        ({"x": E[:20], "given": np.zeros((20, 10_001))}, "at most 10000"),
        ({"x": E, "given": {"id": [f"r{i}" for i in range(ROWS)]}}, "'id' has 2000 categories"),
        ({"x": E, "given": {"y": ["n/a", *map(str, Y[1:].round(1))]}}, "because of 'n/a'"),
        ({"x": E, "effort": 0}, "effort"),
    ],
)
def test_refusals_name_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        sf.fit(**arguments)
