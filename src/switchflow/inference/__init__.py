"""Posteriors and evidences from a likelihood, by adaptive importance sampling with flows."""
