"""switchflow and its peers behind one interface, each at its defaults."""

import contextlib
import copy
import io
import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from sbi import neural_nets
from sbi.inference import NPE

import switchflow as sf

Bounds = list[tuple[float, float]] | None

# The peers are fastest in chunks of this many rows.
CHUNK = 10_000


def _tensor(values: np.ndarray) -> torch.Tensor:
    return torch.as_tensor(values, dtype=torch.float32)


@contextlib.contextmanager
def quiet_sbi() -> Iterator[None]:
    """sbi writes a log folder and prints as it trains."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        contextlib.chdir(scratch),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        yield


class Switchflow:
    def __init__(self, x: np.ndarray, y: np.ndarray, bounds: Bounds, seed: int) -> None:
        self.model = sf.fit(x, given=y, bounds=bounds, seed=seed)

    def log_prob(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.model.log_prob(x, given=y)

    def sample(self, n: int, y0: np.ndarray) -> np.ndarray:
        return self.model.sample(n, given=y0)


class Sbi:
    """One of sbi's estimators, trained by NPE and called directly: no rejection step is timed."""

    def __init__(
        self, config: str, x: np.ndarray, y: np.ndarray, _: Bounds, seed: int, **training: int
    ) -> None:
        torch.manual_seed(seed)
        with quiet_sbi():
            npe = NPE(density_estimator=getattr(neural_nets, config)(), show_progress_bars=False)
            self.estimator = npe.append_simulations(_tensor(x), _tensor(y)).train(**training).eval()

    @torch.no_grad()
    def log_prob(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        chunks = zip(_tensor(x).split(CHUNK), _tensor(y).split(CHUNK), strict=True)
        return torch.cat([self.estimator.log_prob(a[None], b)[0] for a, b in chunks]).numpy()

    @torch.no_grad()
    def sample(self, n: int, y0: np.ndarray) -> np.ndarray:
        sizes = [min(CHUNK, n - start) for start in range(0, n, CHUNK)]
        draws = [self.estimator.sample((size,), _tensor(y0)[None])[:, 0] for size in sizes]
        return torch.cat(draws).numpy()

    @torch.no_grad()
    def log_acceptance(self, y: np.ndarray, bounds: list[tuple[float, float]]) -> float:
        """The mean log share of draws inside the prior: what the leakage correction gains."""
        low, high = _tensor(np.array(bounds)).T
        shares = []
        for chunk in _tensor(y[:2000]).split(20):
            draws = self.estimator.sample((500,), chunk)
            shares.append(((draws >= low) & (draws <= high)).all(-1).float().mean(0))
        return float(torch.cat(shares).clamp(min=1 / 500).log().mean())


class ZukoCnf:
    """zuko's continuous flow. zuko has no trainer, so this follows sbi's, up to a step limit."""

    MAX_STEPS = 500

    def __init__(self, x: np.ndarray, y: np.ndarray, _: Bounds, seed: int) -> None:
        import zuko

        torch.manual_seed(seed)
        self.x_mean, self.x_scale = x.mean(0), x.std(0)
        self.y_mean, self.y_scale = y.mean(0), y.std(0)
        self.flow = zuko.flows.CNF(x.shape[1], y.shape[1])
        optimizer = torch.optim.Adam(self.flow.parameters(), lr=5e-3)
        held = min(len(x) // 10, 1000)
        best, best_score = None, -np.inf
        for step in range(1, self.MAX_STEPS + 1):
            rows = torch.randint(held, len(x), (200,)).numpy()
            optimizer.zero_grad()
            (-self._log_prob(x[rows], y[rows]).mean()).backward()
            torch.nn.utils.clip_grad_norm_(self.flow.parameters(), 5.0)
            optimizer.step()
            if step % 50 == 0 and (score := self.log_prob(x[:held], y[:held]).mean()) > best_score:
                best, best_score = copy.deepcopy(self.flow), score
        self.flow = best

    def _at(self, y: np.ndarray) -> torch.distributions.Distribution:
        return self.flow(_tensor((y - self.y_mean) / self.y_scale))

    def _log_prob(self, x: np.ndarray, y: np.ndarray) -> torch.Tensor:
        scaled = _tensor((x - self.x_mean) / self.x_scale)
        return self._at(y).log_prob(scaled) - float(np.log(self.x_scale).sum())

    @torch.no_grad()
    def log_prob(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._log_prob(x, y).numpy()

    @torch.no_grad()
    def sample(self, n: int, y0: np.ndarray) -> np.ndarray:
        return self._at(y0).sample((n,)).numpy() * self.x_scale + self.x_mean


CONTENDERS = {
    "switchflow": Switchflow,
    "nsf": partial(Sbi, "NSFConfig"),
    "mdn": partial(Sbi, "MDNConfig"),
    "cnf": ZukoCnf,
}
PACKAGES = {"nsf": "sbi", "mdn": "sbi", "cnf": "zuko"}
