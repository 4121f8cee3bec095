import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from switchflow.sampler.distribution import even_points
from switchflow.sampler.encodings.bins import Bins, PointMass, ValueGrid
from switchflow.sampler.encodings.columns import Category, Number, Target
from switchflow.sampler.encodings.folds import Mirror
from switchflow.tables.table import DataWarning
from tests.affine import UNIT, affine_sampler
from tests.models import TARGETS, boxed, labelled, random_contexts, random_sampler

FIGURES = ["mean", "sd", "median", "low", "high"]
GIVENS = [Category("kind", ("a", "b")), Number("size", UNIT, -3, 3)]
MODEL = affine_sampler([[0, 10, 1]], 2, targets=[Target("mass", UNIT)], givens=GIVENS)


def test_one_normal_target_has_its_exact_figures_under_the_frame_s_index():
    rows = pd.DataFrame({"size": [1.0, -2.0], "kind": ["b", "a"]}, index=["p", "q"])
    summary = MODEL.summary(rows, level=0.8)
    assert list(summary) == [f"mass_{name}" for name in FIGURES]
    assert list(summary.index) == ["p", "q"]
    low, high = stats.norm([11, -2], 2).interval(0.8)
    expected = np.column_stack([[11, -2], [11, -2], low, high])
    np.testing.assert_allclose(summary.drop(columns="mass_sd"), expected, atol=1e-9)
    np.testing.assert_allclose(summary["mass_sd"], 2, rtol=0.003)


@pytest.mark.parametrize("dim", [2, 12])
def test_several_targets_have_nearly_their_exact_figures(dim):
    factor = np.tril(np.random.default_rng(0).normal(size=(dim, dim)), -1) + np.eye(dim)
    figures = affine_sampler(np.ones((dim, 1)), factor).summary([3.0]).to_numpy().reshape(dim, 5)
    sd = np.linalg.norm(factor, axis=1)
    np.testing.assert_allclose(figures[:, :2], np.column_stack([np.full(dim, 3), sd]), atol=1e-6)
    levels = stats.norm.cdf(figures[:, 2:], 3, sd[:, None])
    assert (abs(levels - [0.5, 0.05, 0.95]) < [0.03, 0.015, 0.015]).all()


@pytest.mark.parametrize("kind", [k for k in TARGETS if k not in ("periodic", "hours")])
def test_every_kind_of_target_agrees_with_its_draws(kind):
    model, given = random_sampler(kind), labelled(random_contexts(3))
    draws, summary = model.sample(20_000, given, seed=0)[..., 0], model.summary(given, 0.8)
    summary = summary.join(model.summary(given, quantiles=0.2))
    for name, level in {"x0_low": 0.1, "x0_q0.2": 0.2, "x0_median": 0.5, "x0_high": 0.9}.items():
        value = summary[name].to_numpy()[:, None]
        assert ((draws < value - 1e-9).mean(axis=1) < level + 0.015).all()
        assert ((draws <= value + 1e-9).mean(axis=1) > level - 0.015).all()
    assert (abs(summary["x0_mean"] - draws.mean(axis=1)) <= 0.05 * draws.std(axis=1) + 1e-3).all()


def test_quantiles_are_exact_far_from_a_bound_and_folded_near_it():
    target = Target("x", UNIT, None, 0.0, None, Mirror(0.0, None, 1e3))
    found = affine_sampler([[1]], 1, targets=[target]).summary([0.0, 8.0], quantiles=0.05)[
        "x_q0.05"
    ]
    assert found[0] == pytest.approx(stats.halfnorm.ppf(0.05), abs=0.005)
    assert found[1] == pytest.approx(stats.norm.ppf(0.05, 8))


def test_a_periodic_target_s_interval_runs_through_zero():
    model, given = random_sampler("periodic"), labelled(random_contexts(20))
    draws, summary = model.sample(4000, given, seed=0)[..., 0], model.summary(given, 0.5)
    low, high = (summary[name].to_numpy()[:, None] for name in ("x0_low", "x0_high"))
    assert (low > high).any()
    inside = (draws - low) % 6.8 <= (high - low) % 6.8
    np.testing.assert_allclose(inside.mean(axis=1), 0.5, atol=0.04)
    turns = (summary["x0_mean"] - stats.circmean(draws, 6.8, axis=1)) / 6.8
    assert np.median(abs(turns - turns.round())) < 0.01


def test_the_mean_of_a_rare_flag_is_its_exact_probability():
    bins = Bins(ValueGrid(0.0, 1.0), floor=PointMass(0.0, 1.0), cap=PointMass(1.0, 1.0))
    model = affine_sampler([[1]], 1, targets=[Target("flag", UNIT, bins, 0.0, 1.0)])
    y = np.array([-4.0, 0.0, 5.0])
    chance, summary = stats.norm.cdf(y - 0.5), model.summary(y)
    np.testing.assert_allclose(summary["flag_mean"], chance, rtol=1e-6)
    np.testing.assert_allclose(summary["flag_sd"], np.sqrt(chance * (1 - chance)), rtol=1e-6)


def test_chosen_quantiles_replace_the_figures_and_far_ones_take_more_draws():
    rows = pl.DataFrame({"y0": [0.0]})
    summary = affine_sampler([[1], [1]], np.eye(2)).summary(rows, quantiles=[0.001, 0.5])
    assert summary.columns == ["x0_q0.001", "x0_q0.5", "x1_q0.001", "x1_q0.5"]
    np.testing.assert_allclose(summary.row(0), stats.norm.ppf([0.001, 0.5] * 2), atol=0.02)


def test_a_row_s_figures_do_not_depend_on_the_other_rows():
    model, y = random_sampler("counts", "mirror"), random_contexts(150)
    whole = model.summary(labelled(y))
    np.testing.assert_array_equal(model.summary(labelled(y[140:])), whole[140:])


def test_a_row_that_cannot_be_answered_keeps_its_place():
    rows = {"kind": ["a", "c", "b", "a", "b", "b"], "size": ["1", "1", None, "big", "inf", "4"]}
    with pytest.warns(DataWarning) as caught:
        summary = MODEL.summary(rows)
    np.testing.assert_allclose(summary["mass_median"], [1, *[np.nan] * 4, 14])
    lost, outside = (str(warning.message) for warning in caught)
    assert lost.startswith("4 of 6 rows could not be answered")
    assert "(1 for 'kind', 3 for 'size'); the first is row 1, column 'kind': 'c' was never" in lost
    assert outside.startswith("1 of 6 contexts lie outside")
    assert {warning.filename for warning in caught} == {__file__}


def test_no_row_need_be_answerable():
    with pytest.warns(DataWarning, match="2 of 2 rows.*outside the model's domain"):
        assert boxed().summary([0.95, 7.0]).isna().all(axis=None)
    assert MODEL.summary({"kind": [], "size": []}).shape == (0, 5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"level": 90}, "level must lie"),
        ({"quantiles": [0.5, 1]}, "strictly within"),
        ({"quantiles": [0.5, 0.5]}, "each level once"),
        ({"draws": 10**9}, "the limit is"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        MODEL.summary({"kind": "a", "size": 0}, **options)


@pytest.mark.parametrize("dim", [1, 3])
def test_the_first_quasi_random_points_are_even_too(dim):
    first = np.sort(np.floor(8 * even_points(256, dim)[:8]), axis=0)
    assert (first == np.arange(8)[:, None]).all()
