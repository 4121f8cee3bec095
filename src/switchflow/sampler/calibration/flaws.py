"""Tests of the ranks. Each gives the evidence for a flaw, its size, and words for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from switchflow.arrays import Floats
from switchflow.sampler.calibration.design import Design, mean_zero_p_value
from switchflow.sampler.calibration.ranks import Ranks

# Neyman's smooth test: polynomial 1 sees a shift, 2 the spread, and the others the shape.
_DEGREE = 10
# The usual figures are quoted if they show this share of the flaw; otherwise its worst interval is.
_SHOWN = 0.4


@dataclass(frozen=True)
class Finding:
    """The result of one test.

    Attributes:
        test: "target", "joint", "dependence", "context", or "support" if some rows are impossible.
        subject: The columns that it is about.
        p_value: The chance of so much evidence if the model is right, allowing for all the tests.
        size: How far off a stated probability is, such as 0.07 where 90% intervals hold 83%.
        words: What is wrong, if the evidence is believed, with the figures that show it.
        fault: That in a word: the draws are too "low", "high", "narrow" or "wide", or have the
            wrong "shape"; for the other tests, the test's name.
    """

    test: str
    subject: str
    p_value: float
    size: float
    words: str
    fault: str = ""

    def among(self, tests: int) -> "Finding":
        """The same finding as the strongest of so many, by Šidák's correction."""
        return replace(self, p_value=_strongest_of(self.p_value, tests))


def polynomials(ranks: Floats, degree: int) -> Floats:
    """Legendre polynomials 1 to `degree`, in a new last axis: orthonormal under uniform ranks."""
    values = np.polynomial.legendre.legvander(2 * ranks - 1, degree)
    return np.multiply(values, np.sqrt(2 * np.arange(degree + 1) + 1))[..., 1:]


def central_coverage(ranks: Floats, level: float, design: Design) -> Floats:
    """The share of rows inside the central interval of this level."""
    return design.mean(abs(ranks - 0.5) <= level / 2)


def target_finding(name: str, ranks: Floats, design: Design) -> Finding:
    """Whether one target's ranks are uniform."""
    part, sign, p_value = _uniformity(ranks, design)
    size, low, high, held = _worst_interval(ranks, design)
    below = design.mean(ranks < 0.5)
    half, most = (central_coverage(ranks, level, design) for level in (0.5, 0.9))
    if part == 0 and abs(below - 0.5) > _SHOWN * size:
        fault = "low" if sign > 0 else "high"
        figures = f"{below:.0%} of the rows lie below the model's median"
    elif part == 1 and max(abs(half - 0.5), abs(most - 0.9)) > _SHOWN * size:
        fault = _width(sign)
        figures = f"50% intervals hold {half:.0%} of the rows, and 90% intervals {most:.0%}"
    else:
        fault = "shape"
        figures = (
            f"{held:.0%} of the rows lie between the model's {low:.0%} and {high:.0%} quantiles, "
            f"where {high - low:.0%} belong"
        )
    words = f"the draws of {name} {_verb(fault)}: {figures}"
    return Finding("target", name, p_value, size, words, fault)


def joint_finding(ranks: Floats, design: Design) -> Finding:
    """Expected coverage: whether highest-density regions hold their share of the rows."""
    part, sign, p_value = _uniformity(ranks, design)
    size, low, high, held = _worst_interval(ranks, design)
    half, most = (design.mean(ranks <= level) for level in (0.5, 0.9))
    if part == 0 and max(abs(half - 0.5), abs(most - 0.9)) > _SHOWN * size:
        fault = _width(sign)
        figures = f"50% regions hold {half:.0%} of the rows, and 90% regions {most:.0%}"
    else:
        fault = "shape"
        figures = (
            f"{held:.0%} of the rows lie inside the {high:.0%} region and outside the {low:.0%} "
            f"one, where {high - low:.0%} belong"
        )
    words = f"the densest regions {_verb(fault)}: {figures}"
    return Finding("joint", "all targets", p_value, size, words, fault)


def dependence_finding(names: Sequence[str], ranks: Ranks) -> Finding:
    """Whether each pair of targets has the same rank correlation in the rows as in the draws."""
    pairs = np.triu_indices(len(names), 1)
    variances = np.square(ranks.excess).sum(axis=0) if ranks.excess.size else ranks.variance[pairs]
    squares = (ranks.products - ranks.expected)[pairs] ** 2 / np.maximum(variances, 1e-12)
    worst = squares.argmax()
    j, k = (int(axis[worst]) for axis in pairs)
    found, stated = (_correlation(moments, j, k) for moments in (ranks.products, ranks.expected))
    # Sheppard: two normal variables are on one side of their medians with chance 1/2 + asin(r)/pi.
    size = float(abs(np.arcsin(found) - np.arcsin(stated)) / np.pi)
    subject = f"{names[j]} and {names[k]}"
    words = (
        f"{subject} move together wrongly: at a given context their rank correlation is "
        f"{found:.2f} in the rows and {stated:.2f} in the draws"
    )
    p_value = float(special.chdtrc(1, squares[worst]))
    return Finding("dependence", subject, p_value, size, words, "dependence").among(len(pairs[0]))


def _uniformity(ranks: Floats, design: Design) -> tuple[int, float, float]:
    """The part that departs most (0 shift, 1 spread, 2 shape), its sign, and its p-value."""
    values = polynomials(ranks, _DEGREE)
    scores = design.mean(values)
    squares = len(ranks) * np.array([scores[0] ** 2, scores[1] ** 2, (scores[2:] ** 2).sum()])
    if design.is_simple:
        p_values = special.chdtrc([1, 1, _DEGREE - 2], squares)
    else:
        parts = np.hsplit(design.clusters @ values, [1, 2])
        p_values = np.array([mean_zero_p_value(part) for part in parts])
    # A large shift or a wrong spread also bends the higher polynomials, and is the plainer word.
    plain = int(squares[1] > 2 * squares[0])
    # Few groups cannot give a tiny p-value, however large the flaw.
    sure = 1e-6 if design.is_simple else 0.005
    part = plain if p_values[plain] < max(p_values[2], sure) else 2
    return part, float(scores[plain]), _strongest_of(float(p_values.min()), 3)


def _worst_interval(ranks: Floats, design: Design) -> tuple[float, float, float, float]:
    """Kuiper's statistic, the largest error in an interval's probability; its ends and share."""
    order = np.argsort(ranks)
    ranks, shares = ranks[order], design.shares[order]
    excess = np.cumsum(shares) - ranks
    size = float(excess.max() - (excess - shares).min())
    low, high = np.sort(ranks[[excess.argmax(), (excess - shares).argmin()]]).round(2).tolist()
    return size, low, high, float(shares @ ((low <= ranks) & (ranks <= high)))


def _verb(fault: str) -> str:
    return "have the wrong shape" if fault == "shape" else f"are too {fault}"


def _strongest_of(p_value: float, tests: int) -> float:
    return 1.0 if p_value >= 1 else float(-np.expm1(tests * np.log1p(-p_value)))


def _width(sign: float) -> str:
    return "narrow" if sign > 0 else "wide"


def _correlation(moments: Floats, j: int, k: int) -> float:
    scale = np.sqrt(moments[j, j] * moments[k, k])
    return float(np.clip(moments[j, k] / scale, -1, 1)) if scale else 0.0
