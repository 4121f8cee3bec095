import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from switchflow.laws import TransformedNormal, as_law, is_law

COVARIANCE = np.array([[2.0, 0.9], [0.9, 1.0]])


def test_classic_and_new_laws_mix_by_name():
    law = as_law(
        {"rate": stats.gamma(2), "shift": stats.Normal(mu=1, sigma=2), "p": stats.beta(2, 3)}
    )
    assert (law.dim, law.names) == (3, ("rate", "shift", "p"))
    assert law.low.tolist() == [0, -np.inf, 0]
    assert law.high.tolist() == [np.inf, np.inf, 1]
    x = law.sample(4000, 0)
    assert np.array_equal(x, law.sample(4000, np.random.default_rng(0)))
    margins = stats.gamma(2), stats.norm(1, 2), stats.beta(2, 3)
    assert min(stats.kstest(x[:, k], margins[k].cdf).pvalue for k in range(3)) > 0.01
    assert np.allclose(law.log_prob(x), sum(margins[k].logpdf(x[:, k]) for k in range(3)))
    assert law.log_prob([[-1, 0, 0.5]]) == -np.inf


@pytest.mark.parametrize(
    "given",
    [
        [stats.norm([0, 5], [1, 2]), stats.t(3)],
        [stats.lognorm(1), stats.Normal(), stats.laplace()],
        stats.multivariate_normal([1, 2], COVARIANCE),
    ],
)
def test_maps_to_a_normal_hold_far_into_both_tails(given):
    law = as_law(given)
    z = np.linspace(-12, 12, 49)[:, None] * np.ones(law.dim)
    assert np.allclose(law.to_normal(law.from_normal(z)), z, atol=1e-7)


def test_draws_never_touch_a_bound():
    law = as_law([stats.beta(0.5, 0.5), stats.uniform(1, 1)])
    assert np.isfinite(law.log_prob(law.from_normal([[40, 40], [-9, -9]]))).all()


@pytest.mark.parametrize(
    "joint",
    [stats.multivariate_normal([1, 2], COVARIANCE), stats.multivariate_t([1, 2], COVARIANCE, df=9)],
)
def test_joint_laws_of_scipy(joint):
    law = as_law(joint)
    x = law.sample(20_000, 0)
    assert np.allclose(x.mean(axis=0), [1, 2], atol=0.05)
    assert np.corrcoef(x.T)[0, 1] == pytest.approx(0.9 / 2**0.5, abs=0.02)
    assert np.allclose(law.log_prob(x), joint.logpdf(x))
    assert law.sample(1, 0).shape == (1, 2)
    assert law.log_prob(x[:1]).shape == (1,)


def test_laws_of_pytorch():
    torch = pytest.importorskip("torch")
    kinds, ones = torch.distributions, torch.ones(2)
    box = as_law(kinds.Independent(kinds.Uniform(-ones, 3 * ones), 1))
    assert isinstance(box, TransformedNormal)
    assert np.allclose(box.log_prob([[0, 0], [0, 4]]), [-np.log(16), -np.inf])

    state = torch.get_rng_state()
    gamma = as_law(kinds.Gamma(2 * ones, ones))
    x = gamma.sample(2000, 1)
    assert np.array_equal(x, gamma.sample(2000, 1))
    assert torch.equal(state, torch.get_rng_state())
    assert (gamma.low.tolist(), gamma.high.tolist()) == ([0, 0], [np.inf, np.inf])
    assert np.allclose(gamma.log_prob(x), stats.gamma(2).logpdf(x).sum(axis=1), atol=1e-4)
    assert gamma.log_prob([[1, -1]]) == -np.inf
    for law, cause in [(kinds.Poisson(ones), "discrete"), (kinds.Dirichlet(ones), "surface")]:
        with pytest.raises(ValueError, match=cause):
            as_law(law)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([stats.norm(), stats.poisson(3)], r"prior\[1\] is discrete"),
        (stats.multinomial(3, [0.5, 0.5]), "discrete"),
        ({"a": stats.norm}, r"prior\['a'\] is a family"),
        ([stats.Normal], "family"),
        (stats.multivariate_normal, "family"),
        ([stats.norm(0, -1)], "does not allow"),
        ({"a": stats.norm([0, 1])}, "only one name"),
        (stats.dirichlet([1, 2, 3]), "surface"),
        (stats.vonmises_fisher([0, 1.0], 2), "surface"),
        (stats.wishart(3, np.eye(2)), "vectors"),
        ([(0, 1)], "univariate law"),
        ([], "empty"),
        (3.0, "a list or a dict"),
    ],
)
def test_what_is_no_continuous_law_is_refused(given, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        as_law(given)


def test_functions_are_not_laws():
    assert is_law([stats.norm()])
    assert is_law(stats.Normal())
    assert not is_law(stats.norm().pdf)


def test_the_module_imports_neither_library():
    code = "import sys, switchflow.laws; assert not {'torch', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
