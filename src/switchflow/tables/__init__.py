"""Frames and table files, whole or in batches, to named arrays and back."""
