import numpy as np
import pandas as pd
import pytest

import switchflow as sf


def patients(rows, seed):
    """Every kind of column. Only women have pregnancies, and a tenth of two columns is missing."""
    rng = np.random.default_rng(seed)
    female, age = rng.random(rows) < 0.5, rng.integers(20, 70, rows)
    height = rng.normal(178 - 14 * female, 6)
    table = pd.DataFrame(
        {
            "sex": np.where(female, "female", "male"),
            "age": age,
            "height": height,
            "weight": np.exp(rng.normal(4.3 + 0.015 * (height - 171), 0.05)),
            "pregnancies": np.where(female, rng.poisson(age / 25), np.nan),
            "cost": rng.lognormal(5, 1, rows) * (rng.random(rows) < 0.4),
            "share": rng.beta(1, 3, rows),
            "ward": np.where(
                age + rng.normal(0, 3, rows) > 50, "old", rng.choice(["a", "b"], rows)
            ),
        }
    )
    table["born"] = pd.Timestamp("2020-01-01") - pd.to_timedelta(
        365 * age + rng.integers(0, 365, rows), "D"
    )
    for name in ("weight", "ward"):
        table[name] = table[name].mask(rng.random(rows) < 0.1)
    return table


@pytest.fixture(scope="session")
def table():
    return patients(3000, 0)


@pytest.fixture(scope="session")
def fresh():
    return patients(1000, 1)


@pytest.fixture(scope="session")
def joint(table):
    return sf.fit_joint(table, bounds={"share": (0, 1)}, effort=0.5)
