"""`check`: from held-out rows to a `Calibration`."""

from dataclasses import replace
from typing import Any

import numpy as np

from switchflow.sampler.calibration import flaws
from switchflow.sampler.calibration.advice import advise
from switchflow.sampler.calibration.baseline import baseline_log_prob, describe_baseline
from switchflow.sampler.calibration.context import context_finding
from switchflow.sampler.calibration.design import Design
from switchflow.sampler.calibration.flaws import Finding
from switchflow.sampler.calibration.held_out import LEAST_ROWS, HeldOut
from switchflow.sampler.calibration.labels import label_finding
from switchflow.sampler.calibration.ranks import Ranks, rank_rows
from switchflow.sampler.calibration.report import BINS, LEVELS, Calibration
from switchflow.sampler.noise import entropy
from switchflow.sampler.protocol import SamplerLike, is_joint
from switchflow.sampler.sampler import Seed

# Keeps our randomness apart from that of a user who simulated the rows with the same seed.
_STREAM = 0xCA11


def check(
    model: SamplerLike,
    x: Any,
    given: Any = None,
    *,
    weights: Any = None,
    groups: Any = None,
    alpha: float = 0.05,
    tolerance: float = 0.05,
    seed: Seed = 0,
) -> Calibration:
    """Test whether a model's probabilities hold on rows that it was not fitted on.

    Each row is ranked among draws at its context. If the model is right, the ranks of each target
    and of the joint density (expected coverage) are uniform, pairs of targets are as correlated in
    the rows as in the draws, and no rank depends on the context. All four are tested. Rows that
    `log_prob` cannot score are left out, and counted in a `DataWarning`.

    Args:
        model: The sampler to check. Of a joint model, pass a `question`; by default it is that of
            all the columns that were never empty.
        x: The targets, as for `Sampler.log_prob`; or a path or `TableFile`, which holds the context
            too and is read in batches.
        given: The contexts, unless `x` holds them.
        weights: How much each row counts, or the name of the column of `x` that says so.
        groups: Which rows belong together, as for `fit`. The tests then treat only different
            groups as independent. By default they are looked for, and the report names them.
        alpha: The chance, at most, that a right model fails.
        tolerance: A flaw fails the model only if it puts a probability off by more than this.
        seed: Fixes the draws.
    """
    if is_joint(model):
        model = model.question(model.checkable(model.names))
    if not isinstance(model, SamplerLike):
        raise TypeError(f"check takes a Sampler, not a {type(model).__name__}")
    if not (0 < alpha < 1 and 0 <= tolerance < 1):
        raise ValueError(f"alpha and tolerance must lie between 0 and 1, not {alpha}, {tolerance}")
    rng = np.random.default_rng(np.random.SeedSequence(entropy(seed), spawn_key=(_STREAM,)))
    held = HeldOut(model, x, given, weights, groups, rng)
    design = held.design
    ranks = rank_rows(model.distribution, held.x, held.y, design, rng)
    gain, gain_error = _gain_over_baseline(model, held)
    result = Calibration(
        target_names=model.target_names,
        rows=held.score.rows,
        ranked_rows=len(held.x),
        groups=held.groups,
        effective_units=float(design.units),
        dropped_rows=held.tally.dropped,
        empty_cells=dict(held.tally.empty_cells),
        broken_rows=held.tally.broken,
        impossible_rows=held.score.impossible,
        nll=held.nll,
        nll_error=held.nll_error,
        baseline=describe_baseline(model),
        baseline_nll=held.nll + gain,
        baseline_error=gain_error,
        rank_histograms=np.array([_histogram(column, design) for column in ranks.targets.T]),
        joint_histogram=_histogram(ranks.joint, design),
        coverage=np.transpose([flaws.central_coverage(ranks.targets, p, design) for p in LEVELS]),
        joint_coverage=np.array([design.mean(ranks.joint <= level) for level in LEVELS]),
        findings=_findings(model, held, ranks, rng),
        alpha=alpha,
        tolerance=tolerance,
    )
    outside = float(design.mean(model.givens.outside(held.y).any(axis=1)))
    return replace(result, advice=tuple(advise(result, model.record, outside)))


def _findings(
    model: SamplerLike, held: HeldOut, ranks: Ranks, rng: np.random.Generator
) -> tuple[Finding, ...]:
    """The four kinds of test share the chance of a false alarm equally."""
    names, design = model.target_names, held.design
    targets = [
        label_finding(column, held.x[:, j], ranks.targets[:, j], ranks.shares[j], design)
        if column.labels
        else flaws.target_finding(column.name, ranks.targets[:, j], design)
        for j, column in enumerate(model.targets.columns)
    ]
    kinds = [[finding.among(len(names)) for finding in targets]]
    kinds.append([flaws.joint_finding(ranks.joint, design)])
    if len(names) > 1:
        kinds.append([flaws.dependence_finding(names, ranks)])
    columns = model.targets.columns
    if context := context_finding(columns, ranks.in_order, model.givens, held.y, design, rng):
        kinds.append([context])
    findings = [finding.among(len(kinds)) for kind in kinds for finding in kind]
    if count := held.score.impossible:
        words = f"the model rules out {count} of the rows, such as values beyond its bounds"
        words += " or new labels" * bool(ranks.shares)
        findings.append(
            Finding("support", "all targets", 0.0, held.impossible_share, words, "support")
        )
    return tuple(findings)


def _gain_over_baseline(model: SamplerLike, held: HeldOut) -> tuple[float, float]:
    """The gain and its standard error. Taken row by row, it needs only a sample of the rows."""
    possible = np.isfinite(held.log_prob)
    if possible.sum() < LEAST_ROWS or not (design := held.design.where(possible)).folds(2).any():
        return np.nan, np.nan
    baseline = baseline_log_prob(model, held.x[possible], held.y[possible], design)
    gains = held.log_prob[possible] - baseline
    # The mass of a point has no units and a density has, so which is larger says nothing.
    masses = any(c.bins and not (c.bins.grid or c.labels) for c in model.targets.columns)
    return float(design.mean(gains)), np.nan if masses else design.error(gains)


def _histogram(ranks: np.ndarray, design: Design) -> np.ndarray:
    shares = np.histogram(ranks, BINS, (0, 1), weights=design.shares)[0]
    return np.rint(len(ranks) * shares).astype(np.int64)
