import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import switchflow as sf
from switchflow.sampler.calibration import held_out
from switchflow.sampler.encodings.bins import Bins, PointMass, ValueGrid
from switchflow.sampler.encodings.columns import Category, Target
from switchflow.tables.table import DataWarning
from tests.affine import UNIT, affine_sampler
from tests.cli.running import run

SLOPES = np.array([[1.0, 0.5, 0.0], [0.0, 1.0, -1.0]])
FACTOR = np.array([[1.0, 0.0], [0.8, 0.6]])
RIGHT = affine_sampler(SLOPES, FACTOR)


def simulate(rows, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(rows, 3))
    return y @ SLOPES.T + rng.normal(size=(rows, 2)) @ FACTOR.T, y


def smooth_case(rng):
    return RIGHT, *simulate(100, rng)


def repeated_values_case(rng):
    tenths = Target("tenths", UNIT, Bins(ValueGrid(0.0, 7.0, 10.0)))
    zeros = Target("zeros", UNIT, Bins(floor=PointMass(0.0, 1.0)), low=0.0)
    x, y = simulate(100, rng)
    x = np.column_stack([np.round(x[:, 0] / 0.7) * 0.7, x[:, 1].clip(0)]).astype(np.float32)
    return affine_sampler(SLOPES, FACTOR, targets=[tenths, zeros]), x, y


def categories_case(rng):
    labels, codes = np.array(list("abcdefgh")), rng.integers(8, size=100)
    model = affine_sampler([np.arange(8)], 1, givens=[Category("kind", tuple(labels.tolist()))])
    return model, codes + rng.normal(size=100), {"kind": labels[codes]}


@pytest.mark.parametrize("case", [smooth_case, repeated_values_case, categories_case])
def test_a_right_model_fails_at_about_the_nominal_rate(case):
    results = [sf.check(*case(np.random.default_rng(seed)), seed=seed) for seed in range(300)]
    # The central 99% of a binomial with 300 trials at 5%.
    assert 6 <= sum(not result.passed for result in results) <= 25


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (affine_sampler(SLOPES, 0.75 * FACTOR), "draws of x0 are too narrow"),
        (affine_sampler(SLOPES, 0.05 * FACTOR), "draws of x0 are too narrow"),
        (affine_sampler(SLOPES, 1.35 * FACTOR), "draws of x1 are too wide"),
        (affine_sampler(SLOPES, FACTOR, [0.3, 0.0]), "draws of x0 are too high"),
        (affine_sampler(SLOPES, FACTOR, [0.0, -3.0]), "draws of x1 are too low"),
        (affine_sampler(SLOPES, np.eye(2)), "x0 and x1 move together wrongly"),
    ],
)
def test_a_wrong_model_fails_and_is_told_why(model, words):
    for seed in range(5):
        result = sf.check(model, *simulate(500, seed))
        assert not result.passed
        assert words in result.verdict


def test_a_model_that_ignores_the_context_fails_though_its_ranks_are_uniform():
    blind = affine_sampler(0 * SLOPES, np.linalg.cholesky(SLOPES @ SLOPES.T + FACTOR @ FACTOR.T))
    result = sf.check(blind, *simulate(300))
    assert [flaw.test for flaw in result.flaws] == ["context"]
    assert result.baseline_nll < result.nll - 1
    assert "A linear regression scores better" in result.verdict


@pytest.mark.parametrize(
    "dependence",
    [
        lambda y, e: np.sin(4 * y[:, 0]) + e,
        lambda y, e: y[:, 0] * y[:, 1] + e,
        lambda y, e: np.exp(0.4 * y[:, 2]) * e,
        lambda y, e: y.sum(axis=1) / 6 + e,
    ],
    ids=["wave", "product", "spread", "many small slopes"],
)
def test_any_missed_dependence_on_the_context_is_found(dependence):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(1000, 8))
    x = dependence(y, rng.normal(size=1000))
    x = stats.norm.ppf(stats.rankdata(x) / 1001)
    result = sf.check(affine_sampler(np.zeros((1, 8)), 1), x, y)
    assert [flaw.test for flaw in result.flaws] == ["context"]


def test_two_modes_in_place_of_one_have_the_wrong_shape():
    rng = np.random.default_rng(0)
    x = 0.72 * rng.choice([-1, 1], 1000) + 0.1 * rng.standard_t(2, 1000)
    assert "x0 have the wrong shape" in sf.check(affine_sampler(np.zeros((1, 0)), 1), x).verdict


