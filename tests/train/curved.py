"""A table that regressions alone do not explain, and ways to compare its models."""

import numpy as np
import pandas as pd


def curved(rows, seed=0):
    rng = np.random.default_rng(seed)
    (y, a, b), kind = rng.normal(size=(3, rows)), rng.integers(3, size=rows)
    targets = {"a": np.sin(2 * y) + a / 2 + kind, "b": a * y + b / 2}
    return pd.DataFrame(targets | {"y": y, "kind": np.array(["p", "q", "r"])[kind]})


def score(model):
    """The mean log density of new rows."""
    rows = curved(5000, seed=99)
    return model.log_prob(rows[rows.y.abs() < 2.5]).mean()


def write_sorted(table, folder, cuts):
    """Parquet files that hold the table in the order of its first target, cut at these rows."""
    folder.mkdir()
    ordered = table.sort_values("a", ignore_index=True)
    for index, (first, last) in enumerate(zip([0, *cuts], [*cuts, len(table)], strict=True)):
        ordered[first:last].to_parquet(folder / f"part-{index}.parquet")
