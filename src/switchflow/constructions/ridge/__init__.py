"""Smooth ridge layers, fitted in closed loop and then cut into pieces. The error falls like 1/N."""

import numpy as np

from switchflow.constructions.problem import Built, Problem
from switchflow.constructions.ridge.budget import Ladder, spend
from switchflow.constructions.stages import search_stages, split

_POINTS = 2**14


def build(problem: Problem, pieces: int | None, tol: float | None) -> Built:
    """The fewest pieces that meet `tol`, or without it the best control within `pieces`."""
    stages, rng = split(problem, _POINTS), np.random.default_rng(problem.seed)
    ladders = [Ladder(stage, rng) for stage in stages]
    return search_stages(
        problem, "ridge", stages, lambda knots: spend(ladders, knots), pieces, tol, rate=0.9
    )
