"""Benchmarks of switchflow. `python -m benchmarks`, from the repository's root, lists them."""
