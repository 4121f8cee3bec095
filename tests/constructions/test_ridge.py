import numpy as np
import pytest

import switchflow as sf
from examples import maps
from switchflow.constructions.problem import Problem
from switchflow.constructions.ridge.layers import Stack
from switchflow.constructions.stages import split
from switchflow.kernels import ridge

SQUARE = [(0, 1), (0, 1)]


def test_tri_meets_0_02_within_500_pieces_and_stays_triangular():
    built = sf.construct(maps.tri, SQUARE, "ridge", tol=0.02)
    assert len(built.control) <= 500
    assert sf.measure(maps.tri, built.control, SQUARE, seed=5).tv < 0.02
    line = np.column_stack([np.full(50, 0.3), np.linspace(-1, 2, 50)])
    assert np.ptp(built.control(line)[:, 0]) == 0


def test_the_error_falls_almost_like_one_over_n():
    sizes = [100, 1000]
    results = [sf.construct(maps.tri, SQUARE, "ridge", pieces=size) for size in sizes]
    assert all(len(built.control) <= size for built, size in zip(results, sizes, strict=True))
    assert np.log10(results[1].error.tv / results[0].error.tv) < -0.75


def test_parents_are_found_in_any_order_of_the_axes():
    order = np.array([2, 0, 3, 1])

    def phi(x):
        return maps.chain(x[:, order])[:, np.argsort(order)]

    stages = split(Problem(phi, [(0, 1)] * 4), 256)
    assert [stage.axes.tolist() for stage in stages] == [[3, 1], [0, 3], [2, 0], [2]]
    assert sf.construct(phi, [(0, 1)] * 4, "ridge", pieces=400).error.tv < 0.08


def test_a_context_that_the_map_keeps_is_never_moved():
    def phi(x):
        return np.column_stack([x[:, 0], maps.tri(x)[:, 1]])

    assert not sf.construct(phi, SQUARE, "ridge", pieces=100).control.w[:, 0].any()


@pytest.mark.parametrize(
    ("phi", "domain", "density"),
    [
        (maps.swirl, SQUARE, None),
        (lambda x: 1 - maps.tri(x), SQUARE, None),
        (lambda x: 1e6 + 100 * maps.bend((x - 1e6) / 100), [(1e6, 1e6 + 100)] * 2, None),
        (maps.comp, SQUARE, lambda x: np.exp(-((x - 0.4) ** 2).sum(axis=1) / 0.005)),
        (maps.bend, [[(0, 1), (0, 0.5)], [(0, 0.5), (0, 1)]], maps.ripple),
    ],
    ids=["swirl", "half turn", "far box", "peaked density", "L-shape"],
)
def test_a_tolerance_is_met_in_few_pieces(phi, domain, density):
    built = sf.construct(phi, domain, "ridge", tol=0.1, density=density)
    error = sf.measure(phi, built.control, domain, density, seed=7)
    assert max(error.lp, error.tv) < 0.1
    assert len(built.control) < 600


def test_an_affine_map_is_exact():
    built = sf.construct(lambda x: x @ [[0, 2.0], [-1, 0.3]] + 4, SQUARE, "ridge", tol=1e-8)
    assert len(built.control) < 16


@pytest.mark.parametrize("moving", [1, 3])
def test_the_jacobian_kernel_matches_finite_differences(moving):
    rng = np.random.default_rng(0)
    layers = rng.normal(size=(3, ridge.SPLINES + 3 + moving)) * 0.5
    layers[:, : ridge.SPLINES] *= 0.03
    spans, x = np.tile([-0.8, 0.1], (3, 1)), rng.normal(size=(40, 3))
    step = 1e-7 * rng.normal(size=layers.shape)

    def outputs(layers):
        states, log_det = Stack(layers, spans).run(x)
        return np.column_stack([2 * states[-1, :, -moving:], log_det])

    slopes = ridge.jacobian(layers, spans, Stack(layers, spans).run(x)[0], 2.0)
    change = (outputs(layers + step) - outputs(layers - step)) / 2
    assert np.allclose(np.tensordot(slopes, step), change, rtol=1e-4, atol=1e-13)
