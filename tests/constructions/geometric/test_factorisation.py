import numpy as np
import pytest
from numpy.testing import assert_allclose

from examples.maps import bend, comp, refl, tri
from switchflow.constructions.geometric import factorise, lagrange_interpolant
from switchflow.maps.domain import Domain
from switchflow.maps.target import TargetMap


def determinants(function, x, step=1e-7):
    columns = [(function(x + step * unit) - function(x)) / step for unit in np.eye(x.shape[1])]
    return np.linalg.det(np.stack(columns, axis=-1))


def test_the_interpolant_converges_with_its_derivative():
    domain = Domain([(0, 1), (-1, 0.5)])
    target, x = TargetMap(bend, domain), domain.points(512)
    coarse, fine = (lagrange_interpolant(bend, domain, cells) for cells in (16, 32))
    values = [abs(mesh(x) - bend(x)).max() for mesh in (coarse, fine)]
    slopes = [abs(mesh.jacobian(x) - target.jacobian(x)).max() for mesh in (coarse, fine)]
    assert values[0] / values[1] == pytest.approx(4, rel=0.2)
    assert slopes[0] / slopes[1] == pytest.approx(2, rel=0.2)
    assert_allclose(fine.inverse(fine(x)), x, atol=1e-12)
    corners = fine.mesh.corners[:, 0]
    assert_allclose(fine(corners), bend(corners), atol=1e-12)


def test_the_mesh_is_refined_until_it_meets_a_tolerance():
    mesh, x = lagrange_interpolant(np.exp, (0, 1), tol=0.01), np.linspace(0, 1, 999)[:, None]
    assert 0.005 < abs(mesh.jacobian(x)[:, 0] - np.exp(x)).max() <= 0.01
    with pytest.raises(ValueError, match="outside"):
        mesh([[1.1]])
    with pytest.raises(ValueError, match="the limit is"):
        lagrange_interpolant(tri, [(0, 1)] * 9)


@pytest.mark.parametrize(
    ("phi", "dim", "sign"), [(tri, 1, 1), (comp, 2, 1), (refl, 2, -1), (bend, 3, 1), (tri, 4, 1)]
)
def test_factorisation_is_proposition_2_3(phi, dim, sign):
    domain = Domain([(0, 1)] * dim)
    interpolant = lagrange_interpolant(phi, domain, cells=3)
    m1, g, m2 = factorise(interpolant)
    x = np.vstack([domain.points(64), domain.landmarks()])
    assert_allclose(m2(g(m1(x))), interpolant(x), atol=1e-7)

    inner = x[:64]
    assert_allclose(determinants(m1, inner), 1, atol=1e-3)
    assert_allclose(determinants(m2, g(m1(inner))), sign, atol=1e-3)
    assert not g.w[:, 1:].any()
    assert not g.a[:, 1:].any()
    anywhere = np.vstack([4 * inner - 2, m1(inner), g(m1(inner))])
    for exchange in m1, m2:
        assert_allclose(exchange(exchange(anywhere)), anywhere, atol=1e-7)
