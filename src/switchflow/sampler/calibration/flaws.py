"""Tests of the ranks. Each gives the evidence for a flaw, its size, and words for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from switchflow.arrays import Floats
from switchflow.sampler.calibration.ranks import Ranks

# Neyman's smooth test: polynomial 1 sees a shift, 2 the spread, and the others the shape.
_DEGREE = 10


@dataclass(frozen=True)
class Finding:
    """The result of one test.

    Attributes:
        test: "target", "joint", "dependence", "context", or "support" if some rows are impossible.
        subject: The columns that it is about.
        p_value: The chance of so much evidence if the model is right, allowing for all the tests.
        size: How far off a stated probability is, such as 0.07 where 90% intervals hold 83%.
        words: What is wrong, if the evidence is believed.
    """

    test: str
    subject: str
    p_value: float
    size: float
    words: str

    def among(self, tests: int) -> "Finding":
        """The same finding as the strongest of so many, by Šidák's correction."""
        return replace(self, p_value=_strongest_of(self.p_value, tests))


def polynomials(ranks: Floats, degree: int) -> Floats:
    """Legendre polynomials 1 to `degree`, in a new last axis: orthonormal under uniform ranks."""
    values = np.polynomial.legendre.legvander(2 * ranks - 1, degree)
    return np.multiply(values, np.sqrt(2 * np.arange(degree + 1) + 1))[..., 1:]


def central_coverage(ranks: Floats, level: float) -> Floats:
    """The share of rows inside the central interval of this level."""
    return np.mean(abs(ranks - 0.5) <= level / 2, axis=0)


def target_finding(name: str, ranks: Floats) -> Finding:
    """Whether one target's ranks are uniform."""
    part, sign, p_value, size = _uniformity(ranks)
    if part == 0:
        words = (
            f"the draws of {name} are too {'low' if sign > 0 else 'high'}: "
            f"{np.mean(ranks < 0.5):.0%} of the rows lie below the model's median"
        )
    else:
        fault = "have the wrong shape" if part == 2 else f"are too {_width(sign)}"
        words = (
            f"the draws of {name} {fault}: 50% intervals hold {central_coverage(ranks, 0.5):.0%} "
            f"of the rows, and 90% intervals {central_coverage(ranks, 0.9):.0%}"
        )
    return Finding("target", name, p_value, size, words)


def joint_finding(ranks: Floats) -> Finding:
    """Expected coverage: whether highest-density regions hold their share of the rows."""
    part, sign, p_value, size = _uniformity(ranks)
    fault = f"are too {_width(sign)}" if part == 0 else "have the wrong shape"
    words = (
        f"the densest regions {fault}: 50% regions hold {np.mean(ranks <= 0.5):.0%} of the rows, "
        f"and 90% regions {np.mean(ranks <= 0.9):.0%}"
    )
    return Finding("joint", "all targets", p_value, size, words)


def dependence_finding(names: Sequence[str], ranks: Ranks) -> Finding:
    """Whether each pair of targets has the same rank correlation in the rows as in the draws."""
    pairs = np.triu_indices(len(names), 1)
    scores = abs(ranks.products - ranks.expected) / np.sqrt(np.maximum(ranks.variance, 1e-12))
    j, k = (int(axis[scores[pairs].argmax()]) for axis in pairs)
    found, stated = (_correlation(moments, j, k) for moments in (ranks.products, ranks.expected))
    # Sheppard: two normal variables are on one side of their medians with chance 1/2 + asin(r)/pi.
    size = float(abs(np.arcsin(found) - np.arcsin(stated)) / np.pi)
    subject = f"{names[j]} and {names[k]}"
    words = (
        f"{subject} move together wrongly: at a given context their rank correlation is "
        f"{found:.2f} in the rows and {stated:.2f} in the draws"
    )
    p_value = float(special.chdtrc(1, scores[j, k] ** 2))
    return Finding("dependence", subject, p_value, size, words).among(len(pairs[0]))


def _uniformity(ranks: Floats) -> tuple[int, float, float, float]:
    """The part that departs most (0 shift, 1 spread, 2 shape), its sign, its p-value, and the size.

    The size is Kuiper's statistic: the largest error in the probability of an interval of ranks.
    """
    scores = polynomials(ranks, _DEGREE).sum(axis=0) / np.sqrt(len(ranks))
    squares = np.array([scores[0] ** 2, scores[1] ** 2, (scores[2:] ** 2).sum()])
    freedom = np.array([1, 1, _DEGREE - 2])
    p_values = special.chdtrc(freedom, squares)
    # A large shift or a wrong spread also bends the higher polynomials, and is the plainer word.
    plain = int(squares[1] > 2 * squares[0])
    part = plain if p_values[plain] < max(p_values[2], 1e-6) else 2
    gaps = np.sort(ranks) - (np.arange(len(ranks)) + 0.5) / len(ranks)
    size = float(np.ptp(gaps) + 1 / len(ranks))
    return part, float(scores[plain]), _strongest_of(float(p_values.min()), 3), size


def _strongest_of(p_value: float, tests: int) -> float:
    return 1.0 if p_value >= 1 else float(-np.expm1(tests * np.log1p(-p_value)))


def _width(sign: float) -> str:
    return "narrow" if sign > 0 else "wide"


def _correlation(moments: Floats, j: int, k: int) -> float:
    scale = np.sqrt(moments[j, j] * moments[k, k])
    return float(np.clip(moments[j, k] / scale, -1, 1)) if scale else 0.0
