"""A counterexample to each printed statement that docs/corrections.md mends."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import switchflow as sf
from examples.maps import comp, refl, swirl
from switchflow import Control, blocks
from switchflow.constructions import geometric
from switchflow.flow import concatenate
from switchflow.maps.domain import Domain
from switchflow.maps.target import TargetMap

SQUARE = [(0, 1)] * 2
GAP = 0.25


def step(axis, shift, gate, edge, above=True):
    return blocks.shear(shift, edge - GAP, GAP, axis=axis, gate=gate, dim=2, above=above)


def test_lemma_2_4_the_threshold_is_minus_b():
    solved = solve_ivp(lambda t, x: np.maximum(x + 1, 0), (0, 1), [2.0], rtol=1e-10).y[0, -1]
    assert solved == pytest.approx(np.e * (2 + 1) - 1, rel=1e-5)
    assert solved == pytest.approx(Control([[1]], [[1]], [1])(2.0), rel=1e-5)
    assert solved != pytest.approx(np.e * (2 - 1) + 1, rel=0.1)


def test_lemma_2_4_the_bound_on_w_is_half_of_what_is_needed():
    def shifted(w):
        return Control([[w], [-w]], [[1], [1]], [0, -2], 0.5)(3.0)

    assert shifted(np.log(2)) == pytest.approx(5 - np.sqrt(2))
    assert shifted(2 * np.log(2)) == pytest.approx(4)


def test_lemma_2_5_the_two_stages_have_opposite_signs():
    printed = Control([[0, -1], [0, -1]], [[1, 0], [1, 0]], [-1, 0])
    assert_allclose(printed([[2, 0], [3, 0]]), [[2, -3], [3, -5]])
    assert_allclose(
        blocks.shear(1, 0, 1, axis=1, gate=0, dim=2)([[2, 0], [3, 0]]), [[2, 1], [3, 1]]
    )


def test_lemma_2_8_shifts_of_two_cubes_do_not_isolate_the_pair():
    printed = concatenate([step(0, -2, 1, 1), step(1, -2, 0, 2), step(1, -2, 0, 0, above=False)])
    assert_allclose(printed([[0, 2], [2, 1]]), [[-2, 0], [0, 1]])


def test_lemma_2_8_the_last_map_of_the_swap_is_no_flow():
    def printed(x):
        return x - np.outer(x[:, 1] >= 1, [0, 1])

    assert_allclose(printed(np.array([[0.3, 1.3], [0.3, 0.3]])), 0.3)
    gated = concatenate(
        [step(0, 1, 1, 0), step(1, 1, 0, 2), step(0, -2, 1, 1), step(1, -1, 0, 1, False)]
    )
    assert_allclose(
        gated([[0.3, 0.3], [1.3, 0.3], [0.3, -2.7]]), [[1.3, 0.3], [0.3, 0.3], [0.3, -3.7]]
    )


def test_lemma_2_6_cubes_do_not_map_into_single_cubes():
    for cells in 16, 64:
        centres = (np.indices((cells, cells)).reshape(2, -1).T + 0.5) / cells
        # Even under the identity, a cube is wider than the quarter of a gap that the proof allows.
        assert np.linalg.norm(centres[cells + 1] - centres[0]) > 1 / cells / 4
        assert len(np.unique(np.floor(swirl(centres) * cells), axis=0)) < 0.9 * cells**2


def test_lemma_2_6_gaps_are_thrown_beyond_twice_the_diameter():
    cubes = np.indices((8, 8)).reshape(2, -1).T
    control = geometric.move_cubes(cubes, np.random.default_rng(0).permutation(cubes))
    x = Domain([(0, 8)] * 2).points(4096)
    assert np.linalg.norm(control(x) - x, axis=1).max() > 2 * 8 * np.sqrt(2)
    assert not Domain([(0, 8)] * 2).contains(geometric.swap_cubes([3, 3], [4, 3], 8)(x)).all()


def test_remark_2_7_the_papers_own_m1_leaves_the_box():
    x = Domain(SQUARE).points(256)
    m1 = geometric.factorise(geometric.lagrange_interpolant(refl, SQUARE)).m1
    assert not Domain(SQUARE).contains(m1(x)).any()


def test_lemma_2_9_the_translation_moves_the_thresholds():
    x, wanted = [0, 0.25, 0.5, 1], [0.3, 0.8, 1.3, 1.55]
    printed = blocks.translation([0.3]).then(blocks.profile([0, 0.5, 2], [0, 1, 1.75]))
    assert_allclose(printed(x), [0.6, 1.025, 1.15, 1.4])
    assert_allclose(blocks.profile([0, 0.5, 1], [0.3, 1.3, 1.55])(x), wanted)


def test_proposition_2_3_a_mirror_needs_a_negative_determinant():
    factors = geometric.factorise(geometric.lagrange_interpolant(lambda x: x * [-1, 1], SQUARE))
    triangle = np.array([[0.3, 0.1], [0.31, 0.1], [0.3, 0.11]])
    tower = factors.g(factors.m1(triangle))
    areas = [np.linalg.det(t[1:] - t[0]) for t in (triangle, tower, factors.m2(tower))]
    assert_allclose(areas, [1e-4, 1e-4, -1e-4])


def test_theorem_1_1_fails_for_a_decreasing_map_of_the_line():
    x = np.linspace(0, 1, 10_001)
    for slope in 1e-6, 0.1, 1:
        flow = blocks.affine([[slope]], [(1 - slope) / 2])
        assert np.sqrt(np.mean((flow(x) - (1 - x)) ** 2)) >= 12**-0.5
    with pytest.raises(ValueError, match="every flow on the line increases"):
        sf.construct(lambda x: 1 - x, (0, 1), method="geometric")


def test_theorem_2_1_a_coarse_uniform_mesh_folds():
    assert geometric.Interpolant(TargetMap(comp, Domain(SQUARE)), 16).folded.any()
    refined = geometric.lagrange_interpolant(comp, SQUARE, cells=16)
    assert refined.cells > 16
    assert not refined.folded.any()


def test_the_lipschitz_constant_of_a_permutation_grows_without_bound():
    def steepest(cells):
        cubes = np.indices((cells, cells)).reshape(2, -1).T
        control = geometric.move_cubes(cubes, np.random.default_rng(0).permutation(cubes))
        x = Domain([(0, cells)] * 2).points(4096)
        return np.linalg.norm(control(x + 1e-9) - control(x), axis=1).max() / 1e-9

    assert 1e3 < steepest(4) < steepest(16) / 100


def test_the_determinant_belongs_inside_the_absolute_value():
    # With a uniform density the printed integrand, |rho - rho o eta| |det|, is zero everywhere.
    error = sf.measure(lambda x: x + 0.1 * np.sin(2 * np.pi * x), Control.identity(1), (0, 1))
    assert error.tv == pytest.approx(0.4, abs=1e-3)


def test_lemma_2_10_equality_needs_an_injective_map():
    def pushed(atom):
        return np.histogram([atom**3 - atom], bins=9, range=(-4.5, 4.5))[0]

    assert abs(pushed(0) - pushed(1)).sum() == 0


def test_lemma_2_11_the_constant_depends_on_the_second_map():
    # A squeeze that preserves volume hides a shift in L^p, and leaves its TV as it is.
    def ratio(squeeze):
        thin = blocks.affine(np.diag([1 / squeeze, squeeze]))
        error = sf.measure(thin, blocks.translation([0.5, 0]).then(thin), SQUARE)
        return error.tv / error.lp ** (2 / 3)

    assert ratio(1000) == pytest.approx(100 * ratio(1), rel=0.01)
