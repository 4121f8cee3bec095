import numpy as np
import pytest
from scipy.integrate import solve_ivp

from switchflow.constructions.width import from_wide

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
