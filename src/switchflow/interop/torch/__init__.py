"""Samplers as PyTorch modules, controls as transforms, and embedding networks."""

from switchflow.extras import extra

with extra("torch", "torch"):
    from switchflow.interop.torch.embedding import fit_embedding
    from switchflow.interop.torch.flow import Flow
    from switchflow.interop.torch.transform import ControlTransform

__all__ = ["ControlTransform", "Flow", "fit_embedding"]
