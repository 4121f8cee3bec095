"""Posteriors from a simulator: its likelihood is learnt, round by round, near the observation."""
