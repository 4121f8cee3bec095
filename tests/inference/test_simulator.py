"""`infer` beside exact posteriors, on simulators that behave as real ones do."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import switchflow as sf
from switchflow import plot
from switchflow.flow.model_file import read_model, write_model
from switchflow.inference.likelihood import space_of
from switchflow.inference.simulation.checks import chance_of_surprise, tail_chance
from switchflow.inference.simulation.encodings import choose_encodings
from switchflow.inference.simulation.learnt import Candidate
from switchflow.inference.simulation.outputs import views
from switchflow.inference.simulation.tables import read_simulations
from switchflow.inference.simulation.trend import Trend
from switchflow.sampler.simulated import Coverage
from switchflow.tables.table import DataWarning
from tests.cli.running import error, run

pytestmark = pytest.mark.filterwarnings("error")

MODEL = """
import numpy as np
from scipy import stats
prior = {"rate": stats.gamma(2), "shift": stats.norm()}
observed = {"count": 7, "level": 1.0, "total": 8.0, "one": 1}
def simulator(x, rng):
    count, level = rng.poisson(x[:, 0]), rng.normal(x[:, 1])
    return {"one": 1, "total": count + level, "count": count, "level": level}
"""
EXACT = stats.gamma(9, scale=0.5), stats.norm(0.5, 0.5**0.5)
NORMAL = [stats.norm()]


def noisy(x, rng):
    return rng.normal(x)


def assert_close(posterior, laws, shift=0.25, spread=0.15):
    summary = posterior.summary()
    for mean, sd, law in zip(summary["mean"], summary["sd"], laws, strict=True):
        assert mean == pytest.approx(law.mean(), abs=shift * law.std())
        assert sd == pytest.approx(law.std(), rel=spread)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulator")
    (model := folder / "model.py").write_text(MODEL)
    names = f"--simulator {model}:simulator --prior {model}:prior --observed {model}:observed"
    report = json.loads(run(f"infer {names} --budget 1000 -o {folder}/post.npz --json").stdout)
    assert report["calls"] == 1000
    assert not (folder / "post.npz.checkpoint").exists()
    return folder / "post.npz"


def test_counts_constants_and_sums_give_the_exact_posterior_and_evidence(saved):
    posterior = sf.load(saved)
    assert_close(posterior, EXACT)
    exact = stats.nbinom.logpmf(7, 2, 0.5) + stats.norm.logpdf(1, 0, 2**0.5)
    assert posterior.log_evidence == pytest.approx(exact, abs=0.25)
    assert posterior.record["learnt_columns"] == 2
    assert posterior.coverage.shares()["joint"] == pytest.approx(0.9, abs=0.05)
    assert posterior.record["converged"]
    assert not posterior.doubts()


def test_draws_never_repeat_and_do_not_depend_on_batches(saved):
    posterior = sf.load(saved)
    whole = posterior.sample(100_000, seed=0)["rate"]
    assert whole.nunique() == 100_000
    parts = [batch["rate"] for batch in posterior.sample_batches(100_000, None, 0, size=30_001)]
    np.testing.assert_array_equal(np.concatenate(parts), whole)
    assert whole.mean() == pytest.approx(posterior.summary()["mean"][0], abs=0.02)


def test_predictive_draws_are_real_outputs_at_the_posterior(saved, tmp_path):
    posterior = sf.load(saved)
    count, level, total, one = posterior.predictive(4_000, seed=0).T
    np.testing.assert_allclose(count + level + one, total + 1)
    np.testing.assert_allclose(
        [count.mean(), level.mean(), level.std()], [4.5, 0.5, 1.22], atol=0.35
    )
    assert len(plot.calibration(posterior.coverage).axes) == 6
    run(f"plot predictive {saved} --show count,level -o {tmp_path}/predictive.png")
    assert (tmp_path / "predictive.png").stat().st_size


def test_a_table_stands_in_and_a_broken_sum_rings_the_alarm(saved, tmp_path):
    x, y = sf.load(saved).simulations
    names = ["rate", "shift", "count", "level", "total", "one"]
    table = pd.DataFrame(np.c_[x, y][:300], columns=names)
    prior = {"rate": stats.gamma(2), "shift": stats.norm()}
    observed = {"one": 1, "total": 8.2, "level": 1.0, "count": 7}
    with pytest.warns(DataWarning, match="does not seem able to produce"):
        posterior = sf.infer(None, prior, observed, simulations=table)
    assert (posterior.record["calls"], len(posterior.simulations.x)) == (0, 300)


def test_a_file_of_simulations_is_read_as_any_table_is(tmp_path):
    (file := tmp_path / "runs.csv").write_text("Remarks,Peak Count,RATE\nfine,3,0.5\nodd,4,-1\n")
    space = space_of({"rate": stats.expon()})
    np.testing.assert_array_equal(
        read_simulations(file, space, 1, ["peak_count"]), [[[0.5]], [[3]]]
    )
    with pytest.raises(ValueError, match="none that the prior allows"):
        read_simulations(file, space_of({"rate": stats.expon(1)}), 1, ["peak_count"])


def test_a_posterior_beyond_the_simulations_has_not_converged():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 0, (100, 1))
    with pytest.warns(DataWarning, match="did not converge.*beyond the simulations"):
        posterior = sf.infer(None, NORMAL, [0.1], simulations=(x, rng.normal(x, 0.3)))
    assert not posterior.record["converged"]


def test_rounds_that_end_while_still_narrowing_have_not_converged():
    # Any other warning is an error: outputs without noise must not look implausible.
    with pytest.warns(DataWarning, match="did not converge.*still moving or narrowing"):
        sf.infer(np.positive, NORMAL * 2, [0.3, 0.1], budget=70)


def test_a_ridge_stays_straight_beyond_a_narrow_and_skewed_design():
    rng = np.random.default_rng(0)
    along = -0.05 * rng.exponential(size=(300, 1))
    x = np.exp(along * [1, -2] + 0.002 * rng.normal(size=(300, 2)))
    y = rng.normal(np.log(x) @ [[2, 1], [1, 0]], [0.001, 0.1])
    givens = choose_encodings(x, y, rng)[1]
    ridge = givens.encode(np.exp(np.linspace(-0.2, 0.3, 6)[:, None] * [1, -2]))
    np.testing.assert_allclose(np.diff(ridge, 2, axis=0), 0, atol=1e-9)


def test_a_damaged_file_is_refused(saved, tmp_path):
    header, arrays = read_model(saved)
    write_model(tmp_path / "bad.npz", header, arrays | {"observed": arrays["observed"][:, :2]})
    with pytest.raises(ValueError, match="damaged"):
        sf.load(tmp_path / "bad.npz")


def test_fifty_observations_of_a_gaussian():
    observed = np.random.default_rng(0).normal(1, 2, (50, 1))
    prior = [stats.uniform(-5, 10), stats.loguniform(0.1, 10)]
    posterior = sf.infer(lambda x, rng: rng.normal(*x.T), prior, observed)
    spread, rng = observed.std(ddof=1), np.random.default_rng(0)
    sigmas = spread * np.sqrt(49 / rng.chisquare(49, 100_000))
    assert_close(posterior, [stats.t(49, observed.mean(), spread / 50**0.5), sigmas], 0.3, 0.2)


@pytest.mark.parametrize("raises", [False, True])
def test_failures_do_not_bias_the_posterior_or_pass_the_budget(raises):
    sizes = []

    def flaky(x, rng):
        sizes.append(len(x))
        failed = rng.random(x.shape) > stats.norm.cdf(-x)
        if raises and failed.any():
            raise FloatingPointError("diverged")
        return np.where(failed, np.nan, rng.normal(x))

    with pytest.warns(DataWarning, match="diverged") if raises else warnings.catch_warnings():
        posterior = sf.infer(flaky, NORMAL, [0.0], budget=1_000)
    assert sum(sizes) == 1_000
    # Without the chance of success as a factor, the mean would be 0.5 spreads higher.
    assert_close(posterior, [stats.skewnorm(-(0.5**0.5), scale=0.5**0.5)], 0.2)


def test_a_row_that_many_runs_share_counts_by_its_chance():
    def dies_out(x, rng):
        return rng.normal(x, size=(len(x), 3)) * (rng.random(x.shape) > stats.norm.cdf(x))

    assert_close(sf.infer(dies_out, NORMAL, np.zeros(3), budget=600), [stats.skewnorm(1)])


def test_three_useful_columns_among_two_hundred():
    def wide(x, rng):
        y = rng.normal(size=(len(x), 200))
        y[:, [5, 90, 150]] += 2 * x
        return y

    observed = wide(np.array([[0.7]]), np.random.default_rng(0))[0]
    posterior = sf.infer(wide, NORMAL, observed, budget=800)
    assert_close(posterior, [stats.norm(2 * observed[[5, 90, 150]].sum() / 13, 13**-0.5)], 0.35)
    assert posterior.record["learnt_columns"] <= 3
    assert np.isnan(posterior.log_evidence)
    assert len(plot.predictive(posterior).axes) == 1


def test_summaries_see_what_no_column_shows():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-0.8, 0.8, (400, 1)), rng.normal(size=(400, 300))
    for t in range(1, 300):
        y[:, t] = x[:, 0] * y[:, t - 1] + np.sqrt(1 - x[:, 0] ** 2) * y[:, t]
    *_, view = views(x[:300], y[:300])
    assert view.route == "summaries"
    assert stats.spearmanr(view.of(y[300:])[:, 0], x[300:, 0]).statistic > 0.985


def test_summaries_of_a_moving_average_are_nearly_efficient():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform([-0.5, 0.3], [0, 0.7], (1_500, 2)), rng.normal(size=(1_500, 402))
    y = noise[:, 2:] + x[:, :1] * noise[:, 1:-1] + x[:, 1:] * noise[:, :-2]
    *_, view = views(x, y)
    slope, intercept = np.polyfit(view.rows[:, 1], x[:, 1], 1)
    # The maximum likelihood estimate has a variance of (1 - x^2) / 400.
    assert np.std(slope * view.rows[:, 1] + intercept - x[:, 1]) < 1.1 * (0.75 / 400) ** 0.5


def test_products_and_monotone_functions_are_left_out():
    a, b, c = np.random.default_rng(0).normal(size=(3, 200))
    y = np.column_stack([a**2, a, np.exp(b), np.exp(c), np.exp(b - c), np.tanh(a)])
    np.testing.assert_array_equal(next(views(y[:, :2], y)).rows, y[:, 1:4])


def test_the_trend_finds_a_correlation_that_follows_a_parameter():
    x, first, noise = np.random.default_rng(0).normal(size=(3, 2_000, 1))
    u = np.c_[first, np.tanh(x) * first + noise / np.cosh(x)]
    z, log_det = Trend.fit(x[:1_000], u[:1_000], np.ones(2, bool)).residuals(u[1_000:], x[1_000:])
    exact = stats.norm.logpdf(np.c_[first, noise]).sum(axis=1) + np.log(np.cosh(x[:, 0]))
    # A constant correlation loses 0.37 nats.
    assert np.mean(exact[1_000:] - stats.norm.logpdf(z).sum(axis=1) - log_det) < 0.04


def test_p_values_are_uniform_even_where_any_output_can_be_fitted():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1_100, 1))
    y = rng.normal(x, 0.3)
    fitted = Candidate.fit(next(views(x[:1_000], y[:1_000])), x[:1_000], False, rng)
    draws = rng.normal(y[1_000:, None] / 1.09, 0.3 / 1.09**0.5, (100, 32, 1))
    pairs = zip(y[1_000:, None], draws, strict=True)
    chances = [chance_of_surprise(fitted, *pair, rng) for pair in pairs]
    assert stats.kstest(chances, "uniform").statistic < 0.17
    assert min(chances) > 0.01


class Stop(BaseException):
    pass


def test_a_killed_run_goes_on_to_the_result_of_any_executor(tmp_path):
    sizes, options = [], {"budget": 300, "checkpoint": tmp_path / "run", "resume": True}

    def counted(x, rng, limit=np.inf):
        if sum(sizes) >= limit:
            raise Stop
        sizes.append(len(x))
        return noisy(x, rng)

    with pytest.raises(Stop) as stopped:
        sf.infer(lambda x, rng: counted(x, rng, 140), NORMAL, [1.0], **options)
    assert len(stopped.value.calls) == sum(sizes)
    with pytest.raises(ValueError, match="simulator, not likelihood"):
        sf.from_likelihood(np.negative, NORMAL, checkpoint=tmp_path / "run", resume=True)
    for difference, problem in {
        "observation": (noisy, NORMAL, [2.0]),
        "prior": (noisy, [stats.norm(1)], [1.0]),
        "simulator": (lambda x, rng: noisy(x, rng) + 9, NORMAL, [1.0]),
    }.items():
        with pytest.raises(ValueError, match=f"another {difference}"):
            sf.infer(*problem, **options)
    resumed = sf.infer(counted, NORMAL, [1.0], **options)
    assert sum(sizes) == 300
    with ThreadPoolExecutor(2) as pool:
        whole = sf.infer(noisy, NORMAL, [1.0], budget=300, executor=pool)
    np.testing.assert_array_equal(resumed.sample(100, 0), whole.sample(100, 0))


def test_a_broken_simulator_stops_the_run_and_loses_nothing():
    made = []

    def breaks(point):
        made.append(point)
        return point / (len(made) <= 25 or None)

    with pytest.raises(sf.CallError, match="40 exceptions in a row") as caught:
        sf.infer(breaks, NORMAL, [0.0], vectorized=False)
    np.testing.assert_array_equal(caught.value.calls.values, made[:25])


@pytest.mark.parametrize(
    ("simulator", "observed", "options", "message"),
    [
        (noisy, [1.0, 2.0], {}, r"observed asks for \(100, 2\)"),
        (noisy, [np.nan], {}, "observed must be finite"),
        (noisy, {"level": np.nan}, {}, "'level'.* is no observation"),
        (noisy, np.zeros((2, 2, 2)), {}, "observed must have shape"),
        (noisy, [1.0], {"budget": 10}, "budget must be at least"),
        (lambda x: x * np.nan, [1.0], {"budget": 100}, "only 0 of 100 simulations"),
        (lambda x: ["a"] * len(x), [1.0], {}, "must hold numbers"),
        (None, [1.0], {"simulations": (np.ones((50, 1)), np.ones((50, 2)))}, "1 outputs"),
    ],
)
def test_bad_input_is_named(simulator, observed, options, message):
    with pytest.raises(ValueError, match=message):
        sf.infer(simulator, NORMAL, observed, **options)


def test_the_command_refuses_options_of_the_other_way_in():
    assert "--ess is for a likelihood" in error("infer --simulator a --ess 5 --prior b -o c")
    assert "--observed" in error("infer --simulator a --prior b -o c")


def test_tail_chances_are_uniform_and_narrow_posteriors_fail_coverage():
    rng = np.random.default_rng(0)
    chances = [tail_chance(rng.exponential(size=20), rng.exponential(size=60)) for _ in range(500)]
    assert np.mean(np.less(chances, 0.01)) < 0.015
    assert np.mean(np.less(chances, 0.5)) == pytest.approx(0.5, abs=0.03)
    assert Coverage(("a",), rng.random((400, 2))).passed
    assert not Coverage(("a",), stats.norm.cdf(rng.normal(0, 1.4, (400, 2)))).passed


def test_a_sampler_tells_contexts_that_cannot_happen():
    rng, times = np.random.default_rng(0), np.linspace(0, 1, 8)
    x = rng.uniform(1, 4, (1_700, 1))
    y = np.exp(-x * times) + 0.03 * rng.normal(size=(1_700, 8))
    model = sf.fit(x[:500], given=y[:500], effort=0.1)
    asked = np.vstack([y[1_500:], y[:20, ::-1]])
    chances = sf.plausibility(model, asked, x[500:1_500], given=y[500:1_500])
    assert np.mean(chances[:200] < 0.1) == pytest.approx(0.1, abs=0.07)
    assert (chances[200:] < 0.01).all()
