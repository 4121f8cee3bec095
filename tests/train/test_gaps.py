"""Gaps in the context, cells that a query leaves out, and new and rare labels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import switchflow as sf
from switchflow import plot
from switchflow.tables.table import DataWarning
from tests.cli.running import error, run, table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*training range")


def survey(rows, seed=0):
    """`told` is often empty, and then x is higher. `rare` has two gaps, and `full` none."""
    rng = np.random.default_rng(seed)
    told, rare, full, extra, noise = rng.normal(size=(5, rows))
    shy, kind = rng.random(rows) < 0.4, rng.choice(["a", "b", None], rows)
    x = np.where(shy, 3.0, told) + rare + full + extra + (kind == "a") + 0.3 * noise
    told[shy], rare[:2] = np.nan, np.nan
    return pd.DataFrame(
        {"x": x, "told": told, "rare": rare, "full": full, "extra": extra, "kind": kind}
    )


GIVEN = ["told", "rare", "full", "extra", "kind"]
ZERO = dict.fromkeys(GIVEN, 0.0) | {"kind": "b"}


@pytest.fixture(scope="module")
def model():
    return sf.fit(survey(4_000), GIVEN, optional="extra", effort=0.5)


def moments(model, **cells):
    draws = model.sample(4_000, ZERO | cells, seed=0)["x"]
    return draws.mean(), draws.std()


@pytest.mark.filterwarnings("error")
def test_a_gap_means_what_it_meant_in_training(model):
    assert (model.record["rows"], model.record["empty_cells"]) == (4_000, {})
    assert_allclose(moments(model), (0, 0.3), atol=0.07)
    assert_allclose(moments(model, told=None), (3, 0.3), atol=0.07)
    assert_allclose(moments(model, told=np.nan, kind=None), (3, 0.3), atol=0.07)


def test_a_gap_that_was_hardly_seen_gets_the_marginal_and_a_count(model):
    with pytest.warns(DataWarning, match=r"1 of 1 contexts.*hardly ever saw \(1 in 'rare'\)"):
        assert_allclose(moments(model, rare=None), (0, np.hypot(1, 0.3)), atol=0.2)


@pytest.mark.filterwarnings("error")
def test_an_optional_cell_may_be_empty_or_absent(model):
    assert_allclose(moments(model, extra=None), (0, np.hypot(1, 0.3)), atol=0.12)
    absent = {name: cell for name, cell in ZERO.items() if name != "extra"}
    assert model.sample(3, absent, seed=0).equals(model.sample(3, ZERO | {"extra": None}, seed=0))
    with pytest.warns(DataWarning, match="is 'extar' meant"):
        model.sample(3, absent | {"extar": 1.0})


def test_a_gap_that_was_never_seen_names_the_keyword(model):
    with pytest.raises(ValueError, match=r"row 0, column 'full'.*optional="):
        model.sample(1, ZERO | {"full": None})
    with pytest.raises(ValueError, match="column 'told': the cell is not finite"):
        model.sample(1, ZERO | {"told": np.inf})
    with pytest.warns(DataWarning, match="1 of 2 rows were not scored.*1 in 'full'"):
        scores = model.log_prob([0.0, 0.0], ZERO | {"full": [0.0, None], "told": None})
    assert np.isnan(scores).tolist() == [False, True]


@pytest.mark.filterwarnings("ignore:.*hardly ever")
def test_rows_with_gaps_are_checked_drawn_and_saved(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = survey(4_000, seed=1)
    result = sf.check(model, rows)
    assert (result.passed, result.rows) == (True, 4_000)
    assert np.isfinite(result.baseline_nll)
    shifted = sf.check(model, rows.assign(x=rows.x + np.where(rows.told.isna(), 0.3, -0.2)))
    assert "how the centre of x depends on" in str(shifted)
    for against in ("told", "kind"):
        [median] = plot.bands(model, against, data=rows).axes[0].lines
        assert np.isfinite(median.get_ydata()).all()

    model.save("m.npz")
    rows.drop(columns="extra").to_csv("rows.csv", index=False)
    scores = model.log_prob(rows.assign(extra=None))
    assert_allclose(table("score m.npz rows.csv")["log_prob"], scores)
    assert run("sample m.npz -g rows.csv -n 1").stderr.count("2 of 4000 contexts hold") == 1
    assert table("sample m.npz --at told=,rare=0,full=0,kind=")["x"].mean() > 2.5
    assert "--optional" in error("sample m.npz --at told=,rare=0,full=,kind=a")


def test_only_an_empty_target_or_limit_or_an_infinity_costs_a_row():
    rows = survey(300).assign(void=np.nan, flag=[1.0, None] * 150, low=-20 - np.arange(300.0))
    rows.loc[5, "x"], rows.loc[6, "full"], rows.loc[7, "low"] = np.nan, np.inf, np.nan
    with pytest.warns(DataWarning) as notes:
        fitted = sf.fit(rows, list(rows)[1:], bounds={"x": ("low", None)}, effort=0.01)
    assert fitted.record["empty_cells"] == {"x": 1, "full": 1, "low": 1}
    assert "ignored the constant or empty context 'void'" in str(notes[-1].message)
    assert fitted.givens.columns[-2].describe().startswith("filled or not")
    for optional, cause in {"low": "bounds a target", "x": "but the context is"}.items():
        with pytest.raises(ValueError, match=cause):
            sf.fit(rows, list(rows)[1:], bounds={"x": ("low", None)}, optional=[optional])


def test_failed_simulations_do_not_bias_the_others():
    rng = np.random.default_rng(0)
    theta = rng.normal(size=6_000)
    y = theta[:, None] + rng.normal(size=(6_000, 3))
    y[theta > 0.5] = np.nan
    fitted = sf.fit(theta, y, effort=0.3)
    levels, truth = [0.1, 0.5, 0.9], stats.truncnorm(-np.inf, 1, scale=0.5)
    assert_allclose(fitted.quantile(levels, np.zeros(3)).ravel(), truth.ppf(levels), atol=0.07)
    failed = stats.truncnorm(0.5, np.inf).ppf(levels)
    assert_allclose(fitted.quantile(levels, np.full(3, np.nan)).ravel(), failed, atol=0.1)


def test_intervals_hold_at_new_and_rare_labels():
    rng = np.random.default_rng(0)
    effects, shares = rng.normal(size=600), 1 / np.arange(1, 301)

    def rows(codes):
        return {"x": rng.normal(effects[codes], 0.5), "site": [f"s{code}" for code in codes]}

    codes = rng.choice(300, 2_500, p=shares / shares.sum())
    fitted, new = sf.fit(rows(codes), ["site"], effort=0.5), np.arange(600).repeat(5)
    counts = np.bincount(codes, minlength=600)[new]
    with pytest.warns(DataWarning, match=f"{(counts == 0).sum()} of 3000 contexts hold a new"):
        held = abs(fitted.cdf(rows(new)) - 0.5) < 0.45
    for chosen in (counts == 0, counts == 1, (counts > 1) & (counts < 5), counts >= 5):
        assert 0.85 < held[chosen].mean() < 0.97


def test_a_streamed_table_keeps_its_gaps(tmp_path):
    (rows := survey(140_000)).to_parquet(tmp_path / "t.parquet")
    fitted = sf.fit(tmp_path / "t.parquet", GIVEN, effort=0.002, groups=False)
    gaps = [getattr(column, "gaps", 0) for column in fitted.givens.columns]
    assert_array_equal(gaps, rows[GIVEN].isna().sum())
    assert fitted.givens.columns[0].high == rows.told.max()
    assert fitted.sample(500, ZERO | {"told": None}, seed=0).mean() == pytest.approx(3, abs=0.3)


def test_only_gaps_that_say_something_get_their_own_indicator():
    rows = survey(3_000)
    rows.loc[100:139, "full"], rows.loc[200:239, "extra"] = np.nan, np.nan
    rows.loc[200:239, "x"] += 4
    fitted = sf.fit(rows, GIVEN, effort=0.1, groups=False)
    assert [column.marks_gaps for column in fitted.givens.columns[2:4]] == [False, True]
    assert moments(fitted, full=None)[0] == pytest.approx(0, abs=0.4)
    assert moments(fitted, extra=None)[0] == pytest.approx(4, abs=0.5)
