import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import switchflow as sf
from switchflow.train.initialisation import Initialisation


def test_useless_context_columns_are_screened_out():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(6_000, 120))
    mean = np.sin(2 * y[:, 7]) + abs(y[:, 90])
    x = rng.normal(mean, 0.3)
    model = sf.fit(x[:3_000], y[:3_000], effort=0.5)
    excess = stats.norm.logpdf(x, mean, 0.3)[3_000:] - model.log_prob(x[3_000:], y[3_000:])
    assert excess.mean() < 0.04
    out = [int(name[1:]) for name in model.record["screened_out"]]
    assert len(out) > 110
    other = y[:5].copy()
    other[:, out] = y[5:10, out]
    assert_array_equal(model.log_prob(x[:5], other), model.log_prob(x[:5], y[:5]))


@pytest.mark.parametrize("is_label", [False, True])
def test_screening_keeps_a_weak_interaction_on_a_noisy_table(is_label):
    rng = np.random.default_rng(0)
    y = rng.uniform(-1.7, 1.7, (3_000, 30))
    x = rng.normal(y[:, 0] + 0.3 * y[:, 1] * y[:, 2])
    model = sf.fit({"x": np.where(x > 0, "up", "down") if is_label else x}, y, effort=0.3)
    assert len(out := model.record["screened_out"]) > 20
    assert not {"y0", "y1", "y2"} & set(out)


def test_screening_keeps_columns_that_matter_only_beside_others():
    rng = np.random.default_rng(1)
    y = rng.uniform(-1, 1, (3_000, 20))
    y[:, 0] = np.arange(3_000) < 12
    # A rare flag that a strong column hides, and two signs that each say nothing alone.
    x = rng.normal(y[:, 0] + 20 * y[:, 1] + np.sign(y[:, 2] * y[:, 3]), 0.2)
    out = sf.fit(x, y, effort=0.5).record["screened_out"]
    assert len(out) > 12
    assert not {"y0", "y1", "y2", "y3"} & set(out)


def test_many_bounded_targets_need_little_training():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (6_000, 10))
    y = rng.normal(x, 0.3)
    model = sf.fit(x[:3_000], y[:3_000], bounds=[(-1, 1)] * 10, effort=0.05)
    truth = stats.truncnorm.logpdf(x, (-1 - y) / 0.3, (1 - y) / 0.3, y, 0.3).sum(axis=1)
    assert np.mean(truth[3_000:] - model.log_prob(x[3_000:], y[3_000:])) < 0.5


def test_the_initialisation_finds_a_chain_in_any_column_order():
    rng = np.random.default_rng(0)
    links = [rng.normal(size=3_000)]
    for _ in range(5):
        links.append(np.sin(2 * links[-1]) + 0.3 * rng.normal(size=3_000))
    u = np.column_stack(links)[:, [3, 0, 5, 1, 4, 2]]
    start = Initialisation.fit(u, np.empty((3_000, 0)), np.ones(3_000))
    residuals, log_det = start.residuals(u, np.empty((3_000, 0)))
    assert_allclose(log_det, -5 * np.log(0.3), atol=0.1)
    assert_allclose(residuals.std(axis=0), 1)


def test_linear_gaussian_posterior_is_recovered():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(3, 5))
    x = rng.normal(size=(5_000, 3))
    model = sf.fit(x, y := x @ design + rng.normal(size=(5_000, 5)))
    covariance = np.linalg.inv(np.eye(3) + design @ design.T)
    observed = np.array([1.0, -1, 0.5, 2, 0])
    draws = model.sample(100_000, observed, seed=0)
    assert_allclose(draws.mean(axis=0), covariance @ design @ observed, atol=0.05)
    # These rows' own errors about the exact mean differ from `covariance` by 0.02.
    assert_allclose(np.cov(draws.T), np.cov((x - y @ design.T @ covariance).T), atol=0.015)


@pytest.mark.parametrize("rows", [100, 3_000])
def test_a_curve_with_changing_noise_in_one_context_column(rows):
    def excess(seed):
        rng = np.random.default_rng(seed)
        y = rng.uniform(-2, 2, rows + 2_000)
        mean, spread = np.sin(2 * y), 0.1 + 0.1 * (y + 2)
        x = rng.normal(mean, spread)
        model = sf.fit(x[:rows], y[:rows])
        return stats.norm.logpdf(x, mean, spread)[rows:] - model.log_prob(x[rows:], y[rows:])

    # What a hundred rows teach depends much on which they are.
    seeds, limit = (3, 0.3) if rows == 100 else (1, 0.05)
    assert np.mean([excess(seed) for seed in range(seeds)]) < limit


@pytest.mark.parametrize("rows", [400, 2_000])
def test_a_seed_fixes_the_fit_on_any_number_of_threads(rows, monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(rows, 2))
    x = y**2 + 0.3 * rng.normal(size=y.shape)
    before, scores = np.random.get_state()[1].copy(), []  # noqa: NPY002
    for seed, threads in ((0, "1"), (0, "3"), (1, "1")):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        scores.append(sf.fit(x, y, effort=0.1, seed=seed).log_prob(x, y))
    assert_array_equal(scores[0], scores[1])
    assert abs(scores[0] - scores[2]).mean() > 0.01
    assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_fitting_checking_and_the_commands_need_no_pytorch(tmp_path):
    script = """
import sys
sys.modules["torch"] = None
import numpy as np, switchflow as sf
from switchflow.cli import app
np.savetxt("t.csv", np.random.default_rng(0).normal(size=(300, 2)), delimiter=",")
for command in ("fit t.csv -t 1 -g 2 --effort 0.05 -o m.npz", "sample m.npz --at c2=0 -o d.csv"):
    app(command.split(), standalone_mode=False)
del sys.modules["torch"]
sf.check(sf.load("m.npz"), "t.csv")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ, check=True)
    assert (tmp_path / "d.csv").exists()


@pytest.mark.parametrize("lazy", [lambda f: f.unique(), lambda f: f.group_by("id").mean()])
def test_a_lazy_frame_is_collected_once(lazy):
    import polars as pl

    y = np.random.default_rng(0).normal(size=50_000)
    frame = pl.DataFrame({"id": np.arange(len(y)), "y": y, "x": y + 0.1 * np.sin(1e4 * y)})
    model = sf.fit(frame[:2_000], "y", target="x", effort=0.01)
    expected = model.log_prob(frame).mean()
    assert model.log_prob(lazy(frame.lazy())).mean() == pytest.approx(expected)
    assert sf.check(model, lazy(frame.lazy())).nll == pytest.approx(-expected)
