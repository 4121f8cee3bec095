"""Fit a simulated table and draw from it: how was a ball thrown, given where it landed?

python examples/demo.py [FOLDER]
"""

import csv
import sys
from pathlib import Path

import numpy as np

import switchflow as sf
from switchflow import plot

DRAG = {"tennis": 0.02, "shot": 0.001}
BOUNDS = {"speed": (5, 30), "angle": (5, 85)}


def throws(count: int, seed: int) -> dict[str, np.ndarray]:
    """Speeds in m/s, angles in degrees, and the distance in m, measured to about 3%."""
    rng = np.random.default_rng(seed)
    speed, angle = (rng.uniform(*ends, count) for ends in BOUNDS.values())
    ball = rng.choice(list(DRAG), count)
    drag = np.array([DRAG[name] for name in ball])
    in_vacuum = speed**2 * np.sin(np.radians(2 * angle)) / 9.81
    distance = np.log1p(drag * in_vacuum) / drag * np.exp(0.03 * rng.standard_normal(count))
    return {"ball": ball, "speed": speed, "angle": angle, "distance": distance}


def write(path: Path, columns: dict[str, np.ndarray]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write(folder / "throws.csv", throws(10_000, seed=0))
    write(folder / "new_throws.csv", throws(1_000, seed=1))

    print("Fitting speed and angle given the ball and the distance. A first run also compiles.")
    model = sf.fit(folder / "throws.csv", given=["ball", "distance"], bounds=BOUNDS)
    model.save(folder / "model.npz")
    print(sf.check(model, folder / "new_throws.csv").verdict)

    landed = {"ball": "tennis", "distance": 20}
    draws = model.sample(10_000, given=landed, seed=0)
    write(folder / "draws.csv", dict(zip(model.target_names, draws.T, strict=True)))
    plot.save(plot.corner(model, landed), folder / "corner.png")
    print(f"""
In {folder.resolve()}:
  throws.csv, new_throws.csv  the simulated tables, to fit and to check
  model.npz                   the model
  draws.csv, corner.png       10,000 ways in which a tennis ball lands 20 m away""")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo"))
