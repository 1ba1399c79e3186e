"""Benchmarks of `cluttergen.render`: its labels, its speed and its memory."""
