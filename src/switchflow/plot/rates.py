"""Errors against the number of pieces, on logarithmic axes."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from switchflow.plot.figures import DATA, MODEL, panels, set_title

if TYPE_CHECKING:
    from switchflow.constructions.convergence import Convergence

_BOUNDS = (("bound (3.17)", "-."), ("(3.17) without Gronwall's factor", ":"))


def convergence(study: "Convergence", bound: bool = False) -> Figure:
    """The L^p and TV errors of `switchflow.convergence`, beside a line of the predicted slope.

    Bars are two sampling errors long on each side.

    Args:
        bound: For method "maurey" and p = 2, draw the bound of Theorem 1.2's proof as well.
    """
    pieces, first = study.pieces, study.results[0]
    if bound and (study.field is None or first.error.p != 2):
        raise ValueError("the bound of Theorem 1.2 is for method='maurey' and p=2")
    figure, axes = panels(1, 2, (9, 3.8))
    for ax, name, label in zip(
        axes[0], ("lp", "tv"), (f"$L^{{{first.error.p:g}}}$", "TV"), strict=True
    ):
        errors, bars = study.errors(name), 2 * study.errors(f"{name}_stderr")
        measured = f"measured, slope {study.slope(name):.2f}"
        ax.errorbar(pieces, errors, bars, color=MODEL, marker="o", label=measured)
        if (shown := errors * pieces > 0).any():
            line = pieces[shown] ** study.predicted_slope
            line *= np.exp(np.log(errors[shown] / line).mean())
            predicted = f"predicted slope {study.predicted_slope:.2f}"
            ax.loglog(pieces[shown], line, "--", color=DATA, label=predicted)
        ax.set(xlabel="pieces", ylabel=f"{label} error")
    if bound and study.field is not None:
        curves = np.transpose([study.field.error_bounds(int(n)) for n in pieces])
        for curve, (label, style) in zip(curves, _BOUNDS, strict=True):
            finite = np.isfinite(curve).any()
            axes[0, 0].plot(
                pieces, curve, style, color="0.3", label=label + ": overflows" * (not finite)
            )
    for ax in axes[0]:
        ax.legend(fontsize="small")
    set_title(figure, f"Convergence of method {first.method}")
    return figure
