"""Finding the cells that do not apply: those that a whole kind of row never fills."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.sampler.encodings.columns import Category, Target
from switchflow.sampler.encodings.joint import EXEMPT, Exemption

# This many filled cells must have been due, at the rate of the most similar rows that have any.
_MISSING_CELLS = 20
# And that rate must be this share of the rate in all other rows. Below it, cells merely thin out.
_ABRUPT = 0.3


def find_exemptions(
    values: Floats, encodings: Sequence[Target | Category], order: Sequence[int]
) -> list[tuple[Exemption, ...]]:
    """Each column's rules, which read only columns before it. Their cells become `EXEMPT` in place.

    The rule that explains the most gaps is taken first, and the search goes on in the other rows.
    """
    rules: list[tuple[Exemption, ...]] = [()] * len(encodings)
    names, ranked = [encoding.name for encoding in encodings], {}
    for position, j in enumerate(order):
        filled, left = np.isfinite(values[:, j]), np.ones(len(values), dtype=bool)
        while (left & ~filled).sum() >= _MISSING_CELLS:
            found = [(0, Exemption(""))]
            for k in order[:position]:
                if k not in ranked:
                    ranked[k] = np.unique(values[:, k], return_inverse=True)
                found.append(_rule(encodings[k], *ranked[k], filled, left))
            count, rule = max(found, key=lambda pair: pair[0])
            if not count:
                break
            rules[j] += (rule,)
            left &= ~rule.holds(values[:, names.index(rule.column)])
        values[~left, j] = EXEMPT
    return rules


def _rule(
    other: Target | Category, distinct: Floats, codes: Integers, filled: Mask, left: Mask
) -> tuple[int, Exemption]:
    """The rows `left` that the values of another column exempt, and how many they are."""
    rows, cells = (np.bincount(codes, mask, len(distinct)) for mask in (left, filled))
    rate, known = cells.sum() / rows[cells > 0].sum(), np.isfinite(distinct)
    never = (cells == 0) & (rows * rate >= _MISSING_CELLS)
    along = never & (distinct == EXEMPT)
    count, rule = int(rows[along].sum()), Exemption(other.name, along=bool(along.any()))
    if other.labels:
        labels = distinct[never & known].astype(int).tolist()
        return count + int(rows[never & known].sum()), replace(rule, codes=tuple(labels))
    for end, step in {"below": 1, "above": -1}.items() if cells[known].any() else ():
        own: Any = np.array([distinct, rows, cells])[:, known][:, ::step]
        if beyond := _abrupt_end(own[1], own[2]):
            rule = replace(rule, **{end: own[0, beyond].item()})
            count += int(own[1, :beyond].sum())
    return count, rule


def _abrupt_end(rows: Floats, cells: Floats) -> int:
    """How many of the first values never have the cell, if it then sets in at once; or else 0."""
    first = int((cells > 0).argmax())
    near = slice(first, first + 1 + cells[first:].cumsum().searchsorted(_MISSING_CELLS))
    rate, usual = cells[near].sum() / rows[near].sum(), cells.sum() / rows[first:].sum()
    return first if rows[:first].sum() * rate >= _MISSING_CELLS and rate > _ABRUPT * usual else 0
