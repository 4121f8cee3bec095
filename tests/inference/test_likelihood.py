"""Posteriors and evidences against exact ones, and the runs that must fail."""

import numpy as np
import pytest
from scipy import stats

import switchflow as sf
from switchflow.inference.annealing import Annealing
from switchflow.inference.funnels import Funnel
from switchflow.inference.likelihood import space_of
from switchflow.inference.points import Points
from switchflow.inference.pool import Round
from switchflow.inference.proposals import Proposal
from switchflow.inference.weights import pareto_k

SQUARE = [stats.uniform()] * 2


def assert_evidence(posterior, exact):
    assert abs(posterior.log_evidence - exact) < 3.5 * posterior.log_evidence_error < 0.12


def test_the_stated_error_is_the_spread_over_seeds():
    exact = stats.norm.logpdf(1, 0, np.hypot(1, 0.2))
    runs = [
        sf.from_likelihood(lambda x: stats.norm.logpdf(1, x, 0.2), stats.norm(), ess=500, seed=seed)
        for seed in range(30)
    ]
    scores = np.array([(run.log_evidence - exact) / run.log_evidence_error for run in runs])
    assert abs(scores.mean()) < 0.6
    assert 0.6 < scores.std() < 1.5


def test_a_narrow_correlated_gaussian_under_a_joint_prior():
    mean, covariance = np.arange(6) / 3, 1e-4 * (0.1 * np.eye(6) + 0.9)
    prior = stats.multivariate_t(np.zeros(6), df=10)
    posterior = sf.from_likelihood(stats.multivariate_normal(mean, covariance).logpdf, prior)
    assert_evidence(posterior, prior.logpdf(mean))
    draws = posterior.sample(5_000, seed=0)
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=1e-3)
    np.testing.assert_allclose(np.cov(draws.T), covariance, rtol=0.1)


def test_two_modes_keep_their_weights():
    def log_likelihood(x):
        heavy, light = (stats.norm.logpdf(x, centre, 0.03).sum(axis=1) for centre in (0.3, 0.7))
        return np.logaddexp(heavy + np.log(0.9), light + np.log(0.1))

    posterior = sf.from_likelihood(log_likelihood, SQUARE, ess=4_000)
    assert_evidence(posterior, 0.0)
    assert (posterior.sample(4_000, seed=0)[:, 0] > 0.5).mean() == pytest.approx(0.1, abs=0.015)
    assert posterior.record["flow_tv"] < 0.4


def test_a_narrow_mode_that_annealing_loses_is_found_even_across_a_resume():
    seen = []

    def log_likelihood(x):
        seen.append(len(x))
        wide, narrow = stats.norm.logpdf(x, 0.3, 0.03), stats.norm.logpdf(x, 0.7, 0.01)
        return np.logaddexp(wide.sum(axis=1), narrow.sum(axis=1))

    options = {"prior": SQUARE * 2, "ess": 1_000, "seed": 1, "chunk": 10_000}
    with pytest.raises(sf.NotConverged, match="search for lost modes") as caught:
        sf.from_likelihood(log_likelihood, max_calls=30_000, **options)
    assert caught.value.best.points.x.max() < 0.6
    posterior = sf.from_likelihood(log_likelihood, resume=caught.value.calls, **options)
    assert_evidence(posterior, np.log(2))
    assert (posterior.sample(1_000, seed=0)[:, 0] > 0.5).mean() == pytest.approx(0.5, abs=0.05)
    assert sum(seen) == posterior.record["calls"] + 5


@pytest.mark.parametrize("impossible", [-np.inf, -1e300])
def test_a_plateau_on_a_hundredth_of_the_prior(impossible):
    def log_likelihood(x):
        return np.where((abs(x - 0.4) < 0.05).all(axis=1), 0.0, impossible)

    posterior = sf.from_likelihood(log_likelihood, SQUARE, ess=2_000)
    assert_evidence(posterior, np.log(0.01))
    draws = posterior.sample(1_000, seed=0)
    assert stats.kstest(draws[:, 0], stats.uniform(0.35, 0.1).cdf).pvalue > 0.001
    assert (abs(draws - 0.4) < 0.05).all()