def test_many_rows_show_a_slight_flaw_without_failing_the_model():
    rng = np.random.default_rng(0)
    y = rng.normal(size=200_000)
    x, model = y + rng.normal(size=len(y)), affine_sampler(1, 1, offset=0.06)
    result = sf.check(model, x, y)
    assert (result.passed, result.rows, result.ranked_rows) == (True, 200_000, 20_000)
    assert "within the tolerance" in result.verdict
    assert result.findings[0].size == pytest.approx(2 * stats.norm.cdf(0.03) - 1, abs=0.01)
    assert not sf.check(model, x, y, tolerance=0.01).passed


def test_the_figures_are_the_known_ones():
    x, y = simulate(4000)
    result = sf.check(affine_sampler(SLOPES, 0.5 * FACTOR), x, y)
    errors = x - y @ SLOPES.T
    narrow, true = (stats.multivariate_normal(cov=s * FACTOR @ FACTOR.T) for s in (0.25, 1))
    assert result.nll == pytest.approx(-narrow.logpdf(errors).mean())
    assert result.nll_error == pytest.approx(stats.sem(narrow.logpdf(errors)))
    assert result.baseline_nll == pytest.approx(-true.logpdf(errors).mean(), abs=0.01)
    levels = np.array(result.levels)
    central = 2 * stats.norm.cdf(0.5 * stats.norm.ppf(0.5 + levels / 2)) - 1
    np.testing.assert_allclose(result.coverage, [central, central], atol=0.025)
    np.testing.assert_allclose(result.joint_coverage, 1 - (1 - levels) ** 0.25, atol=0.025)
    assert result.rank_histograms.sum(axis=1).tolist() == [4000, 4000]
    assert json.loads(json.dumps(result.to_dict()))["passed"] is False


def test_arrays_frames_and_files_agree_and_count_the_same_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr(held_out, "MOST_RANKED", 500)
    x, y = simulate(30_000)
    x[:3, 1], y[2:6, 0] = np.nan, np.inf
    frame = pd.DataFrame(np.hstack([y, x]), columns=["y0", "y1", "y2", "x0", "x1"])
    frame.to_csv(tmp_path / "rows.csv", index=False)
    results = []
    for rows in [(x, y), (frame,), (tmp_path / "rows.csv",)]:
        with pytest.warns(DataWarning, match="6 of 30000 rows.*3 in 'x1', 4 in 'y0'") as notes:
            results.append(sf.check(RIGHT, *rows))
        assert len(notes) == 1
    for result in results:
        assert (result.dropped_rows, result.empty_cells) == (6, {"x1": 3, "y0": 4})
        assert str(result) == str(results[0])


def test_sorted_rows_are_sampled_from_end_to_end(monkeypatch):
    monkeypatch.setattr(held_out, "MOST_RANKED", 500)
    x, y = simulate(150_000)
    order = np.argsort(x[:, 0])
    assert sf.check(RIGHT, x[order], y[order], alpha=0.001).passed


def test_rows_beyond_the_bounds_are_counted():
    zeros = Target("x0", UNIT, Bins(floor=PointMass(0.0, 1.0)), low=0.0)
    x = np.random.default_rng(0).normal(size=200)
    result = sf.check(affine_sampler(np.zeros((1, 0)), 1, targets=[zeros]), x)
    assert result.impossible_rows == (x < 0).sum()
    assert f"rules out {(x < 0).sum()} of the rows" in result.verdict
    assert np.isfinite(result.nll)
    assert "the two do not compare" in str(result)


