"""The phases of a fit, and the augmentation from a surrogate likelihood in the second."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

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


def test_augmentation_gains_accuracy_and_misleading_rows_cost_none():
    x, y = replicates(2_000)
    rows, sizes = dataset(x, np.arcsinh(y)), Hyperparameters.for_table(1_800, 2, 0.6)
    held = np.arange(2_000) < 200

    def after(second_phase):
        trainer = trainer_for(rows, [held], sizes, seed=0)
        trainer.train(Schedule(sizes.steps // 2, sizes.final_rate), sizes.batch)
        first = trainer.stopping.best
        trainer.begin(1)
        trainer.train(Schedule(sizes.steps), 2 * sizes.batch, [second_phase.shuffled(0)])
        return first, trainer.finish()[1]

    own = rows[~held]
    first, helped = after(with_new_rows(own, sizes, np.random.default_rng(0)))
    assert helped < min(first, after(own)[1]) - 0.05
    assert after(replace(own, y=own.y[::-1]))[1] == pytest.approx(first, abs=0.01)


@pytest.mark.parametrize("rows", [600, 2_000])
def test_the_recorded_score_holds_on_new_rows(rows):
    # A surrogate that had seen the validation rows would make it far too good.
    x, y = replicates(rows)
    model = sf.fit(x, y, effort=0.6)
    error = model.log_prob(x, y).std() / np.sqrt(min(rows, 200))
    assert model.record["held_out_nll"] == pytest.approx(nll(model), abs=2.5 * error)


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
