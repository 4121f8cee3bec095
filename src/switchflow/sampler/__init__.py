"""`Sampler`: column encodings around a conditional control; calibration."""
