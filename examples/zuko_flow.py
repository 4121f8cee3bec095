"""Compile a trained conditional zuko flow into a `Sampler`, and check its conditionals.

python -m examples.zuko_flow
"""

from functools import partial

import numpy as np
import torch
import zuko
from scipy import stats

import switchflow as sf


def trained_flow(steps: int = 600, dim: int = 2) -> zuko.flows.Flow:
    """A spline flow in float32, for a banana that bends, turns and drifts with y in [-1, 1]."""
    torch.manual_seed(0)
    flow = zuko.flows.NSF(
        dim, context=1, transforms=2, hidden_features=(32, 32), activation=torch.nn.Tanh
    )
    optimiser = torch.optim.Adam(flow.parameters(), 5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        y, (u, v) = 2 * torch.rand(512) - 1, torch.randn(2, 512)
        x = torch.stack([u + y / 2, (0.5 + y / 8) * v + y * (u**2 - 1) / 3 + u / 3], dim=1)
        optimiser.zero_grad()
        flow(y[:, None]).log_prob(x[:, -dim:]).mean().neg().backward()
        optimiser.step()
        schedule.step()
    return flow


@torch.no_grad()
def transport(flow: zuko.flows.Flow, rows: np.ndarray) -> np.ndarray:
    """The flow's map from rows of (y, noise) to x."""
    points = torch.tensor(rows, dtype=torch.float32)
    return flow(points[:, :1]).transform.inv(points[:, 1:]).numpy()


def compiled(flow: zuko.flows.Flow, method: str = "auto") -> sf.Sampler:
    """The flow as a sampler that needs neither zuko nor PyTorch."""
    base = [stats.norm()] * flow.base().event_shape[0]
    return sf.from_map(partial(transport, flow), [(-1, 1)], base, tol=0.1, method=method)


@torch.no_grad()
def tv_error(model: sf.Sampler, flow: zuko.flows.Flow, y: float, draws: int = 20_000) -> float:
    """2 E (1 - q / p)_+ over the flow's own draws, from each side's own log-density."""
    x, log_p = flow(torch.tensor([y])).rsample_and_log_prob((draws,))
    ratios = np.exp(model.log_prob(x.numpy(), given=[y]) - log_p.numpy())
    return float(2 * np.maximum(1 - ratios, 0).mean())


if __name__ == "__main__":
    flow = trained_flow()
    model = compiled(flow)
    print(model, f"reports a TV error of at most {model.record['tv']:.3f}")
    for y in np.linspace(-1, 1, 9).tolist():
        print(f"y = {y:5.2f}: TV {tv_error(model, flow, y):.3f}")
