"""`check`: whether a sampler's stated probabilities hold on rows that it has not seen."""

from switchflow.sampler.calibration.checking import check
from switchflow.sampler.calibration.flaws import Finding
from switchflow.sampler.calibration.report import Calibration

__all__ = ["Calibration", "Finding", "check"]
