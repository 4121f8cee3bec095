import numpy as np
import pytest
from scipy.integrate import solve_ivp

from switchflow import Control
from switchflow.constructions.geometric import move_cubes
from switchflow.constructions.width import from_wide, to_wide

W, A = np.random.default_rng(0).normal(size=(2, 5, 3)) / 2
B = np.linspace(-1, 1, 5)


def varying(t):
    return W * np.cos(t), A, B + t / 4


@pytest.mark.parametrize("field", [(W, A, B), varying])
def test_remark_1_5_taking_turns_follows_the_wide_field_to_second_order(field):
    x = np.random.default_rng(1).normal(size=(30, 3))

    def rate(t, flat):
        w, a, b = field(t) if callable(field) else field
        return ((flat.reshape(-1, 3) @ a.T + b).clip(0) @ w).ravel()

    exact = solve_ivp(rate, (0, 2), x.ravel(), rtol=1e-9, atol=1e-9).y[:, -1].reshape(-1, 3)
    coarse, fine = (from_wide(field, steps, time=2) for steps in (8, 80))
    assert (len(coarse), coarse.total_time) == (8 * 9, pytest.approx(2))
    errors = [np.linalg.norm(control(x) - exact) for control in (coarse, fine)]
    assert np.log10(errors[1] / errors[0]) == pytest.approx(-2, abs=0.2)


def test_mismatched_weights_are_refused():
    with pytest.raises(ValueError, match=r"not \(5, 3\), \(5, 3\) and \(4,\)"):
        from_wide((W, A, B[:4]), 3)


def wide_flow(wide, x):
    """An ODE solver on the sum of each interval's neurons."""
    for k, length in enumerate(np.diff(wide.times)):
        w, a, b = wide.weights(k)

        def rate(_, flat, w=w, a=a, b=b):
            return ((flat.reshape(-1, a.shape[1]) @ a.T + b).clip(0) @ w).ravel()

        x = solve_ivp(rate, (0, length), x.ravel(), rtol=1e-9, atol=1e-9).y[:, -1].reshape(x.shape)
    return x


@pytest.mark.parametrize("width", [None, 1, 3])
def test_remark_1_5_side_by_side_is_the_same_flow(width):
    rng = np.random.default_rng(0)
    w, a = rng.normal(size=(2, 40, 8)) * np.eye(8)[rng.integers(8, size=(2, 40))]
    control, x = Control(w, a, rng.normal(size=40), rng.random(40)), rng.normal(size=(10, 8))
    wide = to_wide(control, width)
    assert wide.width == width or (width is None and wide.width > 3)
    assert len(wide) <= {None: 12, 1: 40, 3: 18}[width]
    assert wide.times[-1] == pytest.approx(control.total_time)
    assert np.allclose(wide(x), control(x))
    assert np.allclose(wide_flow(wide, x), control(x), atol=1e-5)


def test_a_permutation_of_cubes_takes_a_few_switches_however_many_cubes():
    cubes = np.indices((20, 20)).reshape(2, -1).T
    control = move_cubes(cubes, np.random.default_rng(0).permutation(cubes))
    wide = to_wide(control)
    assert control.switches > 1500
    assert wide.switches <= 4
    assert np.allclose(wide(cubes + 0.3), control(cubes + 0.3))


def test_only_oblique_pieces_that_commute_share_an_interval():
    shears = Control([[1, -2], [-3, 6]], [[2, 1], [2, 1]], [0, 1])
    assert len(to_wide(shears)) == 1
    assert len(to_wide(Control([[1, 0], [-3, 6]], shears.a, shears.b))) == 2
    assert len(to_wide(Control.identity(2))) == 0
