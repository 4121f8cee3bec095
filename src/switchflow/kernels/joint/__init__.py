"""The loops of the joint model: its copula, its network and its one-dimensional conditionals."""
