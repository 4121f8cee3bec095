import io
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import distributions, nn

import switchflow as sf
from switchflow.interop.torch import ControlTransform, Flow, fit_embedding
from switchflow.tables.table import DataWarning
from tests import models


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def floats(values):
    return torch.tensor(values, dtype=torch.float32)


@pytest.mark.parametrize("others", [(), ("asinh",)])
@pytest.mark.parametrize("kind", models.TARGETS)
def test_values_are_the_samplers_with_and_without_gradients(kind, others):
    model, y = models.random_sampler(kind, *others), models.random_contexts(7)
    at = Flow(model)(torch.tensor(y, requires_grad=True))
    torch.manual_seed(1)
    x = at.sample((3,))
    torch.manual_seed(1)
    torch.testing.assert_close(at.rsample((3,)), x)
    assert at.support.check(x).all()
    want = torch.tensor(np.array([model.log_prob(v, models.labelled(y)) for v in x.numpy()]))
    scores = at.log_prob(x.requires_grad_())
    torch.testing.assert_close(scores, want)
    assert all(g.isfinite().all() for g in torch.autograd.grad(scores.sum(), [at.context]))
    with torch.no_grad():
        torch.testing.assert_close(at.log_prob(x), want)
        # Close to a bound, rounding x to float32 really changes its density.
        rounded = np.array([model.log_prob(v, models.labelled(y)) for v in x.float().numpy()])
        torch.testing.assert_close(at.log_prob(x.float()), torch.tensor(rounded).float())


@pytest.mark.parametrize("kind", models.WARPS | models.FOLDED)
def test_pointwise_gradients_match_differences(kind):
    flow = Flow(models.random_sampler(kind, "standard"), smoothing=0)
    y = torch.tensor(models.random_contexts(2))
    x, numbers = flow(y).sample().requires_grad_(), y[:, :-1].clone().requires_grad_()

    def both(x, numbers):
        torch.manual_seed(0)
        at = flow(torch.cat([numbers, y[:, -1:]], dim=1))
        return at.log_prob(x), at.rsample()

    assert torch.autograd.gradcheck(both, (x, numbers), eps=1e-7, fast_mode=True)


def test_gradients_in_the_weights_match_differences():
    flow = Flow(models.fitted(), smoothing=0).double()
    x, y = map(torch.tensor, models.fan(3))
    names, values = zip(*flow.named_parameters(), strict=True)

    def both(*changes):
        for parameter, change in zip(names, changes, strict=True):
            flow.weights.changes._parameters[parameter.rpartition(".")[2]] = change
        torch.manual_seed(0)
        return flow(y).log_prob(x), flow(y).rsample()

    moved = [(1e-3 * torch.randn_like(v)).requires_grad_() for v in values]
    assert torch.autograd.gradcheck(both, moved, eps=1e-7, fast_mode=True)


def test_the_default_gradient_sees_the_jumps():
    # Under any density, the mean gradient of its log in a parameter is zero: here the context.
    def mean_gradient(**options):
        y = torch.tensor([0.2], dtype=torch.float64, requires_grad=True)
        at = Flow(models.fitted(), **options).requires_grad_(False)(y)
        return abs(torch.autograd.grad(at.log_prob(at.sample((20_000,))).mean(), y)[0])

    assert mean_gradient() < 0.2
    assert mean_gradient(smoothing=0) > 1


def test_shapes_broadcast_as_in_torch():
    flow = Flow(models.fitted())
    at = flow(torch.rand(4, 3, 1))
    assert (at.batch_shape, at.event_shape) == ((4, 3), (2,))
    assert at.rsample((5, 2)).shape == (5, 2, 4, 3, 2)
    assert at.sample((0,)).shape == (0, 4, 3, 2)
    x = torch.randn(6, 1, 3, 2)
    torch.testing.assert_close(at.log_prob(x)[5, 2, 1], flow(at.context[2, 1]).log_prob(x[5, 0, 1]))
    assert at.log_prob(x[:0]).shape == (0, 4, 3)
    assert at.expand((7, 4, 3)).sample().dtype == torch.float32
    assert flow({"y0": 0.1}).batch_shape == ()


def test_bad_input_is_named_and_impossible_rows_spoil_no_gradient():
    flow, y = Flow(models.random_sampler("walls")), torch.tensor(models.random_contexts(3))
    scores = flow(y).log_prob(torch.tensor([[1.0], [9.0], [np.nan]]))
    assert scores[1] == -np.inf
    assert scores[2].isnan()
    scores[0].backward()
    assert all(p.grad.isfinite().all() for p in flow.parameters())
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 12\)"):
        flow(y[:, :2])
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 1\)"):
        flow(y).log_prob(torch.zeros(3))
    y[1, -1] = 3
    with pytest.raises(ValueError, match=r"row 1, column 'kind'.*not the code"):
        flow(y)


def test_a_model_from_a_density_keeps_its_box_and_its_domain():
    model, y = models.boxed(), torch.tensor([0.3], dtype=torch.float64, requires_grad=True)
    flow = Flow(model)
    assert not list(flow.parameters())
    x = flow(y).rsample((200,))
    assert ((x >= -1) & (x <= 2)).all()
    assert torch.autograd.grad(x.mean(), y)[0] < 0
    want = model.log_prob(x.detach().numpy(), [0.3])
    np.testing.assert_allclose(flow(y).log_prob(x).detach(), want, atol=1e-6)
    with pytest.raises(ValueError, match="outside the model's domain"):
        flow(torch.tensor([0.95]))


