"""`check`: from held-out rows to a `Calibration`."""

from typing import Any

import numpy as np

from switchflow.sampler.calibration import flaws
from switchflow.sampler.calibration.baseline import linear_gaussian_log_prob
from switchflow.sampler.calibration.context import context_finding
from switchflow.sampler.calibration.flaws import Finding
from switchflow.sampler.calibration.held_out import LEAST_ROWS, HeldOut
from switchflow.sampler.calibration.ranks import Ranks, rank_rows
from switchflow.sampler.calibration.report import BINS, LEVELS, Calibration
from switchflow.sampler.noise import entropy
from switchflow.sampler.sampler import Sampler, Seed

# Keeps our randomness apart from that of a user who simulated the rows with the same seed.
_STREAM = 0xCA11


def check(
    model: Sampler,
    x: Any,
    given: Any = None,
    *,
    alpha: float = 0.05,
    tolerance: float = 0.05,
    seed: Seed = 0,
) -> Calibration:
    """Test whether a model's probabilities hold on rows that it was not fitted on.

    Each row is ranked among draws at its context. If the model is right, the ranks of each target
    and of the joint density (expected coverage) are uniform, pairs of targets are as correlated in
    the rows as in the draws, and no rank depends on the context. All four are tested. Rows with an
    empty cell are left out, and counted in a `DataWarning`.

    Args:
        model: The sampler to check.
        x: The targets, as for `Sampler.log_prob`; or a path or `TableFile`, which holds the context
            too and is read in batches.
        given: The contexts, unless `x` holds them.
        alpha: The chance, at most, that a right model fails.
        tolerance: A flaw fails the model only if it puts a probability off by more than this.
        seed: Fixes the draws.
    """
    if not isinstance(model, Sampler):
        raise TypeError(f"check takes a Sampler, not a {type(model).__name__}")
    if not (0 < alpha < 1 and 0 <= tolerance < 1):
        raise ValueError(f"alpha and tolerance must lie between 0 and 1, not {alpha}, {tolerance}")
    rng = np.random.default_rng(np.random.SeedSequence(entropy(seed), spawn_key=(_STREAM,)))
    held = HeldOut(model, x, given, rng)
    ranks = rank_rows(model.distribution, held.x, held.y, rng)
    gain, gain_error = _gain_over_baseline(model, held)
    return Calibration(
        target_names=model.target_names,
        rows=held.tally.rows - held.tally.dropped,
        ranked_rows=len(held.x),
        dropped_rows=held.tally.dropped,
        empty_cells=dict(held.tally.empty_cells),
        impossible_rows=held.score.impossible,
        nll=held.score.nll,
        nll_error=held.score.error,
        baseline_nll=held.score.nll + gain,
        baseline_error=gain_error,
        rank_histograms=np.array([_histogram(column) for column in ranks.targets.T]),
        joint_histogram=_histogram(ranks.joint),
        coverage=np.transpose([flaws.central_coverage(ranks.targets, level) for level in LEVELS]),
        joint_coverage=np.array([np.mean(ranks.joint <= level) for level in LEVELS]),
        findings=_findings(model, held, ranks, rng),
        alpha=alpha,
        tolerance=tolerance,
    )


def _findings(
    model: Sampler, held: HeldOut, ranks: Ranks, rng: np.random.Generator
) -> tuple[Finding, ...]:
    """The four kinds of test share the chance of a false alarm equally."""
    names = model.target_names
    targets = map(flaws.target_finding, names, ranks.targets.T)
    kinds = [[finding.among(len(names)) for finding in targets], [flaws.joint_finding(ranks.joint)]]
    if len(names) > 1:
        kinds.append([flaws.dependence_finding(names, ranks)])
    if context := context_finding(names, ranks.targets, model.givens, held.y, rng):
        kinds.append([context])
    findings = [finding.among(len(kinds)) for kind in kinds for finding in kind]
    if count := held.score.impossible:
        words = f"the model rules out {count} of the rows, such as values beyond its bounds"
        findings.append(Finding("support", "all targets", 0.0, count / held.score.rows, words))
    return tuple(findings)


def _gain_over_baseline(model: Sampler, held: HeldOut) -> tuple[float, float]:
    """The gain and its standard error. Taken row by row, it needs only a sample of the rows."""
    possible = np.isfinite(held.log_prob)
    if possible.sum() < LEAST_ROWS:
        return np.nan, np.nan
    baseline = linear_gaussian_log_prob(held.x[possible], model.givens, held.y[possible])
    gains = held.log_prob[possible] - baseline
    # The mass of a point has no units and a density has, so which is larger says nothing.
    masses = any(not cells.grid for cells in model.targets.bins.values())
    return float(gains.mean()), np.nan if masses else float(gains.std() / np.sqrt(len(gains)))


def _histogram(ranks: np.ndarray) -> np.ndarray:
    return np.histogram(ranks, BINS, (0, 1))[0]
