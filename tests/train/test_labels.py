import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import switchflow as sf
from switchflow.data import statistics
from switchflow.sampler import chain
from switchflow.tables.table import DataWarning
from tests.cli.running import run, table
from tests.models import labelled_rows, with_labels

COLOURS = ["colour=blue", "colour=green", "colour=red"]
HIGH = np.array([0.1, 0.5, 0.9])


def true_log_prob(rows):
    colour, is_high = (
        np.searchsorted(["blue", "green", "red"], rows["colour"]),
        rows["grade"] == "high",
    )
    shares = special.softmax(np.outer(rows["size"], [-1, 0, 1]), axis=1)[range(len(colour)), colour]
    mass = stats.norm.logpdf(rows["mass"], rows["size"] + 5 * colour - 3 * is_high)
    return np.log(shares * np.where(is_high, HIGH[colour], 1 - HIGH[colour])) + mass


def test_labels_and_numbers_have_their_true_joint_law():
    model, rows = with_labels(), labelled_rows(4000, seed=1)
    assert abs((true_log_prob(rows) - model.log_prob(rows)).mean()) < 0.02
    draws = pd.DataFrame(model.sample(20_000, [1.0], seed=0), columns=model.target_names)
    by_colour = draws.assign(high=draws["grade"] == "high").groupby("colour")["high"].mean()
    np.testing.assert_allclose(by_colour, HIGH, atol=0.04)
    masses = draws.groupby(["colour", "grade"])["mass"].mean().astype(float)
    np.testing.assert_allclose(masses, [-2, 1, 3, 6, 8, 11], atol=0.25)


def test_the_summary_the_draws_and_the_density_agree():
    model = with_labels()
    summary, draws = model.summary([1.0]).iloc[0], model.sample(100_000, [1.0], seed=0)
    np.testing.assert_allclose(
        summary[COLOURS].astype(float), special.softmax([-1, 0, 1]), atol=0.03
    )
    assert summary["colour_mode"] == "red"
    assert summary["grade=high"] == pytest.approx(np.mean(draws[:, 2] == "high"), abs=0.005)
    assert summary["mass_mean"] == pytest.approx(draws[:, 1].mean(), abs=0.05)
    masses = np.linspace(-30, 40, 14_001)
    densities = [
        np.exp(model.log_prob({"colour": c, "mass": masses, "grade": "high"}, [1.0])).sum() * 0.005
        for c in ("blue", "green", "red")
    ]
    assert sum(densities) == pytest.approx(summary["grade=high"], abs=0.001)


def test_draws_are_labels_in_every_form_however_they_are_split():
    model, contexts = with_labels(), pl.DataFrame({"size": [-1.0, 0.0, 1.0]})
    frame = model.sample(7, contexts, seed=0)
    assert frame.schema == {
        "row": pl.Int64,
        "colour": pl.String,
        "mass": pl.Float64,
        "grade": pl.String,
    }
    batches = list(model.sample_batches(7, contexts, seed=0, size=4))
    for name in model.target_names:
        assert np.concatenate([batch[name] for batch in batches]).tolist() == frame[name].to_list()
    assert model.sample(7, contexts.to_numpy(), seed=0)[1, 0].tolist() == list(frame.row(7)[1:])


def test_a_new_label_is_impossible_and_labels_have_no_quantiles():
    model, rows = with_labels(), {"colour": ["pink", " Red", None], "mass": 9.0, "grade": "low"}
    with pytest.warns(DataWarning, match="1 in 'colour'"):
        scores = model.log_prob(rows, [0.0])
    np.testing.assert_array_equal(np.where(np.isfinite(scores), 0, scores), [-np.inf, 0, np.nan])
    colour, mass, grade = model.quantile(0.5, [0.0])
    assert (colour, grade) == (None, None)
    assert model.cdf({"colour": "red", "mass": mass, "grade": "low"}, [0.0])[0, 1] == 0.5


def test_the_control_is_that_of_the_numbers_given_the_labels():
    model, given = with_labels(), {"size": 0.0, "colour": "red", "grade": "low"}
    assert model.decode(model.control_at(given)([[0.0]])) == pytest.approx(10, abs=0.2)
    with pytest.raises(ValueError, match="no column 'colour'"):
        model.control_at({"size": 0.0})


def test_a_label_alone_learns_an_interaction():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(6000, 2))
    log_odds = 2 * y[:, 0] * y[:, 1]
    codes = np.where(rng.random(6000) < special.expit(log_odds), 10, 9)
    model = sf.fit(codes[:5000], y[:5000], encodings={"x0": "category"}, effort=0.2)
    best = special.log_expit(np.where(codes == 10, log_odds, -log_odds))[5000:].mean()
    assert model.log_prob(codes[5000:], y[5000:]).mean() > best - 0.02
    assert set(model.sample(50, [0, 0], seed=0).ravel()) == {9, 10}
    moved = model.control_at([1, 1])(np.zeros((1, 2)))
    assert special.softmax(moved)[0, 1] == pytest.approx(model.summary([1, 1])["x0=10"][0])
    with pytest.raises(ValueError, match="labels have no order"):
        model.quantile(0.5, [0, 0])


