"""What one fitted model answers."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import trapezoid
from scipy.special import expit
from scipy.stats import norm

import switchflow as sf
from switchflow.flow.model_file import read_model, write_model
from switchflow.tables.table import DataWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*do not apply")
WOMAN = {"sex": "female", "age": 50}


def test_synthetic_rows_are_like_the_table(joint, table):
    with pytest.warns(DataWarning, match=r"cells do not apply.*\d+ in 'pregnancies'"):
        rows = joint.sample(8000, seed=0)
    assert list(rows) == list(table)
    assert (rows["pregnancies"].isna() == (rows["sex"] == "male")).all()
    assert rows.drop(columns="pregnancies").notna().all(axis=None)
    assert rows["age"].dtype == table["age"].dtype
    assert rows["share"].between(0, 1, "neither").all()
    assert (rows["cost"] == 0).mean() == pytest.approx((table["cost"] == 0).mean(), abs=0.03)
    numbers = ["age", "height", "weight", "pregnancies", "share"]
    np.testing.assert_allclose(rows[numbers].mean(), table[numbers].mean(), rtol=0.05)
    np.testing.assert_allclose(rows[numbers].std(), table[numbers].std(), rtol=0.07)
    np.testing.assert_allclose(rows[numbers].corr(), table[numbers].corr(), atol=0.08)
    assert (rows["ward"] == "old")[rows["age"] > 60].mean() > 0.97
    years = (pd.Timestamp("2020-01-01") - rows["born"]).dt.days / 365
    assert (years - rows["age"]).between(-1, 2).mean() > 0.98
    assert not rows["height"].isin(table["height"]).any()


def test_gaps_come_only_when_asked_for(joint):
    rows = joint.sample(4000, seed=0, gaps=True)
    np.testing.assert_allclose(rows[["weight", "ward"]].isna().mean(), 0.1, atol=0.025)
    assert rows[["sex", "height"]].notna().all(axis=None)


def test_any_columns_can_be_given(joint):
    drawn = joint.sample(4000, {"height": 185.0}, seed=0)
    assert "height" not in drawn
    assert np.log(drawn["weight"]).mean() == pytest.approx(4.51, abs=0.015)
    assert np.log(drawn["weight"]).std() == pytest.approx(0.05, rel=0.2)
    assert (joint.sample(2000, {"pregnancies": 2}, seed=0)["sex"] == "female").all()
    contexts = pd.DataFrame({"id": [7, 8], "sex": ["male", None]})
    heights = joint.sample(2000, contexts, seed=0, target="height").groupby("row")["height"]
    np.testing.assert_allclose(heights.mean(), [178, 171], atol=1)


def test_draws_do_not_depend_on_the_batches(joint):
    question = joint.question(given=["age"])
    whole = joint.sample(50, {"age": [30, 60]}, seed=3)
    parts = question.sample_batches(50, {"age": [30, 60]}, seed=3, size=7)
    pd.testing.assert_frame_equal(
        pd.concat(map(pd.DataFrame, parts), ignore_index=True), whole, check_dtype=False
    )


def test_summary_and_quantiles(joint):
    summary = joint.summary(pd.DataFrame({"sex": ["female", "male"], "age": 65}))
    np.testing.assert_allclose(summary["height_mean"], [164, 178], atol=1.2)
    np.testing.assert_allclose(summary["height_sd"], 6, rtol=0.15)
    assert summary["pregnancies_mean"][0] == pytest.approx(2.6, abs=0.4)
    assert np.isnan(summary["pregnancies_mean"][1])
    assert (summary["ward_mode"] == "old").all()
    quantiles = joint.quantile([0.05, 0.95], {"sex": "male", "age": 65})
    np.testing.assert_allclose(
        quantiles["height"], summary.loc[1, ["height_low", "height_high"]].astype(float)
    )


def test_log_prob_is_normalised(joint):
    def mass(name, values):
        return np.exp(joint.log_prob(WOMAN | {name: values}, given=list(WOMAN)))

    assert mass("ward", ["a", "b", "old"]).sum() == pytest.approx(1, abs=1e-9)
    assert mass("pregnancies", np.arange(300)).sum() == pytest.approx(1, abs=1e-7)
    costs, shares = np.geomspace(1e-6, 1e6, 20_000), expit(np.linspace(-20, 20, 20_000))
    assert mass("cost", [0.0]) + trapezoid(mass("cost", costs), costs) == pytest.approx(1, abs=2e-3)
    assert trapezoid(mass("share", shares), shares) == pytest.approx(1, abs=2e-3)
    assert not mass("share", [-0.1, 1.1]).any()


def test_log_prob_is_the_chain_rule_in_the_models_order(joint, fresh):
    rows, order = fresh[:200], list(joint.order)
    steps = [joint.log_prob(rows[order[: k + 1]], given=order[:k]) for k in range(len(order))]
    np.testing.assert_allclose(joint.log_prob(rows), np.sum(steps, axis=0), atol=1e-4)
    np.testing.assert_array_equal(joint.log_prob(rows), joint.log_prob(rows[order[::-1]]))


def test_draws_have_the_masses_that_log_prob_gives(joint):
    drawn = joint.sample(40_000, WOMAN, seed=0, target="pregnancies")["pregnancies"]
    masses = np.exp(joint.log_prob(WOMAN | {"pregnancies": np.arange(5)}, given=list(WOMAN)))
    np.testing.assert_allclose([(drawn == k).mean() for k in range(5)], masses, atol=0.008)


@pytest.mark.parametrize("name", ["height", "cost", "pregnancies"])
def test_a_conditional_is_a_control(joint, name):
    control, levels = joint.control_at(name, WOMAN), np.linspace(0.001, 0.999, 50)
    assert isinstance(control, sf.Control)
    by_flow = joint.decode(name, control(norm.ppf(levels)))
    np.testing.assert_allclose(by_flow, joint.quantile(levels, WOMAN, target=name)[name], rtol=1e-7)


def test_check_takes_a_question(joint, fresh):
    question = joint.question(["height", "ward"], given=["sex", "weight"])
    with pytest.warns(DataWarning, match="not scored"):
        assert sf.check(question, fresh, tolerance=0.1).passed
    shifted = fresh[:300].dropna(subset="ward").eval("height = height + 4")
    assert not sf.check(question, shifted).passed
    with pytest.warns(DataWarning, match="only if named as targets: 'weight', 'pregnancies'"):
        assert "weight" not in sf.check(joint, fresh[:50]).target_names


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m: m.sample(1, {"hight": 170}), "did you mean 'height'"),
        (
            lambda m: m.sample(1, pd.DataFrame({"Height": [170], "age": 3})),
            "holds 'Height', and not",
        ),
        (lambda m: m.sample(1, {"sex": "mail"}), "'mail' was never seen"),
        (lambda m: m.sample(1, {"age": np.inf}), "is not finite"),
        (lambda m: m.sample(1, [1.0, 2.0]), "must name its columns"),
        (lambda m: m.log_prob({"age": [30]}, given=["sex"]), "no column 'sex'"),
        (lambda m: m.log_prob({"age": [30]}, given=WOMAN), "names of columns, not a dict"),
        (lambda m: m.quantile(0.5, target="sex"), "labels have no quantiles"),
        (lambda m: m.control_at("sex"), "for each numeric column"),
        (lambda m: m.impute({"other": [1.0]}), "none of the columns"),
    ],
)
def test_bad_questions(joint, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(joint)


def test_the_file_gives_the_same_answers_and_holds_no_rows(joint, table, tmp_path):
    joint.save(path := tmp_path / "joint.npz")
    loaded = sf.load(path)
    pd.testing.assert_frame_equal(
        loaded.sample(50, seed=0, gaps=True), joint.sample(50, seed=0, gaps=True)
    )
    header, arrays = read_model(path)
    assert all(len(table) not in array.shape for array in arrays.values())
    # The range is kept, to warn of contexts beyond it.
    assert sum(repr(value) in str(header) for value in table["height"]) == 2


@pytest.mark.parametrize(
    "edit",
    [
        lambda h, a: h["order"].pop(),
        lambda h, a: h.update(hats=3),
        lambda h, a: h.update(components=0),
        lambda h, a: h["columns"][0]["encoding"]["labels"].append("third"),
        lambda h, a: h["columns"][2]["encoding"]["warps"][-2]["knots"].reverse(),
        lambda h, a: h["columns"][4]["exemptions"][0].update(codes=[7]),
        lambda h, a: h["columns"][4]["exemptions"][0].update(column="other"),
        lambda h, a: a.update(heads=a["heads"][:-1]),
        lambda h, a: a.update(first=a["first"] * np.nan),
        lambda h, a: a.update(covariance=-a["covariance"]),
    ],
)
def test_a_damaged_file_is_refused(joint, edit, tmp_path):
    joint.save(path := tmp_path / "joint.npz")
    edit(*(parts := read_model(path)))
    write_model(path, *parts)
    with pytest.raises(ValueError, match="is damaged"):
        sf.load(path)
