"""The record that `check` returns, and how it prints."""

import textwrap
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.sampler.calibration.flaws import Finding

LEVELS = (0.5, 0.8, 0.9, 0.95)
BINS = 20

# A flaw of one kind often shows in the tests after it too.
_ORDER = ("support", "target", "context", "dependence", "joint")
_SLIGHT_LOSS = 0.05
_WIDTH = 96
_BARS = "▁▂▃▄▅▆▇█"


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """How a model does on held-out rows. Print it for the whole report.

    Attributes:
        target_names: The d targets.
        rows: The complete rows, which were all scored.
        ranked_rows: How many of them, chosen at random, went into the ranks and the baseline.
        groups: In words, the groups that the tests allowed for; None for independent rows.
        effective_units: How many groups, or else rows, of equal weight the ranked rows amount to.
        dropped_rows: Rows left out for an empty cell.
        empty_cells: Their count by column.
        impossible_rows: Rows outside the model's support, which `nll` leaves out.
        broken_rows: Rows beyond a limit that the fit inferred. They score low, and `nll` has them.
        nll: The mean negative log-likelihood, in nats per row. Lower is better.
        nll_error: Its standard error.
        baseline: In words, the model to beat: a linear regression with normal errors for numbers,
            and their frequencies for labels.
        baseline_nll: Its score, cross-validated.
        baseline_error: The standard error of the difference between the two. NaN where a target
            has point masses, whose scores do not compare with a density.
        rank_histograms: Counts of each target's ranks, (d, 20); flat if the model is right.
        joint_histogram: The same for the rank of the joint density, densest first, (20,).
        levels: The nominal levels of `coverage`.
        coverage: The share of rows in each target's central intervals, (d, levels).
        joint_coverage: The share of rows in the highest-density regions, (levels,).
        findings: The result of every test.
        alpha: The chance, at most, that a right model fails.
        tolerance: The size up to which a flaw does not fail a model.
        advice: What to try next, likeliest first, if the model failed.
    """

    target_names: tuple[str, ...]
    rows: int
    ranked_rows: int
    groups: str | None
    effective_units: float
    dropped_rows: int
    empty_cells: dict[str, int]
    impossible_rows: int
    broken_rows: int
    nll: float
    nll_error: float
    baseline: str
    baseline_nll: float
    baseline_error: float
    rank_histograms: Integers
    joint_histogram: Integers
    coverage: Floats
    joint_coverage: Floats
    findings: tuple[Finding, ...]
    alpha: float
    tolerance: float
    levels: tuple[float, ...] = LEVELS
    advice: tuple[str, ...] = ()

    @property
    def flaws(self) -> list[Finding]:
        """The findings that are beyond chance and large enough to matter, plainest first."""
        return [finding for finding in self._evident if finding.size > self.tolerance]

    @property
    def passed(self) -> bool:
        """Whether no flaw was found."""
        return not self.flaws

    @property
    def verdict(self) -> str:
        """The outcome in plain words."""
        return " ".join(self._sentences())

    def to_dict(self) -> dict[str, Any]:
        """Everything here as plain values for JSON, with None for a number that is not finite."""
        entries = {name: _plain(value) for name, value in asdict(self).items()}
        return {"passed": self.passed, "verdict": self.verdict, **entries}

    def __repr__(self) -> str:
        opening, *points = self._sentences()
        verdict = [
            textwrap.fill(opening, _WIDTH),
            *(
                textwrap.fill(p, _WIDTH, initial_indent="- ", subsequent_indent="  ")
                for p in points
            ),
        ]
        return "\n".join([*self._scores(), "", *self._table(), "", *verdict])

    @property
    def _evident(self) -> list[Finding]:
        evident = [finding for finding in self.findings if finding.p_value < self.alpha]
        return sorted(evident, key=lambda finding: (_ORDER.index(finding.test), -finding.size))

    def _sentences(self) -> list[str]:
        if self.flaws:
            opening = "Failed: the model's probabilities do not hold on these rows."
        elif self._evident:
            opening = (
                f"Passed: the rows are enough to show a flaw, but it is within the tolerance of "
                f"{100 * self.tolerance:g} points."
            )
        else:
            opening = "Passed: no flaw was found."
            if (unseen := 2.5 / np.sqrt(self.effective_units)) > self.tolerance:
                units = self.groups or f"{self.effective_units:.0f} rows"
                opening += (
                    f" With {units}, probabilities that are off by less than about "
                    f"{100 * unseen:.0f} points can go unnoticed."
                )
        shown = self.flaws or self._evident
        points = [
            f"{f.words[0].upper() if f.test != 'dependence' else f.words[0]}{f.words[1:]} "
            f"(off by about {100 * f.size:.1f} points, {_p_text(f.p_value)})."
            for f in shown[:8]
        ]
        more = [f"There are {len(shown) - 8} more."] if len(shown) > 8 else []
        if (loss := self.nll - self.baseline_nll) > np.maximum(
            2 * self.baseline_error, _SLIGHT_LOSS
        ):
            name = "The baseline" if "labels" in self.baseline else "A linear regression"
            more.append(f"{name} scores better than this model, by {loss:.2f} nats per row.")
        return [opening, *points, *more, *(f"Next: {step}" for step in self.advice)]

    def _scores(self) -> list[str]:
        counts = [f"{self.rows:,} scored"]
        counts += [f"{self.ranked_rows:,} of them ranked"] * (self.ranked_rows < self.rows)
        counts += [f"in {self.groups}"] * bool(self.groups)
        counts += [f"{self.dropped_rows:,} left out"] * bool(self.dropped_rows)
        counts += [
            f"{self.impossible_rows:,} impossible under the model and not in the NLL"
        ] * bool(self.impossible_rows)
        counts += [f"{self.broken_rows:,} beyond an inferred limit"] * bool(self.broken_rows)
        gain = self.baseline_nll - self.nll
        compared = f"this one is {abs(gain):.3f} {'better' if gain >= 0 else 'worse'}"
        if np.isnan(self.baseline_error):
            compared = "the two do not compare"
        return [
            f"Rows      {', '.join(counts)}",
            f"NLL       {self.nll:.3f} nats per row, standard error {self.nll_error:.3f}",
            f"Baseline  {self.baseline_nll:.3f} for {self.baseline}; {compared}",
        ]

    def _table(self) -> list[str]:
        names = [*self.target_names, "densest region"]
        shares = np.vstack([self.coverage, self.joint_coverage])
        counts = np.vstack([self.rank_histograms, self.joint_histogram])
        width = max(map(len, names))
        lines = [f"{'Coverage':{width}}{_percentages(self.levels)}  Ranks (flat is right)"]
        for name, share, count in zip(names, shares, counts, strict=True):
            lines.append(f"{name:{width}}{_percentages(share)}  {_bars(count)}")
        return lines


def _percentages(shares: Any) -> str:
    return "".join(f"{share:8.1%}" for share in shares)


def _bars(counts: Integers) -> str:
    """A histogram in one line, where a bin with its fair share is half full."""
    heights = np.round(4 * counts / counts.mean()).clip(1, len(_BARS)).astype(int)
    return "".join(_BARS[height - 1] for height in heights)


def _p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _plain(value: Any) -> Any:
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value.tolist() if isinstance(value, np.ndarray) else value
