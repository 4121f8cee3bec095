"""The phases of a fit, and the augmentation from a surrogate likelihood in the second."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import switchflow as sf
from switchflow.fitting.augmentation import Surrogate, augmented, redrawn_columns
from switchflow.fitting.setup import trainer_for
from switchflow.sampler.encodings.columns import Category, Number, Target
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.train.dataset import Dataset
from switchflow.train.hyperparameters import Hyperparameters
from switchflow.train.loop import Schedule

pytestmark = pytest.mark.filterwarnings("ignore:.*training range")


def replicates(rows, seed=0):
    """A mean and a spread, seen through six draws: simple forwards, and hard backwards."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    return x, x[:, :1] + (0.1 + x[:, 1:] ** 2) * rng.normal(size=(rows, 6))


def nll(model):
    return -model.log_prob(*replicates(4_000, seed=1)).mean()


def dataset(x, y, weights=None, columns=None):
    targets = TargetColumns([Target(f"x{j}", ()) for j in range(x.shape[1])])
    givens = ContextColumns(columns or [Number(f"y{j}", (), -9, 9) for j in range(y.shape[1])])
    weights = np.ones(len(x)) if weights is None else weights
    return Dataset(x, y, weights, np.arange(len(x)), targets, givens, x[:, :0])


def with_new_rows(rows, sizes, rng, surrogates=1):
    flows = [Surrogate(rows, redrawn_columns(rows), sizes, rng) for _ in range(surrogates)]
    return augmented(rows, flows, sizes, rng)


def test_new_rows_follow_the_simulator_and_keep_what_repeats():
    rng = np.random.default_rng(0)
    x, kind, dose = rng.uniform(-1, 1, (2_000, 1)), *rng.integers(2, size=(2, 2_000, 1))
    measured = x**2 + kind + dose * [0.5, -0.5] + [0.1, 0.3] * rng.normal(size=(2_000, 2))
    columns = [Category("kind", ("a", "b")), *(Number(name, (), -9, 9) for name in "uvd")]
    rows = dataset(x, np.hstack([kind, measured, dose]), 1.5 + x[:, 0], columns)
    redrawn = redrawn_columns(rows)
    assert redrawn.tolist() == [False, True, True, False]
    more = with_new_rows(rows, Hyperparameters.for_table(2_000, 1, 0.4), rng)
    order = x[:, 0].argsort()
    source = rows[order[np.searchsorted(x[order, 0], more.x[:, 0])]]
    assert_array_equal(more.y[:, ~redrawn], source.y[:, ~redrawn])
    assert_array_equal(more.weights, source.weights)
    new = more[more.y[:, 1] != source.y[:, 1]]
    assert len(new) / len(more) == pytest.approx(5 / 6)
    noise = new.y[:, 1:3] - new.x**2 - new.y[:, :1] - new.y[:, 3:] * [0.5, -0.5]
    assert_allclose(noise.mean(axis=0), 0, atol=0.03)
    assert_allclose(noise.std(axis=0), [0.1, 0.3], rtol=0.15)


def test_rows_with_a_sentinel_in_the_context_are_copied_as_they_are():
    x, y = replicates(1_000)
    y[:30, 2] = 0
    rows = dataset(x, y)
    redrawn, rng = redrawn_columns(rows), np.random.default_rng(0)
    assert redrawn.all()
    more = with_new_rows(rows, Hyperparameters.for_table(1_000, 2, 0.1), rng, surrogates=2)
    coded = np.isin(more.x[:, 0], x[:30, 0])
    assert coded.mean() == pytest.approx(0.03)
    assert_array_equal(coded, more.y[:, 2] == 0)
    assert np.isin(more.y[coded], y[:30]).all()


