"""Encodings keep what a column shows: its sign, its heaps, its empty stretches and its tails."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import switchflow as sf
from switchflow.tables.table import DataWarning

ROWS = 3_000
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*training range")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draws_of(model, n=100_000):
    return model.sample(n, seed=0)[:, 0]


@pytest.mark.parametrize("decimals", [15, 2])
@pytest.mark.parametrize("side", [1, -1])
def test_a_column_keeps_its_sign_softly(rng, side, decimals):
    x = side * rng.uniform(0.05, 5, ROWS).round(decimals)
    model = sf.fit(x, effort=0.2)
    draws = side * draws_of(model)
    assert draws.min() > 0
    assert (draws < 0.5).mean() == pytest.approx(0.45 / 4.95, abs=0.025)
    assert "(inferred)" in model.targets.columns[0].describe()
    with pytest.warns(DataWarning, match="1 of 2 rows"):
        inside, beyond = model.log_prob([side, -side])
    assert -30 < beyond < inside - 5
    free = sf.fit(x, bounds=False, effort=0.01)
    assert (side * draws_of(free)).min() < 0


@pytest.mark.parametrize(("share", "decimals"), [(0.02, 2), (0.02, 15), (0.4, 1)])
def test_a_grid_that_most_values_lie_on(rng, share, decimals):
    exact = rng.normal(3, 4, ROWS)
    x = np.where(rng.random(ROWS) < share, exact.round(decimals), (2 * exact).round() / 2)
    model = sf.fit(x, effort=0.2)
    assert "mostly in steps of 0.5" in model.targets.columns[0].describe()
    draws = draws_of(model)
    assert (2 * draws % 1 != 0).mean() == pytest.approx((2 * x % 1 != 0).mean(), rel=0.1)
    assert_allclose(model.decode(model.encode(x))[:, 0], x, atol=1e-9)
    points = np.array([-2, 2.5, 2.7, 3, 9.1])
    assert_allclose(model.cdf(points), (draws[:, None] <= points).mean(axis=0), atol=0.005)
    # A heap's score is its mass; a value between two has the density of the unrounded rows.
    unit = 10.0**-decimals if decimals < 15 else 1
    on, between = np.exp(model.log_prob([3.0, 3.2]))
    assert on * unit == pytest.approx((draws == 3).mean(), rel=0.05)
    assert between == pytest.approx(share * stats.norm.pdf(3.2, 3, 4), rel=0.3)


def test_ages_with_infants_and_an_imputed_mean(rng):
    age = np.where(rng.random(ROWS) < 0.1, rng.uniform(0.4, 10, ROWS), rng.gamma(7, 4.5, ROWS))
    age = np.where(age < 1, age.round(2), age.round() + 0.5 * (rng.random(ROWS) < 0.03))
    age[:300] = 29.699118
    draws = draws_of(sf.fit(age, effort=0.3))
    assert draws.min() > 0
    assert (draws == 29.699118).mean() == pytest.approx(0.1, abs=0.025)
    assert (draws % 1 == 0).mean() == pytest.approx((age % 1 == 0).mean(), abs=0.025)


@pytest.mark.parametrize("codes", [[-1], [-9, -8], [997, 999]])
@pytest.mark.parametrize("decimals", [15, 1])
def test_nothing_is_drawn_between_sentinels_and_the_values(rng, codes, decimals):
    x = (0.05 + rng.gamma(2.5, 0.45, ROWS)).round(decimals)
    x[: ROWS // 2] = rng.choice(codes, ROWS // 2)
    model = sf.fit(x, effort=0.3)
    draws = draws_of(model)
    for code in codes:
        assert (draws == code).mean() == pytest.approx((x == code).mean(), abs=0.04)
    others = draws[~np.isin(draws, codes)]
    assert ((others < 0) | (others > 20)).mean() < 5e-4
    assert "empty beside a sentinel (inferred)" in model.targets.columns[0].describe()
    with pytest.warns(DataWarning, match="1 of 2 rows"):
        assert np.isfinite(model.log_prob([1.0, codes[0] / 2])).all()


def test_a_sentinel_close_to_zero_leaves_the_others_their_sign(rng):
    x = np.where(rng.random(ROWS) < 0.7, -1, rng.exponential(200, ROWS))
    draws = draws_of(sf.fit(x, effort=0.2))
    assert (draws[draws != -1] < 0).mean() < 5e-4


def test_heaps_in_converted_units(rng):
    kilos, pound = rng.normal(70, 12, ROWS), 0.45359237
    x = np.where(rng.random(ROWS) < 0.05, kilos, (kilos / pound).round() * pound)
    pounds = draws_of(sf.fit(x, effort=0.05)) / pound
    assert np.isclose(pounds, pounds.round(), rtol=1e-9).mean() == pytest.approx(0.95, abs=0.01)


def test_zeros_beside_small_amounts_leave_no_gap(rng):
    x = np.maximum(rng.normal(size=ROWS), 0)
    assert "sentinel" not in sf.fit(x, effort=0.01).targets.columns[0].describe()


@pytest.mark.parametrize("kind", ["contaminated", "mostly zero", "negative"])
def test_draws_have_the_mean_and_spread_of_the_rows(rng, kind):
    y, e, chance = rng.normal(size=ROWS), rng.normal(size=ROWS), rng.random(ROWS)
    x = {
        "contaminated": 8 + y + e + (chance < 0.03) * rng.uniform(0, 50, ROWS),
        "mostly zero": (chance < 0.1) * np.exp(0.4 * y + 1.3 * e),
        "negative": -np.exp(0.5 * y + e),
    }[kind]
    draws = sf.fit(x, y, effort=0.3).sample(200, y, seed=0)
    assert draws.mean() == pytest.approx(x.mean(), rel=0.1)
    assert draws.std() == pytest.approx(x.std(), rel=0.2)


def test_the_tail_is_not_mended_at_the_cost_of_a_sharp_context(rng):
    y = rng.normal(size=ROWS)
    x = y + 0.05 * rng.normal(size=ROWS) + (np.arange(ROWS) < 6) * rng.uniform(15, 30, ROWS)
    edge = np.sort(y)[-3:, None]
    bands = sf.fit(x, y).quantile([0.1, 0.9], edge)[..., 0]
    assert_allclose(bands, edge + np.array([-0.064, 0.064]), atol=0.15)


def test_values_rounded_again_in_other_units_lie_on_a_grid():
    rng = np.random.default_rng(0)
    x = (rng.lognormal(3.9, 0.28, 4_000).round() * 0.02586).round(2)
    model = sf.fit(x, effort=0.2)
    assert model.targets.columns[0].bins.grid.spacing == pytest.approx(0.02586, rel=1e-3)
    levels = [0.005, 0.05, 0.5, 0.95]
    assert_allclose(model.quantile(levels).ravel(), np.quantile(x, levels), atol=0.06)


def test_dry_days_in_converted_units_are_exactly_zero(rng):
    inches = rng.exponential(0.12, 4 * ROWS).round(2) * (rng.random(4 * ROWS) < 0.5)
    rain = (25.4 * inches).round(1)
    model = sf.fit(rain, effort=0.1)
    assert model.targets.columns[0].bins.grid.spacing == pytest.approx(0.254, rel=1e-3)
    assert (draws_of(model) == 0).mean() == pytest.approx((rain == 0).mean(), abs=0.03)


def test_a_top_code_just_off_a_grid_is_drawn_exactly(rng):
    x = np.minimum(100 * rng.lognormal(5, 0.5, 4 * ROWS).round(), 30_001)
    draws = draws_of(sf.fit(x, effort=0.1))
    assert draws.max() == 30_001
    assert (draws == 30_001).mean() == pytest.approx((x == 30_001).mean(), abs=0.015)


def test_matching_a_count_s_long_tail_leaves_its_common_values_their_shares(rng):
    rare = np.ceil(1 + rng.pareto(1.6, 2 * ROWS) * 1.5).clip(max=80)
    x = np.where(rng.random(2 * ROWS) < 0.85, rng.random(2 * ROWS) < 0.8, rare)
    draws = np.concatenate([draws_of(sf.fit(x, seed=seed)) for seed in range(3)])
    assert (draws == 1).mean() == pytest.approx((x == 1).mean(), abs=0.02)
    assert draws.mean() == pytest.approx(x.mean(), rel=0.05)
