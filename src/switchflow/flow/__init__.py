"""Controls, their file format and the exact blocks."""

from switchflow.flow import blocks
from switchflow.flow.control import Control, concatenate

__all__ = ["Control", "blocks", "concatenate"]