def nll_after(second_phase, seed):
    """On new rows, after a first phase and one on what `second_phase` makes of its rows."""
    (x, y), (new_x, new_y) = replicates(2_000, seed), replicates(4_000, seed=1)
    rows, sizes = dataset(x, np.arcsinh(y)), Hyperparameters.for_table(1_800, 2, 0.6)
    trainer = trainer_for(rows, [np.arange(2_000) < 200], sizes, seed=0)
    trainer.train(Schedule(sizes.steps // 2, sizes.final_rate), sizes.batch)
    if second_phase:
        trainer.begin(1)
        lots = second_phase(trainer.model.training, sizes).shuffled(0)
        trainer.train(Schedule(sizes.steps), 2 * sizes.batch, [lots])
    model = sf.Sampler(trainer.finish()[0], rows.targets.columns, rows.givens.columns)
    return -model.log_prob(new_x, np.arcsinh(new_y)).mean()


def test_augmentation_gains_more_than_further_passes_do():
    gains = [
        nll_after(lambda rows, _: rows, seed)
        - nll_after(lambda *both: with_new_rows(*both, np.random.default_rng(0)), seed)
        for seed in (0, 2, 3, 4)
    ]
    assert np.mean(gains) > 0.05


def test_a_phase_on_misleading_rows_costs_nothing():
    misled = nll_after(lambda rows, _: replace(rows, y=rows.y[::-1]), 0)
    assert misled == pytest.approx(nll_after(None, 0), abs=0.01)


@pytest.mark.parametrize("rows", [600, 2_000])
def test_the_recorded_score_holds_on_new_rows(rows):
    # A surrogate that had seen the validation rows would make it far too good.
    x, y = replicates(rows)
    model = sf.fit(x, y, effort=0.6)
    error = model.log_prob(x, y).std() / np.sqrt(min(rows, 200))
    assert model.record["held_out_nll"] == pytest.approx(nll(model), abs=2.5 * error)


def test_a_weak_signal_is_learnt_although_the_first_phase_overfits_at_once():
    rng = np.random.default_rng(0)
    y = rng.integers(9, size=(12_000, 30)) / 2.6 - 1.55
    x = rng.normal(mean := 0.6 * abs(y[:, 0]) + 0.4 * y[:, 1] * y[:, 2])
    model = sf.fit(x[:3_000], y[:3_000])
    excess = stats.norm.logpdf(x, mean) - model.log_prob(x, y)
    assert excess[3_000:].mean() < 0.015


def test_validation_rows_that_are_narrow_by_chance_do_not_narrow_the_model():
    x = np.random.default_rng(0).normal(size=(6_000, 1))
    held = (np.arange(6_000) < 320) & (abs(x[:, 0]) < 1.8)
    rows = dataset(x, x[:, :0])
    flow = trainer_for(rows, [held], Hyperparameters.for_table(5_700, 1), seed=0).finish()[0]
    draws = sf.Sampler(flow, rows.targets.columns, ()).sample(50_000, seed=0)
    assert x[held].std() < 0.9 < 0.96 < draws.std() < 1.04


def test_great_effort_goes_on_from_the_usual_model():
    x, y = replicates(60)
    usual, longer = (sf.fit(x, y[:, :1], effort=effort).record for effort in (1, 2.1))
    assert longer["steps"] > usual["steps"]
    assert longer["held_out_nll"] <= usual["held_out_nll"]


def grades(rows, seed=0):
    """Each of 14 settings has its own effect, and its own slope in a continuous column."""
    rng, (effects, slopes) = (
        np.random.default_rng(seed),
        np.random.default_rng(9).normal(size=(2, 14)),
    )
    setting, dose = rng.integers(14, size=rows), rng.normal(size=rows)
    return rng.normal(effects[setting] + slopes[setting] * dose, 0.1), np.c_[setting, dose]


def test_curves_learn_what_changes_from_one_repeated_value_to_the_next(signal_at, tmp_path):
    model, options = (
        sf.fit(*grades(2_000), effort=0.2),
        {"checkpoint": tmp_path / "c", "resume": True},
    )
    exact = np.log(0.1 * np.sqrt(2 * np.pi * np.e))
    assert -model.log_prob(*grades(4_000, seed=1)).mean() < exact + 0.15
    # In the rival's first phase, and after it has won.
    for count in (11, 8):
        signal_at(count)
        with pytest.raises(KeyboardInterrupt):
            sf.fit(*grades(2_000), effort=0.2, checkpoint_every=0, **options)
    assert sf.fit(*grades(2_000), effort=0.2, **options).record == model.record


@pytest.mark.parametrize("rows", [1_400, 2_000])
def test_a_fit_resumes_from_any_phase(rows, signal_at, tmp_path):
    table, steps = replicates(rows), []
    whole = sf.fit(*table, effort=0.1)
    for count in (2, 5, 10):
        options = {"effort": 0.1, "checkpoint": tmp_path / str(count), "resume": True}
        signal_at(count)
        with pytest.raises(KeyboardInterrupt) as stopped:
            sf.fit(*table, **options, checkpoint_every=0)
        assert stopped.value.model.record["interrupted"]
        steps.append(stopped.value.model.record["steps"])
        resumed = sf.fit(*table, **options)
        assert (nll(resumed), resumed.record) == (nll(whole), whole.record)
    assert steps[0] < 0.3 * whole.record["steps"] < 0.6 * whole.record["steps"] < steps[-1]
