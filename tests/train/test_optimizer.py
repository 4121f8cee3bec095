"""The optimiser, the loop and the regression, by themselves."""

from itertools import repeat

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from switchflow.train.loop import Schedule, optimise
from switchflow.train.optimizer import Group, Optimizer, Parameters
from switchflow.train.regression import regress, ridge


def quadratic(rotated=True):
    """The parameters, an objective that is ill-conditioned on both sides, and its error."""
    rng = np.random.default_rng(0)
    left, right = (
        np.linalg.qr(rng.normal(size=(n, n)))[0] * np.geomspace(1, 0.05, n) for n in (7, 19)
    )
    best = rng.normal(size=(7, 19))
    own = Parameters({"m": Group(np.zeros_like(best), 0.05, rotated=rotated)})
    values, gradient = (own.views(vector)["m"] for vector in (own.values, own.gradient))

    def objective(_):
        gradient[:] += left @ left.T @ (values - best) @ right @ right.T

    return own, objective, lambda: abs(values - best).mean()


def test_rotation_solves_what_adam_alone_cannot():
    errors = []
    for rotated in (True, False):
        own, objective, error = quadratic(rotated)
        optimise(Optimizer(own), objective, repeat(None), Schedule(600))
        errors.append(error())
    assert errors[0] < 0.01 < 0.05 < errors[1]


def test_a_warm_start_goes_on_from_the_weights_and_a_state_repeats_exactly():
    own, objective, error = quadratic()
    optimise(first := Optimizer(own), objective, repeat(None), Schedule(100))
    state, cold = {name: array.copy() for name, array in first.state().items()}, error()
    optimise(first, objective, repeat(None), Schedule(100))
    assert error() < cold / 2
    expected, second = own.values.copy(), Optimizer(own)
    for name, array in second.state().items():
        array[...] = state[name]
    optimise(second, objective, repeat(None), Schedule(100))
    assert_array_equal(own.values, expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 0.0])
def test_a_useless_gradient_is_only_cleared(bad):
    optimizer = Optimizer(own := Parameters({"v": Group(np.ones(3), 0.1, decay=1.0)}))
    own.gradient[1] = bad
    optimizer.step(1.0)
    assert own.values[:3].tolist() == [1, 1, 1]
    assert not own.gradient.any()


def test_a_step_ignores_the_gradients_length_and_then_decays_and_shrinks():
    own = Parameters({"v": Group(np.array([1.0, 1.0, 0.01]), 0.1, decay=0.5)})
    optimizer, own.gradient[0] = Optimizer(own), 1e6
    optimizer.step(1.0, shrink=0.2, averaging=0.5)
    assert_allclose(own.values[:3], [1 - 0.1 - 0.05 - 0.02, 1 - 0.05 - 0.02, 0], atol=1e-6)
    assert_allclose(optimizer.average[:3], (own.values[:3] + np.array([1, 1, 0.01])) / 2)


def test_pruning_freezes_the_least_useful_pairs_until_a_restart():
    initial = np.array([[1.0, 0.1], [0.0, 0.2], [0.1, 1.0], [0.2, 1.0]])
    optimizer = Optimizer(own := Parameters({"w": Group(initial, 0.001, prunable=True)}))

    def step():
        own.gradient += 1
        optimizer.step(1.0, 0.0, 0.5)
        return (own.views(own.values)["w"] != 0).tolist()

    step()
    optimizer.prune(0.5)
    assert step() == [[True, False], [True, False], [False, True], [False, True]]
    optimizer.restart()
    assert np.all(step())


def centred(*arrays):
    return [(array - array.mean(axis=0)) / np.sqrt(len(array)) for array in arrays]


@pytest.mark.parametrize("columns", [30, 3_000])
def test_regression_finds_a_few_regressors_among_many(columns):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(200, columns))
    x = y[:, [3, 20]] @ [[2.0], [-1.0]] + 0.1 * rng.normal(size=(200, 1))
    slopes = regress(*centred(y, x), 200)[:, 0]
    assert np.flatnonzero(slopes).tolist() == [3, 20]
    assert_allclose(slopes[[3, 20]], [2, -1], atol=0.03)


@pytest.mark.parametrize("columns", [40, 400])
def test_ridge_predicts_from_collinear_columns_and_knows_its_error(columns):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(2_200, 3))
    y = factors @ rng.normal(size=(3, columns)) + 0.1 * rng.normal(size=(2_200, columns))
    x = factors.sum(axis=1, keepdims=True) + 0.3 * rng.normal(size=(2_200, 1))
    slopes, [expected] = ridge(*centred(y[:200], x[:200]), 200)
    assert np.var(x[200:] - y[200:] @ slopes) < 0.11
    assert expected == pytest.approx(0.09, rel=0.3)
