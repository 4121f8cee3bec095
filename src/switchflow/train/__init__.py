"""Optimising: the network, its optimiser, the one loop, and early stopping."""
