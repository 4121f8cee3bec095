"""Models of one numeric target x given a frame y, each at its defaults.

Each imports its package as it is fitted, since no one environment holds them all. `sample` gives
(rows, draws).
"""

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder


def _labels(y: pd.DataFrame) -> list[str]:
    return list(y.select_dtypes(exclude="number"))


def _as_numbers(y: pd.DataFrame) -> ColumnTransformer:
    """Labels become one-hot, and a gap becomes the median and an indicator."""
    return make_column_transformer(
        (OneHotEncoder(sparse_output=False), _labels(y)),
        remainder=SimpleImputer(strategy="median", add_indicator=True),
    ).fit(y)


class Switchflow:
    def __init__(self, x: pd.Series, y: pd.DataFrame, groups: bool | None = None) -> None:
        import switchflow as sf

        self.model, self.target = sf.fit(x.to_frame(), y, groups=groups), x.name

    def sample(self, n: int, y: pd.DataFrame, seed: int) -> np.ndarray:
        return self.model.sample(n, y, seed)[self.target].to_numpy().reshape(-1, n)


class Treeffuser:
    def __init__(self, x: pd.Series, y: pd.DataFrame) -> None:
        import treeffuser

        self.types = y[_labels(y)].astype("category").dtypes.to_dict()
        self.model = treeffuser.Treeffuser(seed=0, n_jobs=1).fit(y.astype(self.types), x)

    def sample(self, n: int, y: pd.DataFrame, seed: int) -> np.ndarray:
        # Under a seed, each of its batches would start from the same noise. So there is one batch.
        return self.model.sample(y.astype(self.types), n, n_parallel=n, seed=seed).T


class NGBoost:
    def __init__(self, x: pd.Series, y: pd.DataFrame) -> None:
        from ngboost import NGBRegressor

        self.encoder, self.model = _as_numbers(y), NGBRegressor(verbose=False, random_state=0)
        self.model.fit(self.encoder.transform(y), x.to_numpy(float))

    def sample(self, n: int, y: pd.DataFrame, seed: int) -> np.ndarray:
        normal = self.model.pred_dist(self.encoder.transform(y))
        return np.random.default_rng(seed).normal(normal.loc, normal.scale, (n, len(y))).T


class QuantileForest:
    LEVELS = (np.arange(500) + 0.5) / 500

    def __init__(self, x: pd.Series, y: pd.DataFrame) -> None:
        from quantile_forest import RandomForestQuantileRegressor

        self.encoder, self.model = _as_numbers(y), RandomForestQuantileRegressor(random_state=0)
        self.model.fit(self.encoder.transform(y), x)

    def sample(self, n: int, y: pd.DataFrame, seed: int) -> np.ndarray:
        quantiles = self.model.predict(self.encoder.transform(y), list(self.LEVELS))
        levels = np.random.default_rng(seed).integers(len(self.LEVELS), size=(len(y), n))
        return np.take_along_axis(quantiles, levels, axis=1)


REGRESSORS = {
    "switchflow": Switchflow,
    "treeffuser": Treeffuser,
    "ngboost": NGBoost,
    "quantile-forest": QuantileForest,
}
