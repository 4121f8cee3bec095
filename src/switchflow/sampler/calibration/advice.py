"""What to try next, for a model that has failed its check."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from switchflow.sampler.calibration.report import Calibration

# Nats per row by which these rows must score worse than the fit's own, to be unlike them.
_CLEAR_LOSS = 0.1
_MANY_OUTSIDE = 0.05
_FEW_ROWS = 2_000


def advise(result: Calibration, record: Mapping[str, Any], outside: float) -> Iterator[str]:
    """Steps, likeliest first, from the flaws, the fit's `record` and the share of new contexts.

    The recorded score tells two causes apart. If these rows score as the fit's held-out rows did,
    the model is too crude for both. If they score worse, they are unlike those rows.
    """
    faults = {flaw.fault for flaw in result.flaws}
    if "support" in faults:
        yield (
            "If such values can occur, fit again with wider bounds. If a column was taken for a "
            "grid or for a few levels (see `switchflow info`), set its encoding to 'continuous'."
        )
    if not faults - {"support"}:
        return
    recorded = record.get("held_out_nll")
    if recorded is None and "effective_rows" in record:
        # A joint model has no recorded score for each of its questions.
        yield from _for_a_crude_model(result, record)
        return
    if recorded is None:
        yield "The model was not fitted to rows: compare what it was built from with these rows."
        return
    scores = f"These rows score {result.nll:.2f} and the fit's own held-out rows {recorded:.2f}"
    margin = np.fmax(3 * result.nll_error, _CLEAR_LOSS)
    if outside > _MANY_OUTSIDE:
        yield f"{outside:.0%} of the contexts are outside the training range: fit on such rows."
    if "wide" in faults and record.get("groups") and result.nll < recorded:
        yield (
            f"{scores}, for which it held out {record['groups']}. If you ask about the same groups "
            f"that it was fitted on, give the group as a category, or fit with groups=False."
        )
    elif result.nll > recorded + margin and "narrow" in faults:
        yield (
            f"{scores}, so it may have learnt its rows by heart. If they come in subjects, sites, "
            f"days or chains, name those with groups= (--groups), and fit again."
        )
    if abs(result.nll - recorded) > margin or faults & {"low", "high"}:
        yield (
            f"{scores}. Look for a change of units, time, population or weights between the two "
            f"tables, and fit on rows like these, or add what changed to the context."
        )
    if abs(result.nll - recorded) <= margin:
        yield from _for_a_crude_model(result, record)


def _for_a_crude_model(result: Calibration, record: Mapping[str, Any]) -> Iterator[str]:
    rows = record.get("effective_rows", record.get("rows", np.inf))
    if rows < _FEW_ROWS:
        yield f"The fit had {rows:,.0f} effective rows: more would help most. Also try effort=3."
    else:
        yield "Train for longer, with effort=3 (--effort 3); failing that, on more rows."
    for flaw in result.flaws:
        if (flaw.test, flaw.fault) == ("target", "shape"):
            yield (
                f"Look at a histogram of {flaw.subject}. Declare its bounds if it has any, or set "
                f"its encoding: 'log' for a skewed one, 'heavy' for long tails, 'grid' if rounded."
            )
            break
    if any(flaw.test == "context" for flaw in result.flaws):
        yield (
            "Make the context easier to read: set the encoding of a numeric code to 'category', "
            "add the ratio or product that matters, and leave out columns that say nothing."
        )
