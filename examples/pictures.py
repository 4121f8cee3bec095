"""Draw the pictures of the manual: python -m examples.pictures [folder]"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import switchflow as sf
from examples.maps import swirl
from switchflow import plot

SQUARE = [(0, 1), (0, 1)]


def throws(rng: np.random.Generator, speed: np.ndarray) -> pd.DataFrame:
    """Balls thrown at a known speed and an unknown angle, measured with some error."""
    angle = np.pi / 2 * rng.beta(3, 3, len(speed))
    exact = speed**2 / 9.81 * np.array([np.sin(2 * angle), np.sin(angle) ** 2 / 2])
    distance, height = exact * rng.lognormal(0, 0.05, exact.shape)
    return pd.DataFrame({"distance": distance, "height": height, "speed": speed})


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    training, test = (throws(rng, rng.uniform(5, 15, rows)) for rows in (8000, 500))
    model = sf.fit(training, given="speed")
    at, same = {"speed": 10}, throws(rng, np.full(200, 10.0))
    control = sf.construct(swirl, SQUARE, pieces=1000).control
    pictures = {
        "corner.png": plot.corner(model, at, truth={"distance": 8.8, "height": 3.8}, data=same),
        "bands.png": plot.bands(model, "speed", data=test),
        "calibration.png": plot.calibration(sf.check(model, test)),
        "grid.png": plot.grid(control, SQUARE, swirl),
        "weights.png": plot.weights(sf.construct(swirl, SQUARE, pieces=100).control),
        "flow.gif": plot.animate(model, at, frames=16),
    }
    folder.mkdir(exist_ok=True)
    for name, picture in pictures.items():
        plot.save(picture, path := folder / name)
        if path.suffix == ".png":
            # A palette keeps the files small enough to commit.
            Image.open(path).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(
                path, optimize=True
            )


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "docs/images"))