def train(flow, x, y, steps):
    optimizer = torch.optim.Adam(flow.parameters(), lr=1e-3)
    for rows in torch.randint(len(x), (steps, 256)):
        optimizer.zero_grad()
        (-flow(floats(y)[rows]).log_prob(floats(x)[rows]).mean()).backward()
        optimizer.step()


def test_adam_trains_a_new_flow_which_becomes_a_sampler(tmp_path):
    flow, (x, y) = Flow.untrained(2, 1), models.fan(4000, seed=1)
    train(flow, *models.fan(20_000), steps=600)
    flow.to_sampler().save(tmp_path / "model.npz")
    scores = sf.load(tmp_path / "model.npz").log_prob(x, y)
    best = np.mean(-np.log(2 * np.pi) - 1 - 2 * y)
    assert scores.mean() > best - 0.08
    np.testing.assert_allclose(flow(torch.tensor(y)).log_prob(torch.tensor(x)).detach(), scores)


def test_adam_does_not_damage_a_fit_with_tiny_residuals():
    def rows(seed):
        x, y = models.fan(4000, seed)
        return y + 1e-4 * x, y

    model = sf.fit(*rows(0), effort=0.1)
    flow = Flow(model)
    train(flow, *rows(2), steps=60)
    assert flow.to_sampler() is not model
    assert flow.to_sampler().log_prob(*rows(1)).mean() > model.log_prob(*rows(1)).mean() - 0.05


def test_a_state_dict_carries_the_whole_model():
    flow, other, (x, y) = Flow(models.fitted()), Flow.untrained(2, 1), models.fan(300)
    train(flow, x, y, steps=2)
    torch.save(flow.state_dict(), file := io.BytesIO())
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for copy in (other, deepcopy(flow)):
        np.testing.assert_array_equal(
            copy.to_sampler().log_prob(x, y), flow.to_sampler().log_prob(x, y)
        )


def test_a_control_is_a_transform():
    model = models.random_sampler("standard", "standard")
    transform = ControlTransform(model.control_at(at := models.labelled(models.random_contexts(1))))
    noise = distributions.MultivariateNormal(torch.zeros(2).double(), torch.eye(2).double())
    scale = distributions.AffineTransform(models.SCALE.centre, models.SCALE.scale, event_dim=1)
    law = distributions.TransformedDistribution(noise, [transform, scale])
    x = law.sample((5,))
    np.testing.assert_allclose(law.log_prob(x), model.log_prob(x.numpy(), at))
    for function in (transform, transform.inv):
        assert torch.autograd.gradcheck(function, x.requires_grad_())
    jacobian = torch.autograd.functional.jacobian(transform, x[0])
    torch.testing.assert_close(transform.log_abs_det_jacobian(x[0], x[0]), jacobian.logdet())


def test_an_embedding_learns_the_spread_of_a_series():
    def series(n, seed):
        rng = np.random.default_rng(seed)
        level = rng.normal(size=n)
        return level, np.exp(level[:, None, None] / 2) * rng.normal(size=(n, 1, 32))

    layers = nn.Conv1d(1, 4, 1), nn.BatchNorm1d(4), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten()
    (x, y), (new_x, new_y) = series(2000, 0), series(2000, 1)
    x[3] = np.nan
    network = nn.Sequential(*layers)
    before, state = deepcopy(network[0].weight), torch.get_rng_state()
    with pytest.warns(DataWarning, match="1 of 2000 rows"):
        network, model = fit_embedding(x, y, network, effort=0.2)
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(network[0].weight, before)
    # The prior scores 1.42, and the exact posterior about 0.02.
    assert -model.log_prob(new_x, network(floats(new_y)).detach().numpy()).mean() < 0.2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ones((30, 2, 2)), r"\(batch, features\), not \(batch, 2, 2\)"),
        (np.ones((29, 2)), "30 rows"),
        (np.full((30, 2), np.nan), "not finite"),
    ],
)
def test_an_unusable_embedding_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        fit_embedding(models.fan(30)[0], given, nn.Linear(2, 2))


def test_a_flow_without_context_learns_too():
    flow, x = Flow.untrained(1), 2 + 0.5 * torch.randn(2000, 1)
    optimizer = torch.optim.Adam(flow.parameters(), lr=1e-2)
    for _ in range(100):
        optimizer.zero_grad()
        (-flow().log_prob(x[torch.randint(2000, (128,))]).mean()).backward()
        optimizer.step()
    assert flow().sample((4000,)).mean() == pytest.approx(2, abs=0.15)


def test_a_gap_in_the_context_spoils_no_gradient():
    model, y = models.incomplete_sampler(), np.array([[1, -1], [np.nan, 0], [2, np.nan]])
    context = torch.tensor(y, requires_grad=True)
    scores = Flow(model)(context).log_prob(torch.zeros(3, 1, dtype=torch.float64))
    np.testing.assert_allclose(scores.detach(), model.distribution.log_prob(np.zeros((3, 1)), y))
    assert torch.autograd.grad(scores.sum(), context)[0].isfinite().all()


def test_a_target_of_labels_is_refused_by_name():
    with pytest.raises(ValueError, match=r"Flow takes no labels .* 'colour', 'grade'"):
        Flow(models.with_labels())
    assert Flow(models.with_labels().factors[-1]).model.target_names == ("mass",)
