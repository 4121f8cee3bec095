"""Pictures of samplers and controls, drawn with Matplotlib and readable in grey.

Each function returns its figure or animation: change it, show it, or write it with `save`.
"""

from switchflow.extras import extra

with extra("plot", "matplotlib"):
    from switchflow.plot.controls import grid, weights
    from switchflow.plot.figures import save
    from switchflow.plot.marginals import corner
    from switchflow.plot.motion import animate
    from switchflow.plot.outputs import predictive
    from switchflow.plot.quantiles import bands
    from switchflow.plot.ranks import calibration
    from switchflow.plot.rates import convergence

__all__ = [
    "animate",
    "bands",
    "calibration",
    "convergence",
    "corner",
    "grid",
    "predictive",
    "save",
    "weights",
]
