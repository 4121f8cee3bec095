"""Choosing each column's encoding from a sample of the training rows."""
