"""The benchmarks of tactile_explorer."""
