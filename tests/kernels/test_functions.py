"""Kernels that stand in for functions of NumPy give what those give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from switchflow.kernels import elementary


@pytest.mark.parametrize(("name", "most"), [("asinh", 1.7e308), ("sinh", 709)])
def test_hyperbolic_functions_are_right_to_the_last_digits(name, most):
    sizes = np.r_[np.geomspace(1e-300, most, 5_000), np.linspace(0, 30, 5_000), np.inf, np.nan]
    x, function = np.column_stack([sizes, -sizes]), getattr(elementary, name)
    assert_allclose(function(x.T), getattr(np, name)(x.T), rtol=1e-15)
    assert_array_equal([function(value) for value in sizes[::7]], function(sizes[::7]))
