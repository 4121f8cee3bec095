import numpy as np
import pytest
from numpy.testing import assert_allclose

from switchflow import blocks

POINTS = np.random.default_rng(0).uniform(-4, 4, (500, 3))


def test_translation():
    assert_allclose(blocks.translation([1, -2, 3])(POINTS), POINTS + np.array([1, -2, 3]))


def test_stretch_is_lemma_2_4_1():
    assert_allclose(blocks.stretch(3, 1)([0.0, 1.0, 2.0]), [0, 1, 4])
    assert_allclose(blocks.stretch(3, 1, above=False)([0.0, 1.0, 2.0]), [-2, 1, 2])


@pytest.mark.parametrize("shift", [2.0, -0.25])
def test_half_space_shift_is_lemma_2_4_2(shift):
    control = blocks.half_space_shift(shift, 1, 0.5, axis=1, dim=3)
    ramp = np.clip((POINTS[:, 1] - 1) / 0.5, 0, 1)
    assert_allclose(control(POINTS), POINTS + np.outer(ramp, [0, shift, 0]), atol=1e-14)
    assert control.switches == 1


@pytest.mark.parametrize("above", [True, False])
def test_shear_is_lemma_2_5(above):
    control = blocks.shear(-3, 1, 0.5, axis=2, gate=0, dim=3, above=above)
    ramp = np.clip((POINTS[:, 0] - 1) / 0.5, 0, 1)
    moved, log_det = control.forward_and_log_det(POINTS)
    assert_allclose(moved, POINTS + np.outer(ramp if above else 1 - ramp, [0, 0, -3]), atol=1e-13)
    assert not log_det.any()
    assert control.switches == 1


def test_profile_is_lemma_2_9():
    knots, images = np.array([0, 0.5, 1]), np.array([0.3, 1.3, 1.55])
    x = np.linspace(-1, 2, 301)
    assert_allclose(blocks.profile(knots, images)(x), x + np.interp(x, knots, images - knots))
    assert len(blocks.profile([0, 1, 2], [0, 1, 2])) == 0


def _matrices():
    rng = np.random.default_rng(1)
    yield from (-np.eye(2), [[0, -1], [1, 0]], [[1e-12, -1], [1, 0]], np.diag([-1, 2, -3]), [[4]])
    yield np.diag([1e-5, 1e5])
    for dim in (2, 3, 4, 7) * 5:
        matrix = rng.normal(size=(dim, dim))
        matrix[0] *= np.sign(np.linalg.det(matrix))
        yield matrix


@pytest.mark.parametrize("matrix", [np.array(m, dtype=float) for m in _matrices()])
def test_affine_realises_any_positive_determinant(matrix):
    rng = np.random.default_rng(2)
    x, offset = 10 * rng.normal(size=(200, len(matrix))), rng.normal(size=len(matrix))
    moved, log_det = blocks.affine(matrix, offset).forward_and_log_det(x)
    assert_allclose(moved, x @ matrix.T + offset, atol=1e-9)
    assert_allclose(log_det, np.linalg.slogdet(matrix)[1], atol=1e-9)


def test_affine_keeps_a_triangular_map_triangular():
    control = blocks.affine([[1, 0, 0], [5, 2, 0], [-7, 3, 0.5]], [0, 1, 2])
    assert len(control) == 4
    assert not np.triu(np.einsum("ki,kj->kij", control.w, control.a), 1).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: blocks.affine([[0, 1], [1, 0]]), "positive determinant"),
        (lambda: blocks.profile([0, 1], [1, 0]), "increase"),
        (lambda: blocks.half_space_shift(-2, 0, 1), r"width \+ shift"),
        (lambda: blocks.shear(1, 0, 1, axis=0, gate=0, dim=2), "differ"),
        (lambda: blocks.stretch(2, 0, axis=2, dim=2), "axis"),
    ],
)
def test_impossible_blocks_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
