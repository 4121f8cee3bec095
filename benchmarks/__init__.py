"""Benchmarks of switchflow. Run them as modules from the repository's root."""
