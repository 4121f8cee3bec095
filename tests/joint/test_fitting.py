import numpy as np
import pandas as pd
import pytest

import switchflow as sf
from switchflow.data import statistics
from switchflow.kernels.joint.gaussian import Gaussian, expect, regress
from switchflow.kernels.matrices import whole_lines
from switchflow.preprocess.exemptions import find_exemptions
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.inputs import read_rows
from switchflow.train.joint.masks import masked
from switchflow.train.joint.network import JointSizes, Trainable


def test_the_gradient_is_that_of_the_loss(joint, table):
    rng, schema = np.random.default_rng(0), joint.schema
    cells = schema.encode(schema.with_exempt(read_rows(table[:256], schema.encodings, "x")[0]))
    sizes = JointSizes(width=16, depth=2, hats=5, components=3, batch=256, steps=1)
    model = Trainable(schema, joint.chain.network.copula, cells[0], sizes, rng)
    values, views = model.parameters.values, model.parameters.views
    values += 0.1 * rng.normal(size=len(values))
    batch = masked(cells, schema, False, rng)
    model.add_gradient(batch)
    for name, gradient in views(model.parameters.gradient).items():
        losses, size = [], np.linalg.norm(gradient)
        for step in (2e-3, -2e-3):
            with model.parameters.replaced_by(values.copy()):
                views(values)[name] += step * gradient / size
                losses.append(model.loss(batch).sum())
        assert (losses[0] - losses[1]) / 4e-3 == pytest.approx(size, rel=0.02), name


@pytest.mark.parametrize("dim", [5, 70])
def test_the_copulas_regression(dim):
    rng = np.random.default_rng(0)
    covariance = np.cov(rng.normal(size=(dim, 4 * dim)) + rng.normal(size=4 * dim))
    hidden = (rng.random((6, dim)) < np.linspace(0, 1, 6)[:, None]).repeat(2, axis=0)
    values = np.where(hidden, np.nan, rng.normal(size=hidden.shape)).astype(np.float32)
    means, sds = np.zeros((2, len(values), whole_lines(dim)), np.float32)
    regress(Gaussian.of(covariance), values, means, sds)
    total = np.zeros_like(covariance)
    for row, gap, mean, sd in zip(values, hidden, means[:, :dim], sds[:, :dim], strict=True):
        slopes = np.linalg.solve(covariance[~gap][:, ~gap], covariance[~gap])
        np.testing.assert_allclose(mean, row[~gap] @ slopes, atol=1e-4)
        spread = covariance - covariance[:, ~gap] @ slopes
        np.testing.assert_allclose(sd**2, np.diag(spread), atol=1e-4)
        total += 2 * spread
    found = expect(np.linalg.inv(covariance), values, np.full(len(values), 2.0))
    np.testing.assert_allclose(found, total, atol=1e-6)
    np.testing.assert_allclose(values, means[:, :dim], atol=1e-4)


def test_gaps_that_depend_on_another_column_bias_nothing():
    rng = np.random.default_rng(0)
    a = rng.normal(size=4000)
    b = a + 0.5 * rng.normal(size=4000)
    holed = pd.DataFrame({"b": np.where(rng.logistic(size=4000) < 2 * a, np.nan, b), "a": a})
    assert holed["b"].mean() < b.mean() - 0.4 * b.std()
    joint = sf.fit_joint(holed, effort=0.5)
    for mean in (
        joint.impute(holed, seed=0)["b"].mean(),
        joint.sample(20_000, seed=0)["b"].mean(),
        joint.summary()["b_mean"][0],
    ):
        assert mean == pytest.approx(b.mean(), abs=0.05 * b.std())
    gappy = joint.sample(5000, seed=0, gaps=True)
    assert gappy["a"][gappy["b"].isna()].mean() == pytest.approx(
        a[holed["b"].isna()].mean(), abs=0.08
    )


@pytest.mark.parametrize(("slope", "rules"), [(0, 0), (2, 0), (4, 0), (1e6, 1)])
def test_cells_that_only_thin_out_still_apply(slope, rules):
    rng = np.random.default_rng(0)
    a = rng.normal(size=20_000)
    values = np.c_[a, np.where(rng.logistic(size=len(a)) < slope * (a - 0.5), np.nan, 1.0)]
    assert len(find_exemptions(values, [Target("a", ()), Target("b", ())], [0, 1])[1]) == rules


