"""What a `Posterior` answers, in Python and on the command line."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import switchflow as sf
from switchflow.cli.infer import _InWorker
from switchflow.flow.model_file import read_model, write_model
from switchflow.tables.table import DataWarning
from tests.cli.running import error, run, table

MODEL = """
import numpy as np
from scipy import stats
prior = {"rate": stats.gamma(2), "shift": stats.norm()}
def log_likelihood(x):
    return stats.poisson.logpmf(7, x[:, 0]) + stats.norm.logpdf(1, x[:, 1])
def broken(x):
    return x[:, 5]
"""
EXACT = stats.gamma(9, scale=0.5), stats.norm(0.5, 0.5**0.5)


@pytest.fixture(scope="module")
def posterior():
    exec(MODEL, model := {})
    return sf.from_likelihood(model["log_likelihood"], model["prior"], ess=4_000)


def test_draws_and_summary_are_the_exact_ones(posterior):
    draws, summary = posterior.sample(2_000, 0), posterior.summary()
    assert list(draws) == list(summary["target"]) == ["rate", "shift"]
    for j, (name, law) in enumerate(zip(draws, EXACT, strict=True)):
        assert stats.kstest(draws[name], law.cdf).pvalue > 0.001
        exact = [law.mean(), law.std(), *law.ppf([0.5, 0.05, 0.95]), [4.0, 0.5][j]]
        np.testing.assert_allclose(list(summary.iloc[j, 1:]), exact, atol=0.12 * law.std())
    np.testing.assert_allclose(posterior.cdf([law.ppf(0.3) for law in EXACT]), 0.3, atol=0.03)


def test_the_flow_is_as_far_from_the_target_as_it_says(posterior):
    x = np.column_stack([law.rvs(20_000, random_state=j) for j, law in enumerate(EXACT)])
    log_ratio = posterior.log_prob(x) - EXACT[0].logpdf(x[:, 0]) - EXACT[1].logpdf(x[:, 1])
    assert posterior.record["flow_kl"] == pytest.approx(-log_ratio.mean(), abs=0.02)
    tv = 2 * np.maximum(1 - np.exp(log_ratio), 0).mean()
    assert posterior.record["flow_tv"] == pytest.approx(tv, abs=0.03)
    moved = posterior.decode(posterior.control(np.random.default_rng(0).normal(size=(5_000, 2))))
    np.testing.assert_allclose(moved.mean(axis=0), [4.5, 0.5], atol=0.1)


def test_draws_past_the_effective_size_say_so_and_do_not_depend_on_batches(posterior):
    with pytest.warns(DataWarning, match="repeat points"):
        whole = posterior.sample(300_000, seed=1)["rate"]
    with pytest.warns(DataWarning, match="repeat points"):
        parts = [batch["rate"] for batch in posterior.sample_batches(300_000, seed=1, size=70_000)]
    np.testing.assert_array_equal(np.concatenate(parts), whole)
    assert len(posterior.sample(0)) == 0


def test_a_saved_posterior_opens_whole_and_without_the_trainer(posterior, tmp_path):
    posterior.save(path := tmp_path / "p.npz")
    loaded = sf.load(path)
    assert loaded.record == posterior.record
    assert loaded.sample(50, seed=3).equals(posterior.sample(50, seed=3))
    assert loaded.log_prob([4.0, 0.0]) == posterior.log_prob([4.0, 0.0])
    code = f"import sys, switchflow as sf; sf.load({str(path)!r}).sample(5); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "switchflow.train" not in modules
    header, arrays = read_model(path)
    write_model(path, header, arrays | {"points_weights": -arrays["points_weights"]})
    with pytest.raises(ValueError, match="damaged"):
        sf.load(path)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz(posterior):
    group = posterior.to_arviz()["posterior"]
    assert group["rate"].shape == (1, int(posterior.ess))
    assert float(group["rate"].mean()) == pytest.approx(4.5, abs=0.1)
    assert group.attrs["log_evidence"] == posterior.log_evidence


def test_workers_load_the_function_by_its_name(tmp_path):
    (path := tmp_path / "model.py").write_text(MODEL)
    function = pickle.loads(pickle.dumps(_InWorker(f"{path}:log_likelihood")))
    assert function(np.array([[7.0, 1.0]])) == pytest.approx(-2.8227, abs=1e-4)


def test_the_command_line(posterior, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(MODEL)
    infer = "infer --prior model.py:prior -o p.npz --ess 4000 --likelihood model.py:"
    assert "model.py, line 8: CallError: the likelihood raised IndexError" in error(
        infer + "broken"
    )
    assert "limit of 2,000 calls" in error(infer + "log_likelihood --max-calls 2000")
    assert "--resume" in error(infer + "log_likelihood")
    report = json.loads(run(infer + "log_likelihood --resume --json").stdout)
    assert report["log_evidence"] == posterior.log_evidence
    assert sorted(path.name for path in Path().glob("p.*")) == ["p.npz"]
    assert json.loads(run("info p.npz --json").stdout)["kind"] == "posterior"
    run("sample p.npz -n 20 --seed 0 -o draws.csv")
    expected = posterior.log_prob(posterior.sample(20, seed=0))
    np.testing.assert_allclose(table("score p.npz draws.csv")["log_prob"], expected, rtol=1e-5)
    run("plot corner p.npz -o corner.png")
    assert Path("corner.png").stat().st_size
