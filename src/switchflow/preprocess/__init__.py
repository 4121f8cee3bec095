"""Choosing the encodings of a table's columns."""
