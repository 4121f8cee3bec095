"""Domains, densities and target maps, and how far a flow is from a map."""
