"""Maximum likelihood. It needs PyTorch; the `Sampler` that it returns does not."""