def test_one_value_of_the_context_or_its_gap_can_decide_a_label():
    rng = np.random.default_rng(0)
    amount = np.where(rng.random(6000) < 0.1, np.nan, rng.integers(40, size=6000))
    chance = np.select([amount == 17, np.isnan(amount)], [0.98, 0.1], 0.5)
    model = sf.fit({"paid": np.where(rng.random(6000) < chance, "yes", "no")}, amount, effort=0.02)
    shares = model.summary([14, 17, 20, np.nan])["paid=yes"]
    np.testing.assert_allclose(shares, [0.5, 0.98, 0.5, 0.1], atol=0.12)


def test_separable_labels_do_not_make_the_model_certain_at_their_border():
    y = np.random.default_rng(2).normal(size=(5000, 3))
    x = {"side": np.where(y[:, 0] + y[:, 1] > 0, "a", "b")}
    scores = sf.fit({"side": x["side"][:1600]}, y[:1600]).log_prob(x, y)[1600:]
    assert scores.mean() > -0.02
    assert scores.min() > -10


def test_a_subject_s_traits_are_evidence_only_once():
    def subjects(count, visits, rng):
        traits = rng.normal(size=(count, 4))
        chance = special.expit(1.5 * traits[:, 0])
        is_ill = rng.random(count) < chance
        best = np.log(np.where(is_ill, chance, 1 - chance)).mean()
        return {"ill": np.where(is_ill, "y", "n").repeat(visits)}, traits.repeat(visits, 0), best

    rng = np.random.default_rng(0)
    with pytest.warns(DataWarning, match="150 groups"):
        model = sf.fit(*subjects(150, 15, rng)[:2], effort=0.2)
    x, y, best = subjects(3000, 1, rng)
    assert model.log_prob(x, y).mean() > best - 0.05


def test_many_labels_without_a_context_have_their_shares():
    rng = np.random.default_rng(0)
    first = rng.integers(30, size=3000)
    columns = {"a": first, "b": (first + rng.integers(20, size=3000)) % 30, "c": first % 3 == 0}
    model = sf.fit(columns, encodings=dict.fromkeys("abc", "category"), effort=0.01)
    assert chain.MOST_COMBINATIONS < 30 * 30
    summary = model.summary().iloc[0]
    assert summary["a=7"] == pytest.approx(np.mean(first == 7), abs=0.002)
    assert summary["c=1"] == pytest.approx(np.mean(columns["c"]), abs=0.01)


def test_rows_sorted_by_their_label_are_not_taken_for_a_series():
    rows = pd.DataFrame(labelled_rows(600)).sort_values("colour")
    assert "groups" not in sf.fit(rows, ["size"], target="colour", effort=0.01).record


@pytest.mark.parametrize(
    ("column", "options", "words"),
    [
        (["a"] * 600, {}, "constant target"),
        ([f"id{i}" for i in range(600)], {}, "labels must repeat"),
        ([f"k{i % 300}" for i in range(600)], {}, "the limit is 256"),
        ([*map(str, range(599)), "n/a"], {}, "is text because of 'n/a'"),
        (["a", "b"] * 300, {"bounds": (0, 1)}, "holds labels, which have no bounds"),
    ],
)
def test_targets_that_are_no_labels_are_refused(column, options, words):
    with pytest.raises(ValueError, match=words):
        sf.fit({"x": column}, **options)


def test_check_passes_the_right_model_and_names_what_is_wrong_with_another():
    model, rows = with_labels(), labelled_rows(1000, seed=2)
    result = sf.check(model, rows)
    assert result.passed
    assert result.baseline_nll > result.nll + 0.2
    np.testing.assert_allclose(result.coverage, np.tile(result.levels, (3, 1)), atol=0.05)
    shuffled = sf.check(model, rows | {"size": rows["size"][::-1]})
    assert "The model is too sure of colour" in shuffled.verdict
    few_red = pd.DataFrame(rows).query("colour != 'red' or index % 3 == 0")
    assert "The label 'red' of colour is in 17% of the rows" in sf.check(model, few_red).verdict


def test_the_commands_take_a_file_larger_than_its_sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame(labelled_rows(statistics.SAMPLE_ROWS[1] + 2000))
    rows.loc[len(rows) - 1, "colour"] = "violet"
    rows.to_parquet("rows.parquet")
    run("fit rows.parquet -t colour,mass -g size --effort 0.004 -o model.npz")
    assert "'violet'" in json.loads(run("info model.npz --json").stdout)["targets"]["colour"]
    Path("new.csv").write_text("size\n1\nnone\n")
    summary = table("predict model.npz new.csv")
    np.testing.assert_allclose(
        summary.loc[0, COLOURS].astype(float), special.softmax([-1, 0, 1]), atol=0.03
    )
    assert summary["colour_mode"].isna().tolist() == [False, True]
    run("sample model.npz --at size=1 -n 20 --seed 0 -o draws.csv")
    draws = pd.read_csv("draws.csv")
    assert draws["colour"].tolist() == sf.load("model.npz").sample(20, [1], seed=0)[:, 0].tolist()
    draws.assign(size=1).to_csv("draws.csv")
    assert np.isfinite(table("score model.npz draws.csv")["log_prob"]).all()


def test_a_resumed_fit_ends_with_the_same_model(tmp_path):
    rows, options = labelled_rows(2000), {"effort": 0.03, "checkpoint": tmp_path / "state"}
    first = sf.fit(rows, ["size"], checkpoint_every=0, **options)
    again = sf.fit(rows, ["size"], resume=True, **options)
    np.testing.assert_array_equal(again.log_prob(rows), first.log_prob(rows))
