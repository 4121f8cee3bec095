import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.stats import norm

from switchflow import Control
from tests.reference import random_control, reference_flow


@pytest.mark.parametrize("dim", [1, 2, 5])
def test_flow_solves_the_ode(dim):
    control = random_control(dim, dim)
    start = np.random.default_rng(0).normal(size=(6, dim))
    state = start
    for begin, end in zip(control.times[:-1], control.times[1:], strict=True):
        middle = (begin + end) / 2

        def field(_, x, t=middle):
            return control.velocity(t, x.reshape(-1, dim)).ravel()

        path = solve_ivp(
            field, (begin, end), state.ravel(), t_eval=[middle, end], rtol=1e-12, atol=1e-12
        ).y
        state = path[:, 1].reshape(-1, dim)
        assert_allclose(control(start, t=middle).ravel(), path[:, 0], atol=1e-8, rtol=0)
    assert_allclose(control(start), state, atol=1e-8, rtol=0)


@pytest.mark.parametrize("seed", range(20))
def test_inverse_and_log_det_on_random_controls(seed):
    rng = np.random.default_rng(seed)
    dim = int(rng.integers(1, 9))
    control = random_control(seed, dim, pieces=int(rng.integers(1, 40)))
    x = rng.normal(size=(int(rng.integers(1, 300)), dim))
    y, log_det = control.forward_and_log_det(x)
    expected, expected_log_det = reference_flow(control, x)
    assert_allclose(y, expected, atol=1e-11)
    assert_allclose(log_det, expected_log_det, atol=1e-11)
    back, back_log_det = control.inverse_and_log_det(y)
    assert_allclose(back, x, atol=1e-10)
    assert_allclose(back_log_det, -log_det, atol=1e-11)
    jacobian = (control(x[0] + 1e-7 * np.eye(dim)) - y[0]) / 1e-7
    assert np.linalg.slogdet(jacobian)[1] == pytest.approx(log_det[0], abs=1e-5)


@pytest.mark.parametrize("s", [0.0, 1e-320, 1e-17, -1e-12, 1e-9])
def test_stable_where_a_dot_w_is_tiny(s):
    control = Control([[s, 1.0]], [[1.0, 0.0]], [0.0], [2.0])
    assert_allclose(control([3.0, 0.0]), [3 + 6 * s, 6 + 6 * s], rtol=1e-15)


def test_density_solves_the_continuity_equation():
    control = random_control(3, 1)
    grid = np.linspace(-40, 40, 400_001)
    for t in (0.0, 0.7, None):
        density = control.density(grid, norm.pdf, t)
        assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
        below = grid < control(0.5, t)
        assert np.trapezoid(density * below, grid) == pytest.approx(norm.cdf(0.5), abs=1e-3)


def test_composition_and_switches():
    first, second = random_control(0, 3), random_control(1, 3)
    x = np.random.default_rng(0).normal(size=(5, 3))
    assert_allclose(first.then(second)(x), second(first(x)))
    assert (len(first.then(second)), first.then(second).switches) == (24, 23)
    assert first[:1].then(first[:1]).switches == 0
    assert_array_equal(Control.identity(3)(x), x)
    assert_array_equal(first(x, t=0), x)
    assert_allclose(first.inverse(first(x, t=0.9), t=0.9), x)


def test_is_immutable_even_after_pickling():
    w = np.ones((1, 2))
    control = Control(w, w, [0.0])
    w[:] = 5
    for copy in (control, pickle.loads(pickle.dumps(control))):
        assert copy.w[0, 0] == 1
        with pytest.raises(ValueError, match="read-only"):
            copy.w[0, 0] = 2
        with pytest.raises(AttributeError):
            copy.w = w


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Control([[1.0]], [[1.0, 2.0]], [0.0]), r"a must have shape \(1, 1\)"),
        (lambda: Control([[np.nan]], [[1.0]], [0.0]), r"w\[0, 0\] is nan"),
        (lambda: Control([[1.0]], [[1.0]], [0.0], [-1.0]), "negative"),
        (lambda: Control([[1e3]], [[1.0]], [0.0]), "piece 0 stretches"),
        (lambda: random_control(0, 2)(np.zeros((4, 3))), r"\(n, 2\), not \(4, 3\)"),
        (lambda: random_control(0, 2)([[0, 0], [0, np.inf]]), r"points\[1, 1\] is inf"),
        (lambda: random_control(0, 2)([0, 0], t=99), "total time"),
        (lambda: random_control(0, 2).then(random_control(0, 3)), "one dimension"),
        (lambda: Control.from_increments([[-1.0]], [[1.0]], [0.0]), "folds"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def _long_flow(_=None):
    return random_control(0, 3, 200)(np.random.default_rng(0).normal(size=(150_000, 3)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_same_result_from_any_thread_count_thread_or_forked_child(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    expected = _long_flow()
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with ThreadPoolExecutor(4) as callers:
        for result in callers.map(_long_flow, range(4)):
            assert_array_equal(result, expected)
    with multiprocessing.get_context("fork").Pool(1) as children:
        assert_array_equal(children.apply_async(_long_flow).get(timeout=120), expected)


def test_a_rescaled_control_has_the_same_flow_on_a_new_horizon():
    control, x = random_control(0, 3), np.random.default_rng(0).normal(size=(50, 3))
    slow = control.rescaled(7)
    assert slow.total_time == pytest.approx(7)
    assert np.allclose(slow(x, t=3.5), control(x, t=control.total_time / 2))
    assert 7 * slow.kinetic_energy(x) == pytest.approx(
        control.total_time * control.kinetic_energy(x)
    )
    assert Control.identity(3).rescaled(2).total_time == 2


def test_weight_norms():
    control = Control([[3.0], [0.0], [99.0]], [[4.0], [0.0], [0.0]], [0.0, 2.0, 0.0], [1, 3, 0])
    assert [control.weight_norm(q) for q in (1, 2, np.inf)] == pytest.approx([11, 37**0.5, 5])


def test_kinetic_energy_is_the_integral_of_the_squared_speed():
    control, x = random_control(1, 3, pieces=4), np.random.default_rng(0).normal(size=(200, 3))
    nodes, weights = np.polynomial.legendre.leggauss(8)
    total = sum(
        weight * length / 2 * (control.velocity(t, control(x, t)) ** 2).sum(axis=1).mean()
        for start, length in zip(control.times, control.duration, strict=False)
        for t, weight in zip(start + length * (nodes + 1) / 2, weights, strict=True)
    )
    assert control.kinetic_energy(x) == pytest.approx(total)