def test_rows_drawn_with_the_same_seed_are_not_among_the_draws():
    x = RIGHT.sample(500, np.zeros(3), seed=0)
    assert sf.check(RIGHT, x, np.zeros(3), seed=0).passed


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (simulate(5), {}, "needs 10 complete rows, but has 5"),
        (simulate(50), {"alpha": 5}, "between 0 and 1"),
        (("rows.csv", np.zeros(3)), {}, "leave `given` out"),
    ],
)
def test_bad_input_is_refused(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        sf.check(RIGHT, *arguments, **options)


def test_a_fitted_model_passes_on_its_own_kind_of_rows_only():
    model = sf.fit(*simulate(3000), effort=0.05)
    x, y = simulate(30_000, seed=1)
    assert sf.check(model, x, y).passed
    assert not sf.check(model, x[:500], y[500:1000]).passed


def simulate_subjects(rng, subjects=30, visits=8):
    y = rng.normal(size=(subjects, 3)).repeat(visits, axis=0)
    own = rng.normal(size=(subjects, 2)).repeat(visits, axis=0)
    return y @ SLOPES.T + (0.8 * own + 0.6 * rng.normal(size=own.shape)) @ FACTOR.T, y


def simulate_weighted(rng, rows=200):
    """Rows whose noise is shifted, with the importance weights that undo it."""
    y, noise = rng.normal(size=(rows, 3)), rng.normal([0.6, 0], size=(rows, 2))
    return y @ SLOPES.T + noise @ FACTOR.T, y, np.exp(-0.6 * noise[:, 0])


def test_a_right_model_seldom_fails_on_repeated_subjects():
    tables = [simulate_subjects(np.random.default_rng(seed)) for seed in range(60)]
    assert sum(not sf.check(RIGHT, *rows).passed for rows in tables) <= 7
    assert not any(sf.check(RIGHT, *rows, groups=False).passed for rows in tables[:5])


def test_a_right_model_seldom_fails_under_weights():
    tables = [simulate_weighted(np.random.default_rng(seed)) for seed in range(60)]
    assert sum(not sf.check(RIGHT, x, y, weights=w).passed for x, y, w in tables) <= 7
    assert not any(sf.check(RIGHT, x, y).passed for x, y, _ in tables[:5])


@pytest.mark.parametrize(
    ("model", "fault"),
    [
        (affine_sampler(SLOPES, 0.6 * FACTOR), "narrow"),
        (affine_sampler(SLOPES, np.eye(2)), "dependence"),
        (affine_sampler(0 * SLOPES, 1.5 * FACTOR), "context"),
    ],
)
def test_a_wrong_model_fails_under_groups_and_weights(model, fault):
    rng = np.random.default_rng(0)
    x, y = simulate_subjects(rng, 150, 4)
    result = sf.check(model, x, y, groups=np.arange(600) // 4, weights=rng.uniform(1, 3, 600))
    assert fault in [flaw.fault for flaw in result.flaws]


def test_the_score_is_weighted_and_its_error_counts_groups(tmp_path):
    x, y = simulate(200)
    table = pd.DataFrame(np.hstack([y, x]), columns=["y0", "y1", "y2", "x0", "x1"])
    table = table.assign(id=[f"s{i}" for i in range(200)], w=np.arange(200) % 3)
    scores, copies = RIGHT.log_prob(x, y), pd.concat([table] * 5)
    copies.to_csv(tmp_path / "rows.csv", index=False)
    plain = sf.check(RIGHT, copies, groups="id")
    assert plain.nll_error == pytest.approx(stats.sem(scores))
    assert plain.baseline_nll == pytest.approx(plain.nll, abs=0.08)
    results = [
        sf.check(RIGHT, t, groups="id", weights="w") for t in (copies, tmp_path / "rows.csv")
    ]
    for result in results:
        assert result.nll == pytest.approx(-np.average(scores, weights=table.w))
        assert (result.rows, result.groups) == (665, "133 groups")
    RIGHT.save(tmp_path / "m.npz")
    printed = run(f"check {tmp_path}/m.npz {tmp_path}/rows.csv --groups id --weights w").stdout
    assert printed.strip() == str(results[1])


def test_a_flaw_is_quoted_where_it_shows():
    rng = np.random.default_rng(0)
    ranks = rng.random(4000)
    # The median and the 50% and 90% intervals are right, but the middle fifth is empty.
    x = stats.norm.ppf(ranks + 0.1 * np.sign(ranks - 0.5) * (abs(ranks - 0.5) < 0.1))
    words = sf.check(affine_sampler(np.zeros((1, 0)), 1), x).flaws[0].words
    assert re.search(
        r"shape: .% of the rows lie between the model's [34].% and [56].% quant", words
    )
    kind = rng.choice(["a", "b"], 4000)
    model = affine_sampler([[0, 0]], 1, givens=[Category("kind", ("a", "b"))])
    x = np.where(kind == "a", 0.5, -0.5) + 0.87 * rng.normal(size=4000)
    words = sf.check(model, x, {"kind": kind}).flaws[0].words
    assert re.search(r"[67].% of the rows lie below the median where it is 'b', and [23].%", words)


@pytest.mark.parametrize(
    ("scale", "record", "step"),
    [
        (0.5, {"held_out_nll": 1.0}, "name those with groups="),
        (2.0, {"held_out_nll": 4.0, "groups": "9 groups"}, "fit with groups=False"),
        (2.0, {"held_out_nll": 3.0, "rows": 9000}, "effort=3"),
        (2.0, {"held_out_nll": 3.0, "rows": 90}, "90 effective rows: more would help"),
        (2.0, {"held_out_nll": 4.0}, "a change of units"),
    ],
)
def test_a_failed_check_says_what_to_try_next(scale, record, step):
    model = affine_sampler(SLOPES, scale * FACTOR)
    model.record.update(record)
    result = sf.check(model, *simulate(500))
    assert step in result.advice[0]
    assert step in result.verdict
    assert sf.check(RIGHT, *simulate(500)).advice == ()