def test_weights_limits_and_arrays():
    rng = np.random.default_rng(0)
    start = rng.normal(size=1500)
    x = np.c_[start, start + rng.exponential(0.3, 1500), np.ones(1500)]
    joint = sf.fit_joint(x, weights=np.exp(start / 2), bounds={"x1": ("x0", None)}, effort=0.1)
    rows = joint.sample(4000, seed=0)
    assert rows[:, 0].mean() == pytest.approx(0.5, abs=0.1)
    assert (rows[:, 1] >= rows[:, 0]).all()
    assert (rows[:, 2] == 1).all()
    assert (joint.sample(500, {"x1": -1.0}, seed=0)[:, 0] <= -1).all()
    ends = np.linspace(-1, 9, 10_001)
    density = np.exp(joint.log_prob({"x0": 0.5, "x1": ends}, given="x0"))
    assert density.sum() * 0.001 == pytest.approx(1, abs=0.01)
    assert not density[ends < 0.5].any()


def test_groups_keep_a_model_from_learning_its_subjects_by_heart():
    rng = np.random.default_rng(0)
    subjects = rng.normal(size=(160, 3))
    visits = subjects.repeat(10, axis=0) + 0.01 * rng.normal(size=(1600, 3))
    table = pd.DataFrame(visits, columns=[*"abc"]).assign(id=np.arange(1600) // 10)
    joint = sf.fit_joint(table, groups="id")
    assert joint.names == ("a", "b", "c")
    new = pd.DataFrame(rng.normal(size=(1000, 3)), columns=[*"abc"])
    assert -joint.log_prob(new).mean() < 1.5 * np.log(2 * np.pi * np.e) + 0.5


def test_a_table_beyond_the_sample_is_streamed(tmp_path):
    rng, rows = np.random.default_rng(0), statistics.SAMPLE_ROWS[1] + 9_000
    a = np.sort(rng.normal(size=rows))
    b = np.where(rng.random(rows) < 0.2, np.nan, a + 0.5 * rng.normal(size=rows))
    pd.DataFrame({"a": a, "b": b}).to_parquet(path := tmp_path / "rows.parquet")
    joint = sf.fit_joint(path, groups=False, effort=0.01)
    assert joint.record["rows"] == rows
    summary = joint.summary({"a": 1.0})
    np.testing.assert_allclose(summary[["b_mean", "b_sd"]], [[1, 0.5]], atol=0.05)


def test_a_seed_fixes_a_fit_of_labels_alone_whatever_the_threads(monkeypatch):
    rng, scores = np.random.default_rng(0), []
    table = {"a": rng.choice([*"xyz"], 600), "b": rng.choice([*"uv"], 600)}
    for threads in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        scores.append(sf.fit_joint(table, effort=0.05, seed=1).log_prob(table))
    np.testing.assert_array_equal(*scores)


def test_a_long_tail_grows_no_longer():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    counts = np.exp(1 + 0.5 * x + rng.normal(size=3000)).round()
    joint = sf.fit_joint({"x": x, "count": counts}, effort=0.2)
    # A new row passes the greatest of 3,000 once in 3,001 times.
    assert joint.quantile(1 - 3 / 3001, target="count")["count"].item() < counts.max()
    assert joint.sample(30_000, seed=0)["count"].std() < 1.3 * counts.std()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.zeros((20, 257)), "1 to 256"),
        ({"a": np.arange(50.0), "b": np.full(50, np.nan)}, "every cell is empty in 'b'"),
        ({"a": np.arange(50.0), "id": [f"p{i}" for i in range(50)]}, "labels must repeat"),
        ({"a": np.arange(5.0)}, "fitting needs 10"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises(ValueError, match=message):
        sf.fit_joint(table)


def test_gaps_in_a_label_and_its_code_make_no_groups():
    rng = np.random.default_rng(0)
    code = rng.integers(16, size=2000)
    table = pd.DataFrame({"code": code, "label": [f"l{k}" for k in code], "x": rng.random(2000)})
    holed = table.mask(rng.random(table.shape) < 0.2)
    assert "groups" not in sf.fit_joint(holed, effort=0.001).record


@pytest.mark.filterwarnings("ignore:.*do not apply")
def test_a_limit_binds_only_where_its_column_applies():
    rng = np.random.default_rng(0)
    age = rng.uniform(0, 60, 600)
    table = {"age": age, "began": np.where(age > 20, 15 + (age - 15) * rng.random(600), np.nan)}
    rows = sf.fit_joint(table, bounds={"began": (15, "age")}, effort=0.05).sample(2000, seed=0)
    assert (rows["age"] < 15).mean() == pytest.approx(0.25, abs=0.05)
    assert not (rows["began"] > rows["age"]).any()


def test_a_limit_that_rows_often_reach_gets_ties():
    rng = np.random.default_rng(0)
    loan = rng.lognormal(0, 0.4, 1000)
    table = {"loan": loan, "price": loan * np.maximum(rng.normal(1.2, 0.2, 1000), 1)}
    rows = sf.fit_joint(table, effort=0.2).sample(4000, seed=0)
    assert (rows["price"] >= rows["loan"]).all()
    assert 0.05 < (rows["price"] == rows["loan"]).mean() < 0.2
