import numpy as np
import pytest

import switchflow as sf
from examples import maps, paths
from switchflow.constructions.problem import ToleranceNotReached

SQUARE = [(0, 1), (0, 1)]


@pytest.mark.parametrize(("phi", "domain"), [(maps.tri, SQUARE), (np.exp, [(0, 3)])])
def test_auto_keeps_the_method_with_fewer_pieces(phi, domain):
    built = sf.construct(phi, domain, tol=0.08)
    sizes = {m: len(sf.construct(phi, domain, m, tol=0.08).control) for m in ("ridge", "geometric")}
    assert len(built.control) <= 1.1 * min(sizes.values())
    assert len(built.control) == pytest.approx(sizes[built.method], rel=0.1)
    assert built.error.bound <= 0.08


def test_auto_turns_to_geometric_where_there_is_no_path():
    built = sf.construct(maps.refl, SQUARE, tol=0.2)
    assert built.method == "geometric"
    assert built.error.tv <= 0.2


def test_auto_turns_to_geometric_where_ridge_layers_stall():
    def ripples(x):
        return x + 0.4 * np.sin(2000 * x) / 2000

    assert sf.construct(ripples, [(0, 1)], tol=0.1).method == "geometric"


def test_auto_spends_a_budget_on_the_smaller_error():
    built = sf.construct(maps.tri, SQUARE, pieces=100)
    assert (built.method, len(built.control)) == ("ridge", 100)


def test_a_tolerance_that_is_missed_is_an_error_with_the_best_result():
    with pytest.raises(ToleranceNotReached, match="was not reached") as caught:
        sf.construct(maps.tri, SQUARE, pieces=60, tol=0.01)
    assert caught.value.best.method == "ridge"
    assert caught.value.best.error.tv > 0.01


def test_the_identity_takes_no_pieces():
    assert len(sf.construct(lambda x: x, SQUARE, tol=1e-6).control) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best"}, "method must be one of auto, geometric, maurey, ridge"),
        ({"tol": 0}, "tol must be a positive number"),
        ({"pieces": 3}, "at least 4 pieces"),
        ({"low_discrepancy": True}, "need method='maurey'"),
        ({"method": "maurey", "path": paths.swirl_path, "velocity": np.add}, "not both"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(ValueError, match=message):
        sf.construct(maps.tri, SQUARE, **options)
