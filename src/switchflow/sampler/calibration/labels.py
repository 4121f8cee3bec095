"""Tests of a target that is a label, from the same draws as the other tests.

Labels have no order of their own. A row is ranked by how common its label is among its draws, so
the counterpart of a central interval is the set of the likeliest labels.
"""

import numpy as np
from scipy import special

from switchflow.arrays import Floats
from switchflow.sampler.calibration.design import Design
from switchflow.sampler.calibration.flaws import Finding, central_coverage, target_finding
from switchflow.sampler.encodings.columns import Column


def label_finding(
    column: Column, codes: Floats, ranks: Floats, shares: Floats, design: Design
) -> Finding:
    """Whether each label is as common as the draws' `shares` say, and the likeliest as likely."""
    found = _sureness(column.name, ranks, design), _frequency(column, codes, shares, design)
    return min(found, key=lambda finding: finding.p_value).among(len(found))


def _sureness(name: str, ranks: Floats, design: Design) -> Finding:
    ranked = target_finding(name, ranks, design)
    half, most = (central_coverage(ranks, level, design) for level in (0.5, 0.9))
    fault = "narrow" if half + most < 1.4 else "wide"
    words = (
        f"the model is too {'sure' if fault == 'narrow' else 'unsure'} of {name}: the likeliest "
        f"labels that make up 50% hold {half:.0%} of the rows, and those up to 90% hold {most:.0%}"
    )
    return Finding("target", name, ranked.p_value, ranked.size, words, fault)


def _frequency(column: Column, codes: Floats, shares: Floats, design: Design) -> Finding:
    seen = codes[:, None] == np.arange(len(column.labels))
    excess, errors = design.mean(seen - shares), np.sqrt(design.shares**2 @ (shares - shares**2))
    if not design.is_simple:
        errors = np.maximum(errors, [design.error(own) for own in (seen - shares).T])
    # One row's worth is allowed, since a rare label's count is far from normal.
    scores = (abs(excess) - design.shares.max()).clip(0) / np.maximum(errors, 1e-300)
    k = int(scores.argmax())
    words = (
        f"the label {column.labels[k]!r} of {column.name} is in {design.mean(seen[:, k]):.0%} of "
        f"the rows, where the model expects {design.mean(shares[:, k]):.0%}"
    )
    p_value, fault = float(2 * special.ndtr(-scores[k])), "low" if excess[k] > 0 else "high"
    finding = Finding("target", column.name, p_value, float(abs(excess[k])), words, fault)
    return finding.among(len(column.labels) - (len(column.labels) == 2))
