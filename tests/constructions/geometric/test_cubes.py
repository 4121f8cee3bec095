from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

import switchflow as sf
from examples.maps import swirl
from switchflow.constructions.geometric import incompressible_flow, move_cubes, swap_cubes
from tests.independent import independent_errors
from tests.reference import reference_flow


def grid(cells, dim):
    return np.indices((cells,) * dim).reshape(dim, -1).T


def assert_translates_cores(control, sources, targets, gap=0.25):
    dim = sources.shape[1]
    offsets = (1 - gap) * np.vstack([grid(2, dim), np.random.default_rng(0).random(dim)])
    assert_allclose(control(sources[:, None] + offsets), targets[:, None] + offsets, atol=1e-6)
    assert not np.einsum("kd,kd->k", control.a, control.w).any()


@pytest.mark.parametrize(("cells", "dim"), [(4, 2), (3, 3), (2, 4)])
def test_swap_is_lemma_2_8(cells, dim):
    cubes = grid(cells, dim)
    for i, j in combinations(range(len(cubes)), 2):
        control, targets = swap_cubes(cubes[j], cubes[i], cells), cubes.copy()
        targets[[i, j]] = cubes[[j, i]]
        assert_translates_cores(control, cubes, targets)
        if abs(cubes[i] - cubes[j]).sum() == 1:
            assert len(control) == 8 * dim + 8
        assert len(control) <= 8 * dim + 26


@pytest.mark.parametrize(("cells", "dim"), [(30, 2), (9, 3), (5, 4)])
def test_any_permutation_takes_about_four_pieces_a_cube(cells, dim):
    cubes = grid(cells, dim)
    targets = np.random.default_rng(0).permutation(cubes)
    control = move_cubes(cubes, targets)
    assert len(control) <= 4 * len(cubes) + 4 * dim * cells
    assert_translates_cores(control, cubes, targets)
    assert_allclose(reference_flow(control, cubes + 0.4)[0], targets + 0.4, atol=1e-5)


def test_cubes_may_leave_their_grid():
    sources, targets = np.array([[0, 5], [3, 1], [2, 2]]), np.array([[7, 0], [0, 5], [1, 9]])
    assert_translates_cores(move_cubes(sources, targets, gap=0.1), sources, targets, gap=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: swap_cubes([0], [1], 2), "d >= 2"),
        (lambda: swap_cubes([0, 0], [0, 2], 2), "below cells"),
        (lambda: swap_cubes([0, 0], [0, 1], 2, gap=1), "gap"),
        (lambda: move_cubes([[0, 0], [0, 1]], [[1, 1], [1, 1]]), r"\[1, 1\] is named twice"),
        (lambda: move_cubes([[0, 0.5]], [[1, 1]]), "whole numbers"),
        (lambda: incompressible_flow(lambda x: x / 2, [(0, 1)] * 2, 4), "preserve volume"),
        (lambda: incompressible_flow(lambda x: 2 * x, [(0, 1)] * 2, 4), "multiplies it by 4"),
        (lambda: incompressible_flow(lambda x: x + x**2 / 9, [(0, 1)] * 2, 4), "preserve volume"),
    ],
)
def test_bad_cubes_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def baker(x):
    return np.column_stack([2 * x[:, 0] % 1, (x[:, 1] + (x[:, 0] >= 0.5)) / 2])


@pytest.mark.parametrize("m", [swirl, baker, lambda x: x @ [[2, 1], [1, 1]] - 5])
def test_incompressible_flow_is_lemma_2_6(m):
    box = [(0, 1)] * 2
    x = np.random.default_rng(0).random((4000, 2))
    coarse, fine = (incompressible_flow(m, box, cells) for cells in (8, 32))
    errors = [np.linalg.norm(control(x) - m(x), axis=1).mean() for control in (coarse, fine)]
    assert errors[1] < min(errors[0] / 3, 2 / 32)
    assert not np.einsum("kd,kd->k", fine.a, fine.w).any()


def test_the_gaps_of_an_incompressible_flow_are_measured():
    wide, thin = (incompressible_flow(swirl, [(0, 1)] * 2, 16, gap) for gap in (2**-10, None))
    x = np.random.default_rng(0).random((2**20, 2))
    direct = np.sqrt(((wide(x) - swirl(x)) ** 2).sum(axis=1).mean())
    assert sf.measure(swirl, wide, [(0, 1)] * 2).lp == pytest.approx(direct, rel=0.1)
    assert sf.measure(swirl, thin, [(0, 1)] * 2).lp < direct / 3


def test_errors_hold_for_the_pieces_one_by_one_where_the_look_up_rounds_less():
    control = incompressible_flow(swirl, [(0, 1)] * 2, 16, gap=2**-32)
    x = np.random.default_rng(0).random((2**14, 2))
    looked_up = np.sqrt(((control(x) - swirl(x)) ** 2).sum(axis=1).mean())
    error, raw = (
        sf.measure(swirl, control, [(0, 1)] * 2),
        independent_errors(swirl, control, [(0, 1)] * 2),
    )
    assert raw[0] > 3 * looked_up
    assert 0.5 < error.lp / raw[0] < 2
    assert 0.5 < error.tv / raw[1] < 2
