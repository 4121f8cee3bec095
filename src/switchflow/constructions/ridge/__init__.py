"""Smooth ridge layers, fitted in closed loop and then cut into pieces. The error falls like 1/N."""

import numpy as np

from switchflow.constructions.problem import Family, Problem
from switchflow.constructions.ridge.budget import Ladder, spend
from switchflow.constructions.stages import split, staged_family

_POINTS = 2**14


def family(problem: Problem) -> Family:
    """Layers are fitted as budgets call for them, and kept for the next budget."""
    stages, rng = split(problem, _POINTS), np.random.default_rng(problem.seed)
    ladders = [Ladder(stage, rng) for stage in stages]
    return staged_family("ridge", problem.dim, stages, lambda knots: spend(ladders, knots), rate=1)
