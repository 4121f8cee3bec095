import pickle

import numpy as np
import pytest
import torch
from sbi.diagnostics import check_sbc, check_tarp, run_sbc, run_tarp
from sbi.inference import NLE, NPE
from sbi.utils import BoxUniform
from torch import nn
from torch.distributions import MultivariateNormal

import switchflow as sf
from switchflow.interop.sbi import builder, posterior

PRIOR = MultivariateNormal(torch.zeros(2), torch.eye(2))
OBSERVED = torch.tensor([[0.8, -0.4]])
# With noise of variance 1/4, the posterior is N(0.8 x, 1/5).
EXACT = MultivariateNormal(0.8 * OBSERVED[0], 0.2 * torch.eye(2))


@pytest.fixture(autouse=True)
def seeded(tmp_path, monkeypatch):
    # sbi writes its logs to the working folder.
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def simulate(theta):
    return theta, theta + 0.5 * torch.randn_like(theta)


def inference(prior, *bounds, **options):
    return NPE(prior, density_estimator=builder(*bounds, **options), show_progress_bars=False)


def divergence(estimate, observed=OBSERVED):
    theta = EXACT.sample((4000,))
    return float((EXACT.log_prob(theta) - estimate.log_prob(theta, x=observed)).mean())


def test_npe_recovers_a_gaussian_posterior_and_passes_sbis_diagnostics():
    npe = inference(PRIOR, effort=0.05)
    estimator = npe.append_simulations(*simulate(PRIOR.sample((4000,)))).train()
    assert estimator.to_sampler() is estimator.net.model, "sbi's epochs changed the fit"
    estimate = pickle.loads(pickle.dumps(npe.build_posterior())).set_default_x(OBSERVED)
    assert divergence(estimate) < 0.01
    draws = estimate.sample((20_000,), show_progress_bars=False)
    torch.testing.assert_close(draws.mean(0), EXACT.mean, atol=0.04, rtol=0)
    torch.testing.assert_close(draws.T.cov(), EXACT.covariance_matrix, atol=0.02, rtol=0)
    torch.testing.assert_close(estimate.map(num_iter=20).ravel(), EXACT.mean, atol=0.06, rtol=0)

    theta, x = simulate(PRIOR.sample((200,)))
    quiet = {"num_posterior_samples": 200, "show_progress_bar": False}
    ranks, averaged = run_sbc(theta, x, estimate, **quiet)
    assert (check_sbc(ranks, theta, averaged, 200)["ks_pvals"] > 0.01).all()
    assert check_tarp(*run_tarp(theta, x, estimate, **quiet), len(theta))[1] > 0.05


def test_a_second_round_learns_what_the_first_could_not():
    def curved(theta):
        return theta, theta**3 + 0.02 * torch.randn_like(theta)

    prior, observed = BoxUniform(-torch.ones(2), torch.ones(2)), torch.full((1, 2), 0.5)
    proposals = 0.79 + 0.06 * (2 * torch.rand(40_000, 2) - 1)
    likelihoods = torch.exp(-0.5 * ((proposals**3 - 0.5) / 0.02).square().sum(1))
    exact = proposals[torch.multinomial(likelihoods, 2000, replacement=True)]
    npe = inference(prior, [(-1, 1)] * 2, effort=0.02)
    npe.append_simulations(*curved(prior.sample((200,)))).train(stop_after_epochs=1)
    first = npe.build_posterior().set_default_x(observed)
    theta = first.sample((600,), show_progress_bars=False)
    npe.append_simulations(*curved(theta), proposal=first)
    estimator = npe.train(max_num_epochs=40, training_batch_size=50, num_atoms=5)
    second = npe.build_posterior().set_default_x(observed)
    assert second.log_prob(exact).mean() > first.log_prob(exact).mean() + 1
    assert estimator.sample((5000,), observed).abs().max() <= 1


def test_an_embedding_is_trained_in_both_rounds():
    def repeated(theta):
        return theta, 100 + 10 * (theta[:, None] + torch.randn(len(theta), 4, 2))

    network = nn.Sequential(nn.Flatten(), nn.Linear(8, 2))
    own, observed = network[1].weight.clone(), 100 + 10 * OBSERVED.expand(1, 4, 2)
    npe = inference(PRIOR, embedding_net=network, effort=0.25)
    estimator = npe.append_simulations(*repeated(PRIOR.sample((3000,)))).train(stop_after_epochs=1)
    first = npe.build_posterior().set_default_x(observed)
    assert divergence(first, observed) < 0.06
    learnt = estimator.embedding_net[1][1].weight.clone()
    npe.append_simulations(
        *repeated(first.sample((500,), show_progress_bars=False)), proposal=first
    )
    estimator = npe.train(max_num_epochs=1, num_atoms=4)
    assert divergence(npe.build_posterior(), observed) < 0.1
    assert not torch.equal(estimator.embedding_net[1][1].weight, learnt)
    assert torch.equal(network[1].weight, own)


def test_more_simulations_from_the_prior_are_trained_on():
    npe = inference(PRIOR, effort=0.01)
    npe.append_simulations(*simulate(PRIOR.sample((100,)))).train(stop_after_epochs=1)
    npe.append_simulations(*simulate(PRIOR.sample((400,))))
    estimator = npe.train(max_num_epochs=1, force_first_round_loss=True)
    assert estimator.to_sampler() is not estimator.net.model


def test_the_builder_is_refused_as_a_likelihood():
    theta, x = simulate(PRIOR.sample((200,)))
    nle = NLE(PRIOR, density_estimator=builder(effort=0.01), show_progress_bars=False)
    with pytest.raises(ValueError, match="for NPE"):
        nle.append_simulations(theta, x).train()


def test_a_fitted_sampler_is_a_posterior():
    theta, x = (t.numpy() for t in simulate(PRIOR.sample((4000,))))
    model = sf.fit(theta, given=x, effort=0.02)
    estimate = posterior(model, PRIOR)
    assert divergence(estimate) < 0.01
    scores = estimate.log_prob_batched(torch.tensor(theta[:5])[None], torch.tensor(x[:5]))
    np.testing.assert_allclose(scores[0], model.log_prob(theta[:5], x[:5]), atol=1e-5)
    assert estimate.sample_batched((7,), torch.tensor(x[:5]), show_progress_bars=False).shape == (
        7,
        5,
        2,
    )
    with pytest.raises(ValueError, match=r"prior's draws have shape \(3,\)"):
        posterior(model, BoxUniform(torch.zeros(3), torch.ones(3)))
