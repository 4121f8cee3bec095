import pickle

import numpy as np
import pytest

from examples.maps import tri
from switchflow import blocks
from switchflow.constructions.problem import Family, Problem, ToleranceNotReached, search


def interpolating(budget):
    knots = np.linspace(0, 1, budget - 1)
    return blocks.profile(knots, tri(knots[:, None])[:, 0])


def run(make=interpolating, pieces=None, tol=None, rate=1):
    return search(Problem(tri, (0, 1)), Family("test", make, rate, least=3), pieces, tol)


@pytest.mark.parametrize("rate", [0.3, 1, 2])
@pytest.mark.parametrize("tol", [0.03, 0.001])
def test_the_fewest_pieces_are_found_whatever_rate_was_expected(tol, rate):
    built = run(tol=tol, rate=rate)
    assert 0.85 * tol < built.error.tv <= built.error.bound <= tol


def test_without_a_tolerance_the_budget_is_spent():
    assert 95 <= len(run(pieces=100).control) <= 100


def test_the_reported_error_is_from_new_points():
    problem, control = Problem(tri, (0, 1)), interpolating(20)
    assert problem.measure(control) == problem.measure(control)
    assert problem.confirm(control, "test").error.tv != problem.measure(control).tv
    assert run(tol=0.03).error == run(tol=0.03).error


def test_a_miss_says_what_was_reached():
    with pytest.raises(ToleranceNotReached, match=r"not 50\..*TV error 0\.01") as caught:
        run(pieces=50, tol=1e-3)
    assert len(pickle.loads(pickle.dumps(caught.value)).best.control) <= 50


def test_a_stall_ends_the_search():
    with pytest.raises(ToleranceNotReached, match="stopped falling"):
        run(lambda budget: interpolating(min(budget, 50)), tol=5e-3)


@pytest.mark.parametrize("request_", [{"pieces": 10**13}, {"tol": 1e-13}])
def test_what_memory_cannot_hold_is_refused_before_it_is_built(request_):
    def small(budget):
        assert budget < 10_000
        return interpolating(budget)

    with pytest.raises(ValueError, match=r"about \S+e\+1\d pieces and \S+ GiB"):
        run(small, **request_)
