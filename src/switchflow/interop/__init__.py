"""Adapters to PyTorch, sbi, scikit-learn and ONNX. Each module imports its own library."""
