"""Bounds, periods and limits by another column, fitted at the defaults, beside the right values."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import switchflow as sf
from switchflow.tables.table import DataWarning
from tests.cli.running import run

ROWS, TURN = 3_000, 2 * np.pi
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*training range")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def described(model):
    return "; ".join(column.describe() for column in model.targets.columns)


@pytest.fixture(scope="module")
def boxed():
    """Two targets that are uniform on (0, 1), seen through noise of 0.1."""
    rng = np.random.default_rng(0)
    x = rng.random((ROWS, 2))
    y = rng.normal(x, 0.1)
    return sf.fit(x, y, bounds=[(0, 1)] * 2), y


@pytest.mark.parametrize("y", [0.0, 0.1])
def test_the_density_at_a_bound_is_the_true_one(boxed, y):
    gaps, errors = np.r_[0, 10.0 ** -np.arange(2, 16)], []
    exact = stats.truncnorm(-y / 0.1, np.inf, y, 0.1).logpdf(gaps) + stats.norm(0, 0.1).logpdf(0)
    # The density ripples along a side, so it is judged at five places on each of the four.
    for along, order in itertools.product(np.linspace(0.3, 0.7, 5), (1, -1)):
        for points, at in ((gaps, y), (1 - gaps, 1 - y)):
            x = np.c_[points, np.full(len(gaps), along)]
            errors.append(boxed[0].log_prob(x[:, ::order], [at, along][::order]) - exact)
    assert abs(np.mean(errors, axis=0)).max() < 0.15
    assert np.std(errors, axis=0).max() < 0.35
    assert np.ptp(np.array(errors)[:, gaps < 1e-4], axis=1).max() < 0.01


def test_nothing_piles_up_at_a_bound_or_is_clipped_to_it(boxed):
    model, y = boxed
    gaps = 0.5 - abs(model.sample(500, y, seed=0) - 0.5)
    assert gaps.min() > 0
    assert 0.6 < (gaps < 1e-5).mean() / 2e-5 < 1.5
    assert (gaps < 1e-2).mean() == pytest.approx(2e-2, rel=0.15)


@pytest.mark.parametrize("y", [[0.0, 0.0], [1.1, 0.5], [-0.2, 1.2]])
def test_the_density_in_a_corner_is_that_of_the_draws(boxed, y):
    axis = (np.arange(400) + 0.5) / 400
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    masses = np.exp(boxed[0].log_prob(grid, y)) / len(grid)
    assert masses.sum() == pytest.approx(1, abs=0.005)
    assert_allclose(masses @ grid, boxed[0].sample(50_000, y, seed=0).mean(axis=0), atol=0.004)


def turned(angle):
    return (angle + np.pi) % TURN - np.pi


def test_a_phase_by_the_cut_has_the_posterior_of_any_other(rng):
    phase = rng.uniform(0, TURN, 4 * ROWS)
    y = rng.normal(np.c_[np.cos(phase), np.sin(phase)], 0.3)
    model = sf.fit(phase, y, bounds=(0, TURN), encodings={"x0": "periodic"}, effort=0.3)
    exact, errors = stats.vonmises(1 / 0.3**2), np.linspace(-0.5, 0.5, 11)
    for true in (0.02, 3.0):
        at = [np.cos(true), np.sin(true)]
        draws = model.sample(20_000, at, seed=0).ravel()
        assert 0 <= draws.min() <= draws.max() <= TURN
        assert stats.kstest(turned(draws - true), exact.cdf).statistic < 0.04
        assert_allclose(model.log_prob((true + errors) % TURN, at), exact.logpdf(errors), atol=0.2)
        assert_allclose(*model.log_prob([0, TURN], at), atol=1e-6)


def test_a_periodic_context_is_the_same_a_period_later(rng):
    hour = rng.uniform(0, 24, ROWS)
    table = {"hour": hour, "load": rng.normal(np.sin(hour * TURN / 24), 0.1)}
    options = {"bounds": {"hour": (0, 24)}, "encodings": {"hour": "periodic"}}
    model = sf.fit(table, given=["hour"], effort=0.1, **options)
    medians = model.quantile([0.5], {"hour": [0, 24, 6, 30, -18]}).ravel()
    assert_allclose(medians, [0, 0, 1, 1, 1], atol=0.02)
    assert_allclose(medians[[0, 2, 2]], medians[[1, 3, 4]], atol=1e-9)


def stays(rng, rows=ROWS):
    load, start = rng.uniform(0, 1, rows), rng.uniform(0, 365, rows)
    return pd.DataFrame(
        {"load": load, "start": start, "end": start + rng.exponential(1 + 4 * load)}
    )


@pytest.fixture(scope="module")
def ordered():
    return sf.fit(stays(np.random.default_rng(0), 4 * ROWS), given=["load"], effort=0.3)


def test_an_end_follows_its_start_by_the_right_time(ordered):
    assert "at least 'start' (inferred)" in described(ordered)
    draws = ordered.sample(50_000, {"load": 0.5}, seed=0)
    lengths = draws["end"] - draws["start"]
    assert lengths.min() > 0
    assert stats.kstest(np.ravel(lengths), stats.expon(0, 3).cdf).statistic < 0.04


def test_a_row_that_breaks_an_inferred_limit_scores_low_and_is_counted(ordered, rng, tmp_path):
    rows = stays(rng, 300)
    rows.loc[:2, ["load", "start", "end"]] = [[0.5, 100, end] for end in (100.1, 99.9, 50)]
    ordered.save(tmp_path / "model.npz")
    with pytest.warns(DataWarning, match=r"2 of 300 rows break a limit.*2 in 'end'"):
        scores = sf.load(tmp_path / "model.npz").log_prob(rows)
    assert -np.inf < scores[2] < scores[1] < scores[0] - 5
    report = sf.check(ordered, rows)
    assert (report.broken_rows, report.impossible_rows) == (2, 0)


@pytest.mark.parametrize("bounds", [False, {"end": (-np.inf, np.inf)}])
def test_an_inferred_limit_can_be_turned_off(rng, bounds):
    model = sf.fit(stays(rng), given=["load"], bounds=bounds, effort=0.01)
    assert "'start'" not in described(model)


def test_a_named_limit_needs_no_evidence_and_rules_rows_out(rng):
    whole = rng.uniform(1, 10, ROWS)
    table = {"whole": whole, "part": whole * rng.beta(2, 8, ROWS)}
    model = sf.fit(table, given=["whole"], bounds={"part": (0, "whole")})
    for size in (2.0, 9.0):
        quantiles = model.quantile([0.1, 0.5, 0.9], [size]).ravel()
        assert_allclose(quantiles, stats.beta(2, 8, 0, size).ppf([0.1, 0.5, 0.9]), rtol=0.12)
    assert model.log_prob([2.1], [2.0]) == -np.inf
    with pytest.raises(ValueError, match="its bounds leave it no value"):
        model.sample(1, [-1.0])


def test_a_cap_gets_its_share_of_the_draws(rng):
    follow, law = rng.uniform(1, 10, 4 * ROWS), stats.weibull_min(1.5, 0, 6)
    table = {"follow": follow, "time": np.minimum(law.rvs(len(follow), rng), follow)}
    model = sf.fit(table, given=["follow"], effort=0.3)
    for cap in (2.0, 5.0, 9.0):
        draws = model.sample(20_000, [cap], seed=0)
        assert 0 <= draws.min() < draws.max() == cap
        assert (draws == cap).mean() == pytest.approx(law.sf(cap), abs=0.04)
        assert np.exp(model.log_prob([cap], [cap])) == pytest.approx(
            (draws == cap).mean(), abs=0.01
        )


def test_successes_are_whole_and_no_more_than_the_trials(rng):
    trials = rng.integers(1, 20, ROWS)
    table = {"trials": trials, "won": rng.binomial(trials, 0.7)}
    model = sf.fit(table, given=["trials"], effort=0.5)
    for n in (2, 12):
        masses = np.exp(model.log_prob(np.arange(n + 1), [n]))
        assert masses.sum() == pytest.approx(1, abs=1e-3)
        assert_allclose(masses, stats.binom(n, 0.7).pmf(np.arange(n + 1)), atol=0.06)
        assert set(model.sample(5_000, [n], seed=0).ravel()) <= set(range(n + 1))


@pytest.mark.parametrize(
    "second",
    [
        lambda rng, first: rng.normal(6, 1, ROWS),
        lambda rng, first: first + rng.normal(5, 1, ROWS),
        lambda rng, first: first + 3 + rng.exponential(1, ROWS),
    ],
    ids=["independent", "seldom near", "never near"],
)
def test_an_order_that_no_rows_press_against_is_no_limit(rng, second):
    first = rng.normal(size=ROWS)
    table = {"first": first, "second": second(rng, first)}
    assert (table["second"] > first).all()
    assert "'first'" not in described(sf.fit(table, effort=0.01))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"end": ("begin", None)}}, "'begin', which is neither a number nor"),
        ({"bounds": {"end": (None, "start")}}, r"is outside its bounds \(-inf, start = "),
        ({"bounds": {"end": ("start", None), "start": ("end", None)}}, "in a circle"),
        ({"bounds": {"load": (0, 1)}}, "only if it is periodic"),
        ({"encodings": {"start": "periodic"}}, "its bounds must be a period"),
    ],
)
def test_bad_bounds_are_refused(rng, options, message):
    with pytest.raises(ValueError, match=message):
        sf.fit(stays(rng, 50), given=["load"], **options)


def test_the_commands_take_limits_and_periods_and_count_what_breaks_them(
    rng, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rows = stays(rng, 1_600).assign(day=rng.uniform(0, 7, 1_600))
    rows.to_csv("t.csv", index=False)
    rows[:20].assign(end=rows.start[:20] - np.r_[1, np.full(19, -1)]).to_csv("new.csv", index=False)
    fit = "fit t.csv -t end -g rest --encoding day=periodic --effort 0.01 -o m.npz --bounds day=0:7"
    run(fit)
    assert "at least 'start' (inferred)" in run("info m.npz").stdout
    assert "periodic from 0 to 7" in run("info m.npz").stdout
    assert "1 of 20 rows break a limit" in run("score m.npz new.csv").stderr
    run(fit + ",end=start:")
    assert "without 1 that the model rules out" in run("score m.npz new.csv").output
    run(fit + ",end=-inf:")
    assert "'start'" not in run("info m.npz").stdout
