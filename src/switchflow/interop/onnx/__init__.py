"""Samplers and controls as ONNX models, in standard operators and float64."""

from switchflow.extras import extra

with extra("onnx", "onnx"):
    from switchflow.interop.onnx.model import export, to_onnx

__all__ = ["export", "to_onnx"]