def test_a_posterior_that_piles_up_on_a_bound():
    posterior = sf.from_likelihood(
        lambda x: 30 * np.log1p(-x[:, 0]), [stats.beta(0.5, 0.5)], ess=2_000
    )
    assert_evidence(posterior, stats.betabinom.logpmf(0, 30, 0.5, 0.5))
    levels = np.array([0.05, 0.5, 0.95])
    reached = stats.beta(0.5, 30.5).cdf(posterior.quantile(levels)[:, 0])
    np.testing.assert_allclose(reached, levels, atol=0.03)


def test_the_limit_on_calls_is_kept_and_the_run_can_go_on():
    seen = []

    def log_likelihood(x):
        seen.append(len(x))
        return stats.norm.logpdf(1, x[:, 0], 0.1)

    with pytest.raises(sf.NotConverged, match="limit of 3,300 calls") as caught:
        sf.from_likelihood(log_likelihood, [stats.norm()], max_calls=3_300)
    assert sum(seen) == 3_300
    assert not caught.value.best.record["converged"]
    assert caught.value.best.log_evidence == pytest.approx(-1.42, abs=0.1)
    posterior = sf.from_likelihood(log_likelihood, [stats.norm()], resume=caught.value.calls)
    assert posterior.ess >= 10_000
    assert sum(seen) == posterior.record["calls"] + 5


def test_a_likelihood_that_is_zero_everywhere_ends():
    with pytest.raises(sf.NotConverged, match="-inf at all") as caught:
        sf.from_likelihood(lambda x: np.full(len(x), -np.inf), SQUARE, max_calls=20_000)
    assert caught.value.best is None


def test_heavy_tailed_weights_are_never_returned():
    rng = np.random.default_rng(0)
    # No flow can follow noise, and this noise has a Pareto shape of 1.2.
    with pytest.raises(sf.NotConverged, match="Pareto k"):
        sf.from_likelihood(
            lambda x: np.log1p(0.01 * rng.random(len(x)) ** -1.2),
            [stats.norm()],
            ess=50,
            max_calls=10_000,
        )


