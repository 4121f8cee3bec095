"""Write the tutorial's simulated tables, as untidy as a spreadsheet that many hands have kept.

python examples/harvest.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np

SOILS = {"clay": 0.6, "loam": 1.2, "sand": -0.8}
NEXT_SEASON = """\
plot;sown;soil;nitrogen;ph
A-01;28.03.2024;loam;120,0;6,5
A-02;28.03.2024;Loam ;120,0;n/a
B-07;02.05.2024;sand;45,5;5,8
B-08;19.04.2024;clay;pending;7,1
"""


def harvest(count: int = 2000) -> list[str]:
    """The lines of a trial's log. The yield is in t/ha and the nitrogen in kg/ha."""
    rng = np.random.default_rng(0)
    day, soil = rng.integers(65, size=count), rng.choice(list(SOILS), count)
    sown = np.array([f"{year}-03-10" for year in rng.integers(2018, 2025, count)], "M8[D]") + day
    nitrogen, ph = rng.uniform(20, 180, count), rng.normal(6.5, 0.6, count)
    usual = 4 + np.array([SOILS[name] for name in soil]) + 2.5 * np.tanh(nitrogen / 90)
    crop = (usual - 0.02 * day - 0.9 * abs(ph - 6.5)) * rng.lognormal(0, 0.06, count)
    is_milling = rng.random(count) < 1 / (1 + np.exp(-(nitrogen - 100) / 30))
    lines = ["Wheat trial, all seasons", "", "plot;sown;soil;nitrogen;ph;yield;grade"]
    for i in range(count):
        cells = [
            f"P-{i:04}",
            sown[i].item().strftime("%d.%m.%Y"),
            soil[i].title() + " " if rng.random() < 0.05 else soil[i],
            f"{nitrogen[i]:.1f}".replace(".", ","),
            "n/a" if rng.random() < 0.3 else f"{ph[i]:.1f}".replace(".", ","),
            "" if rng.random() < 0.01 else f"{crop[i]:.2f}".replace(".", ","),
            "milling" if is_milling[i] else "feed",
        ]
        lines.append(";".join(cells))
    return lines


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "harvest.csv").write_text("\n".join(harvest()) + "\n")
    (folder / "next.csv").write_text(NEXT_SEASON)
