import numpy as np
import pytest

import switchflow as sf
from examples.maps import ripple, swirl
from switchflow.constructions.geometric import incompressible_flow
from tests.reference import random_control

SQUARE = [(0, 1)] * 2


def test_lemma_2_10_a_flow_keeps_tv():
    first, second, outer = (random_control(seed, 2, pieces=4) for seed in range(3))
    before = sf.measure(first, second, SQUARE, ripple)
    after = sf.measure(first.then(outer), second.then(outer), SQUARE, ripple)
    assert before.tv > 0.1
    assert after.tv == pytest.approx(before.tv, abs=1e-3)


def test_lemma_2_10_no_map_increases_tv():
    rng = np.random.default_rng(0)
    first, second = rng.dirichlet(np.ones(50), 2)
    before = abs(first - second).sum()
    for _ in range(20):
        assert abs(np.bincount(rng.integers(0, 50, 50), first - second)).sum() < before
        assert abs(np.bincount(rng.permutation(50), first - second)).sum() == pytest.approx(before)


@pytest.mark.parametrize("p", [1, 2])
def test_lemma_2_11_lp_bounds_tv_where_volume_is_preserved(p):
    flows = [incompressible_flow(swirl, SQUARE, cells, gap=2**-24) for cells in (6, 12, 24)]
    errors = [sf.measure(swirl, flow, SQUARE, ripple, p, points=4096) for flow in flows]
    constants = [error.tv / error.lp ** (p / (p + 1)) for error in errors]
    assert errors[-1].tv < errors[0].tv / 2
    assert max(constants) == constants[0]