@pytest.mark.parametrize("shape", [0.2, 0.6, 1.0])
def test_pareto_k_finds_the_shape(shape):
    weights = stats.genpareto(shape).rvs(200_000, random_state=0)
    assert pareto_k(np.log(weights)) == pytest.approx(shape, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ess": 0}, "ess must"),
        ({"executor": 4}, "Executor"),
        ({"resume": True}, "needs the path"),
        ({"prior": [stats.norm()] * 101}, "limit is 100"),
        ({"prior": [stats.poisson(1)]}, "discrete"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sf.from_likelihood(lambda x: pytest.fail("called"), **{"prior": SQUARE} | options)


def test_a_funnel_is_undone_exactly_and_has_the_density_that_it_draws():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(20_000, 3))
    u = np.column_stack([z[:, 0], z[:, 0] + z[:, 1] * np.exp(z[:, 2]), z[:, 2]])
    funnel = Funnel.fit(u, np.ones(len(u)))
    moved, log_det = funnel.forward_and_log_det(u)
    assert abs(moved - z).mean() < 0.05
    assert abs(log_det + z[:, 2]).mean() < 0.05
    np.testing.assert_allclose(funnel.inverse(moved), u, atol=1e-9)
    assert Funnel.fit(z, np.ones(len(z))) is None

    flows = funnel, funnel.stretched(2.0), sf.blocks.affine(np.eye(3), [3.0, 0, 0])
    proposal = Proposal.from_arrays(Proposal(flows, np.array([0.7, 0.2, 0.1]), 0.3).to_arrays())
    draws, log_q = proposal.sample(20_000, rng)
    np.testing.assert_allclose(proposal.log_prob(draws), log_q, atol=1e-6)
    moved, log_det = funnel.forward_and_log_det(draws)
    log_p = stats.norm.logpdf(moved).sum(axis=1) + log_det
    assert np.exp(log_p - log_q).mean() == pytest.approx(1, abs=0.015)


def test_a_flow_pays_for_mass_where_no_point_is():
    u = np.random.default_rng(0).normal(size=(6_000, 1))
    log_p, held_out = stats.norm.logpdf(u[:, 0]), np.arange(len(u)) % 6 == 0
    points = Points(u, np.zeros(len(u)), log_p + np.log(len(u)), held_out, log_p)
    assert points.divergences(log_p) == pytest.approx((0, 0), abs=1e-9)
    assert min(points.divergences(log_p + np.log(0.02))) > 2


def test_rounds_are_left_out_once_a_later_one_finds_mass_that_they_missed():
    space, rng = space_of([stats.uniform()]), np.random.default_rng(0)
    annealing = Annealing(space, ess=10_000, seed=0)
    annealing.power = 1.0
    modes = [sf.blocks.affine([[10.0]], [shift]) for shift in (10.0, -10.0)]
    narrow = Proposal((modes[0],), np.ones(1), 0.06)
    whole = Proposal(tuple(modes), np.array([0.9, 0.1]), 0.06)
    for proposal in narrow, narrow, whole:
        u, log_q = proposal.sample(500, rng)
        log_p = np.log(stats.norm.pdf(u, [-1, 1], 0.1) @ [0.99, 0.01])
        annealing.add(Round(proposal, 1.0, u, log_q, np.zeros(len(u)), log_p))
    assert [each.proposal is whole for each in annealing.estimate.rounds] == [True]


def test_a_control_follows_a_funnel_into_its_neck():
    z = np.random.default_rng(0).normal(size=(5_000, 3))
    scales = np.exp([2 * z[:, 1], 0 * z[:, 1], -abs(z[:, 1])]).T
    u = z * scales + np.outer(z[:, 1], [0.5, 0, 0])
    funnel = Funnel.fit(u, np.ones(len(u)))
    exact, exact_log_det = funnel.forward_and_log_det(u := funnel.inverse(z))
    moved, log_det = funnel.as_control().forward_and_log_det(u)
    lost = (moved**2 - exact**2).sum(axis=1) / 2 + exact_log_det - log_det
    assert abs(lost.mean()) < 0.03
    assert abs(lost[u[:, 1] < -2].mean()) < 0.05


def test_the_density_shows_a_neck_that_no_point_has_reached():
    def draws(z):
        return np.column_stack([z[:, 0], z[:, 0] + z[:, 1] * np.exp(z[:, 2]), z[:, 2]])

    z = np.random.default_rng(0).normal(size=(600, 3))
    z = z[z[:, 2] > -1]
    funnel = Funnel.fit(draws(z), np.ones(len(z)))
    refined = funnel.refined(draws(z), stats.norm.logpdf(z).sum(axis=1) - z[:, 2])
    neck = z - [0, 0, 6]
    assert abs(funnel(draws(neck)) - neck).mean() > 0.5
    assert abs(refined(draws(neck)) - neck).mean() < 0.01


def test_a_curved_ridge_is_followed_to_its_end():
    def log_likelihood(x):
        return stats.norm.logpdf(x[:, 1:], x[:, :-1] ** 2, 0.03).sum(axis=1)

    # Given the first parameter, the likelihood is a density of the others.
    prior = [stats.norm(0.8, 0.15), stats.uniform(-1, 11), stats.uniform(-1, 11)]
    posterior = sf.from_likelihood(log_likelihood, prior, ess=3_000)
    assert_evidence(posterior, -2 * np.log(11))
    x, weights = posterior.points[:2]
    assert weights @ (x[:, 0] > prior[0].isf(0.01)) == pytest.approx(0.01, abs=0.004)
