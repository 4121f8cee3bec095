"""Section 1.2.1 of the paper: neither error bounds the other.

python -m examples.lp_versus_tv
"""

import numpy as np

import switchflow as sf


def rounding(cells: int) -> tuple[float, float]:
    """Rounding down to a grid moves points little, and leaves all mass on the grid's points.

    No flow rounds, so this one crushes each cell into its first thousandth. As that share tends to
    zero, the TV error tends to the 2 of the paper's example.
    """
    starts, share = np.arange(cells) / cells, 1e-3
    knots = np.column_stack([starts, starts + (1 - share) / cells]).ravel()
    images = np.column_stack([starts, starts + share / cells]).ravel()
    control = sf.blocks.profile(np.append(knots, 1), np.append(images, 1))
    error = sf.measure(lambda x: x, control, (0, 1))
    return error.lp, error.tv


def wiggle(cells: int, alpha: float = 0.1) -> tuple[float, float]:
    """x + alpha h sin(2 pi x / h) tends to the identity with h, but the TV error stays 4 alpha."""

    def phi(x: np.ndarray) -> np.ndarray:
        return x + alpha / cells * np.sin(2 * np.pi * cells * x)

    error = sf.measure(phi, sf.Control.identity(1), (0, 1))
    return error.lp, error.tv


def two_transports(correlation: float = 0.8) -> tuple[float, float]:
    """Brenier's map and Knothe and Rosenblatt's push one normal law onto the same other one."""
    covariance = np.array([[1, correlation], [correlation, 1]])
    variances, axes = np.linalg.eigh(covariance)
    brenier, triangular = axes * np.sqrt(variances) @ axes.T, np.linalg.cholesky(covariance)

    def normal(x: np.ndarray) -> np.ndarray:
        return np.exp(-(x**2).sum(axis=1) / 2)

    error = sf.measure(lambda x: x @ brenier.T, sf.blocks.affine(triangular), [(-7, 7)] * 2, normal)
    return error.lp, error.tv


if __name__ == "__main__":
    print(f"{'':32}L2 error  TV error")
    for example in rounding, wiggle:
        for cells in 10, 100, 1000:
            print(
                "{:32}{:8.5f}  {:8.5f}".format(
                    f"{example.__name__}, h = 1/{cells}", *example(cells)
                )
            )
    print("{:32}{:8.5f}  {:8.5f}".format("Brenier and Knothe-Rosenblatt", *two_transports()))
