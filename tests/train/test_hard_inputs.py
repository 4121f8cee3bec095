"""Kinds of input that break conditional samplers, each with its right result, at the defaults."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import switchflow as sf
from switchflow.tables.table import DataWarning

ROWS = 2_000
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*training range")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def linear():
    """x = y + e in three dimensions, from arrays."""
    y, e = np.random.default_rng(1).normal(size=(2, ROWS, 3))
    return sf.fit(y + e, y, effort=0.1)


def nll(model, x, y=None):
    return -model.log_prob(x, y).mean()


def fit_and_test(simulate, rng, **options):
    """A model fitted on fresh rows, and as many again to test it on."""
    return sf.fit(*simulate(rng), **options), simulate(rng)


def test_bounds_hold_by_construction(rng):
    x = rng.random((ROWS, 10))
    model = sf.fit(x, x + 0.05 * rng.normal(size=x.shape), bounds=[(0, 1)] * 10)
    draws = model.sample(20_000, np.full(10, 1.2), seed=0)
    assert 0 < draws.min() <= draws.max() < 1
    assert np.median(draws) > 0.95
    assert np.isfinite(model.log_prob(draws, np.full(10, 1.2))).all()
    assert model.log_prob(np.r_[1.001, np.full(9, 0.5)], np.full(10, 0.5)) == -np.inf


@pytest.mark.parametrize("bounds", [(0, 1), (0, None), (-np.inf, 1)])
def test_bounded_density_integrates_to_one(rng, bounds):
    x = rng.random(ROWS)
    x[:2] = 0, 1
    model = sf.fit(x, x + 0.05 * rng.normal(size=ROWS), bounds=[bounds], effort=0.3)
    grid = np.linspace(-0.5, 1.5, 20_001)
    for y in (0.0, 0.5, 1.05):
        assert np.trapezoid(np.exp(model.log_prob(grid, [y])), grid) == pytest.approx(1, abs=0.01)
    assert np.isfinite(model.log_prob([0.0, 1.0], [0.0, 1.0])).all()


def test_far_observation_is_flagged_and_harms_no_other(linear, rng):
    y = rng.uniform(-1, 1, (100, 3))
    far = y.copy()
    far[7] = 1_000
    with pytest.warns(DataWarning, match="row 7"):
        draws = linear.sample(50, far, seed=0)
    assert np.isfinite(draws).all()
    assert_array_equal(np.flatnonzero(linear.outside(far)), [7])
    assert_array_equal(np.delete(draws, 7, 0), np.delete(linear.sample(50, y, seed=0), 7, 0))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_query(linear, bad):
    y = np.zeros((4, 3))
    y[2, 1] = bad
    with pytest.raises(ValueError, match="row 2, column 'y1'"):
        linear.sample(5, y)
    with pytest.warns(DataWarning, match=r"1 of 4 rows.*1 in 'y1'"):
        scores = linear.log_prob(np.zeros((4, 3)), y)
    assert_array_equal(np.isnan(scores), [False, False, True, False])


def test_unseen_category_is_named(rng):
    kind = rng.choice(["a", "b"], ROWS)
    model = sf.fit(rng.normal(size=ROWS) + (kind == "a"), {"kind": kind}, effort=0.05)
    with pytest.raises(ValueError, match="row 1, column 'kind': 'c' was never seen"):
        model.sample(5, {"kind": ["a", "c"]})


def test_values_over_many_orders_of_magnitude(rng):
    def simulate(rng):
        log_x = 8 * rng.normal(size=ROWS)
        return np.exp(log_x), log_x + rng.normal(size=ROWS)

    model, (x, y) = fit_and_test(simulate, rng)
    truth = -stats.lognorm.logpdf(x, np.sqrt(64 / 65), scale=np.exp(y * 64 / 65)).mean()
    assert nll(model, x, y) < truth + 0.03
    assert model.sample(10_000, [-20.0], seed=0).min() > 0


def test_infinite_cells_are_dropped_and_counted_alike(rng):
    x = rng.random(ROWS)
    y = np.where(x > 0.8, np.inf, x + 0.1 * rng.normal(size=ROWS))
    counted = f"{(x > 0.8).sum()} of {ROWS} rows.*{(x > 0.8).sum()} in 'y0'"
    with pytest.warns(DataWarning, match=counted):
        model = sf.fit(x, y, effort=0.1)
    with pytest.warns(DataWarning, match=counted):
        assert_array_equal(np.isnan(model.log_prob(x, y)), x > 0.8)
    with pytest.warns(DataWarning, match=counted):
        sf.check(model, x, y)


@pytest.mark.parametrize("wobble", [0.0, 1e-15])
def test_constant_columns(rng, wobble):
    y, e = rng.normal(size=(2, ROWS))
    constant = (7.0 if wobble == 0 else 1.0) + wobble * rng.normal(size=ROWS)
    with pytest.warns(DataWarning, match=r"ignored.*'flat'"):
        model = sf.fit(y + e, {"y": y, "flat": constant}, effort=0.05)
    assert_array_equal(*(model.sample(3, q, seed=0) for q in ({"y": 0}, {"y": 0, "flat": 99})))
    with pytest.raises(ValueError, match=r"constant.*'flat'"):
        sf.fit({"x": e, "flat": constant}, y)


def test_counts_over_many_orders_as_context(rng):
    x = 4 * rng.normal(size=ROWS)
    model = sf.fit(x, rng.poisson(np.exp(x)))
    grid = np.linspace(-20, 6, 2_601)
    for count in range(11):
        truth = stats.norm.pdf(grid, 0, 4) * stats.poisson.pmf(count, np.exp(grid))
        assert abs(model.cdf(grid, [count]) - np.cumsum(truth) / truth.sum()).max() < 0.12


@pytest.mark.parametrize("side", ["context", "target"])
def test_one_absurd_cell_does_not_set_the_scale(rng, side):
    y, e = rng.normal(size=(2, 2, ROWS))
    x = y + 0.1 * e
    (y if side == "context" else x)[0, 5] = 1e9
    model = sf.fit(x[0], y[0])
    assert nll(model, x[1], y[1]) < -stats.norm.logpdf(e[1]).mean() + np.log(0.1) + 0.06
    assert model.outside([1_000.0]).all()


@pytest.mark.parametrize("slope", [1, 30])
def test_heavy_tails(rng, slope):
    def simulate(rng):
        y = rng.normal(size=ROWS)
        return slope * y + rng.standard_t(1.5, ROWS), y

    model, (x, y) = fit_and_test(simulate, rng)
    assert nll(model, x, y) < -stats.t.logpdf(x - slope * y, 1.5).mean() + 0.15


def test_an_outlier_never_seen_costs_tens_of_nats_not_thousands(linear):
    assert -100 < linear.log_prob([200.0, 0, 0], np.zeros(3))[0] < -20


def test_singular_targets_are_refused_by_name(rng):
    a, y = rng.normal(size=(2, ROWS))
    with pytest.raises(ValueError, match=r"'b' is an exact affine function of 'a'.*'c' is"):
        sf.fit({"a": a, "b": a, "c": 2 * a + 1}, y)
    with pytest.raises(ValueError, match="'x0' is an exact affine function of 'y1'"):
        sf.fit((3 * y).astype(np.float32), np.column_stack([a, y]).astype(np.float32))
    model = sf.fit(np.sin(2 * y), y)
    assert abs(model.sample(500, [0.5], seed=0) - np.sin(1)).mean() < 0.01


def test_rounded_values(rng):
    def simulate(rng):
        y = rng.normal(size=ROWS)
        return np.round(y + rng.normal(size=ROWS)), y

    model, (x, y) = fit_and_test(simulate, rng)
    draws = model.sample(1_000, [0.3], seed=0)
    assert_array_equal(draws, np.round(draws))
    truth = -np.log(stats.norm.cdf(x + 0.5 - y) - stats.norm.cdf(x - 0.5 - y)).mean()
    assert nll(model, x, y) == pytest.approx(truth, abs=0.03)
    assert np.exp(model.log_prob(np.arange(-300, 300), [0.3])).sum() == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("cap", [np.inf, 1.5])
def test_exact_zeros_and_a_cap(rng, cap):
    def simulate(rng):
        y, e = rng.normal(size=(2, 4 * ROWS))
        return np.clip(y + e, 0, cap), y

    model, (x, y) = fit_and_test(simulate, rng)
    for at in (-1.0, 0.0, 1.0):
        draws = model.sample(20_000, [at], seed=0)
        assert 0 == draws.min() <= draws.max() <= cap
        assert (draws == 0).mean() == pytest.approx(stats.norm.cdf(-at), abs=0.05)
        assert (draws == cap).mean() == pytest.approx(stats.norm.sf(cap - at), abs=0.05)
        assert np.exp(model.log_prob([0.0], [at])) == pytest.approx((draws == 0).mean(), abs=0.015)
    censored = np.where(x == 0, stats.norm.logcdf(-y), stats.norm.logsf(cap - y))
    truth = np.where((x == 0) | (x == cap), censored, stats.norm.logpdf(x - y))
    assert nll(model, x, y) == pytest.approx(-truth.mean(), abs=0.06)


def test_one_target_with_two_modes(rng):
    y = rng.uniform(-1, 1, ROWS)
    x = rng.choice([-1, 1], ROWS) * (2 + y) + 0.2 * rng.normal(size=ROWS)
    draws = sf.fit(x, y).sample(5_000, [0.5], seed=0)
    assert (draws > 0).mean() == pytest.approx(0.5, abs=0.08)
    assert (abs(abs(draws) - 2.5) < 0.6).mean() > 0.97
    flat, upright = (sf.fit(v, y, effort=0.05) for v in (x, x[:, None]))
    assert_array_equal(flat.sample(9, [0.5], seed=0), upright.sample(9, [0.5], seed=0))


def test_units_and_offsets_cost_nothing(rng):
    def simulate(rng):
        x = rng.normal(size=(ROWS, 2))
        return x, x + 0.1 * rng.normal(size=(ROWS, 2))

    (x, y), (new_x, new_y) = simulate(rng), simulate(rng)
    plain = sf.fit(x, y).log_prob(new_x, new_y)
    scaled = sf.fit(1000 * x, y).log_prob(1000 * new_x, new_y)
    assert_allclose(plain - scaled, 2 * np.log(1000), atol=1e-3)
    moved = sf.fit(x, 1e6 + 1e-3 * y).log_prob(new_x, 1e6 + 1e-3 * new_y)
    assert moved.mean() == pytest.approx(plain.mean(), abs=0.01)


def test_draw_and_density_agree(rng):
    y = rng.normal(size=(ROWS, 2))
    x = np.sin(y @ rng.normal(size=(2, 7))) + 0.2 * rng.normal(size=(ROWS, 7))
    x[:, 0] = np.exp(3 * x[:, 0])
    model = sf.fit(x, y, effort=0.2)
    z = rng.normal(size=(200, 7))
    u, log_det = model.control_at(y[0]).forward_and_log_det(z)
    slopes = (model.decode(u + 1e-5) - model.decode(u - 1e-5)) / 2e-5
    expected = stats.norm.logpdf(z).sum(1) - log_det - np.log(slopes).sum(1)
    assert_allclose(model.log_prob(model.decode(u), y[0]), expected, atol=1e-7)


def test_one_rule_for_shapes(linear):
    assert linear.sample(3, np.zeros(3)).shape == (3, 3)
    assert linear.sample(3, np.zeros((1, 3))).shape == (1, 3, 3)
    assert linear.sample(3, np.zeros((3, 3))).shape == (3, 3, 3)
    assert linear.log_prob(np.zeros(3), np.zeros((3, 3))).shape == (3,)
    assert linear.log_prob(np.zeros((3, 3)), np.zeros((1, 3))).shape == (3,)
    for call in (linear.sample, lambda _, x: linear.log_prob(x, np.zeros(3))):
        with pytest.raises(ValueError, match=r"\(rows, 3\), not \(3, 1\)"):
            call(3, np.zeros((3, 1)))
    with pytest.raises(ValueError, match="3 rows, not 2"):
        linear.log_prob(np.zeros((3, 3)), np.zeros((2, 3)))


def test_columns_are_matched_by_name(rng):
    frame = pd.DataFrame(rng.normal(size=(ROWS, 4)), columns=list("pqrs")).cumsum(axis=1)
    model = sf.fit(frame[["r", "s"]], frame[["p", "q"]], effort=0.05)
    shuffled = frame[list("sqrp")].assign(extra="text")
    assert_array_equal(model.log_prob(shuffled, shuffled), model.log_prob(frame))
    assert model.sample(2, shuffled[:3], seed=0).equals(model.sample(2, frame[:3], seed=0))
    with pytest.raises(ValueError, match="no column 'q'"):
        model.sample(2, frame[["p"]])


@pytest.mark.parametrize(("contexts", "n"), [(1_000, 1_000), (100_000, 1)])
def test_many_observations_in_bounded_memory(linear, rng, contexts, n):
    y = rng.uniform(-1, 1, (contexts, 3))
    linear.sample(n, y[:20])
    tracemalloc.start()
    draws = linear.sample(n, y, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * draws.nbytes + 3e6
    assert (draws - y[:, None]).std() == pytest.approx(1, abs=0.05)


def test_weights(rng):
    x = 2 * rng.normal(size=ROWS)
    weights = stats.norm.pdf(x, 1, 1) / stats.norm.pdf(x, 0, 2)
    x[:100], weights[:100] = 1e6, 0
    model = sf.fit(x, weights=weights)
    assert stats.kstest(model.sample(20_000, seed=0)[:, 0], "norm", (1, 1)).statistic < 0.04
    assert model.record["effective_rows"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    weights[3] = -1
    with pytest.raises(ValueError, match=r"row 3.*negative"):
        sf.fit(x, weights=weights)


@pytest.mark.parametrize(("rows", "columns"), [(50, 200), (100, 100)])
def test_more_context_columns_than_rows(rng, rows, columns):
    y = rng.normal(size=(rows + 1_000, columns))
    x = y[:, 0] + 0.5 * rng.normal(size=len(y))
    assert nll(sf.fit(x[:rows], y[:rows], effort=0.2), x[rows:], y[rows:]) < 0.73 + 0.2


@pytest.mark.parametrize(
    ("kind", "code", "share"),
    [("rating", 99, 0.001), ("count", 9_999, 0.05), ("measure", -999, 0.05)],
)
def test_a_code_far_from_the_data_leaves_the_gap_empty(rng, kind, code, share):
    y, e = rng.normal(size=(2, ROWS))
    plain = {
        "rating": np.round(3 + y + e).clip(1, 5),
        "count": rng.poisson(5, ROWS),
        "measure": y + e,
    }
    x = np.where(np.arange(ROWS) < share * ROWS, code, plain[kind])
    draws = sf.fit(x, y).sample(50, y, seed=0).ravel()
    # A few rows tell their share only roughly.
    factor = 1 + max(0.3, 2.5 / np.sqrt(share * ROWS))
    assert share / factor < (draws == code).mean() < share * factor
    assert (abs(draws[draws != code]) > 25).mean() < 1e-4


def test_draws_on_a_log_scale_have_a_sane_mean(rng):
    x = -np.exp(1.5 * rng.normal(size=300))
    draws = sf.fit(x, effort=0.3).sample(1_000_000, seed=0)
    assert draws.max() < 0
    assert draws.mean() == pytest.approx(x.mean(), rel=0.5)


@pytest.mark.parametrize("copies", [[40] * 50, np.random.default_rng(0).geometric(0.2, 400)])
def test_replicates_and_sticky_chains_are_not_discrete(rng, copies):
    x = rng.normal(size=len(copies)).repeat(copies)
    model = sf.fit(x, x + 0.5 * rng.normal(size=len(x)))
    new = rng.normal(size=ROWS)
    assert nll(model, new, new + 0.5 * rng.normal(size=ROWS)) < 0.614 + 0.2


@pytest.mark.parametrize("stray", [2.5, 3.0196, 1e20])
def test_one_stray_cell_does_not_spoil_counts(rng, stray):
    x = np.r_[stray, rng.poisson(3, ROWS)]
    model = sf.fit(x, effort=0.3)
    draws = model.sample(5_000, seed=0)
    assert_array_equal(draws, np.round(draws))
    assert model.log_prob([2.0])[0] == pytest.approx(stats.poisson.logpmf(2, 3), abs=0.15)
    truth = stats.poisson.pmf(np.arange(20), 3)
    assert truth @ (np.log(truth) - model.log_prob(np.arange(20.0))) < 0.03
    counts = np.arange(7.0)
    assert_array_equal(model.quantile(model.cdf(counts))[:, 0], counts)
    assert_array_equal(model.cdf([-np.inf, np.inf]), [0, 1])


def test_float32_values_on_a_bound_or_level_keep_their_mass(rng):
    x = rng.normal(0.05, 0.05, ROWS).clip(0, 0.1).astype(np.float32)
    model = sf.fit(x, bounds=(0, 0.1), effort=0.05)
    assert model.log_prob(np.float32([0.1])) == model.log_prob([0.1]) > -3
    levels = sf.fit(rng.choice([0.1, 0.3, 1, 3, 10], ROWS).astype(np.float32), effort=0.2)
    assert np.exp(levels.log_prob([0.1, 0.3, 1, 3, 10])).sum() == pytest.approx(1)


@pytest.mark.parametrize("bounds", [(-1e16, 1e16), (-1e30, None)])
def test_distant_bounds_cost_nothing(rng, bounds):
    x = rng.normal(size=ROWS)
    bounded, free = (sf.fit(x, bounds=b, effort=0.05) for b in (bounds, None))
    assert_array_equal(bounded.sample(100, seed=0), free.sample(100, seed=0))
    assert bounded.log_prob([-2e30]) == -np.inf


def test_rows_are_never_paired_by_guesswork(linear, rng):
    frame = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=list("abc"))
    with pytest.raises(ValueError, match="different orders"):
        sf.fit(frame[["a"]], frame[["b"]].sample(frac=1, random_state=0))
    with pytest.raises(ValueError, match="given is missing"):
        linear.log_prob(frame)
    with pytest.raises(ValueError, match="no column 'y0'"):
        linear.sample(1, {"a": 0, "b": 0, "c": 0})
    assert np.isfinite(linear.sample(5, [1.7e308, 0, -1.7e308])).all()


def test_the_ways_people_pass_a_context(rng):
    frame = pd.DataFrame(rng.normal(size=(ROWS, 3)))
    labels = [["a", "b ", "b"][i % 3] for i in range(ROWS)]
    for x, given, names in [
        (frame, frame.columns[1:], ("1", "2")),
        (frame, [1], ("1",)),
        (frame, frame**2, ("y0", "y1", "y2")),
        (frame, labels, ("y0",)),
    ]:
        model = sf.fit(x, given, effort=0.01)
        assert model.given_names == names
    assert model.givens.columns[0].labels == ("a", "b")
    with pytest.warns(DataWarning, match="1 of 2 rows"):
        model.log_prob(np.zeros(3), {"y0": ["a", pd.NA]})
