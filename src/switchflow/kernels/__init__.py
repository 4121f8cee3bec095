"""Compiled loops over pieces, and their threads. The only room that imports Numba."""
