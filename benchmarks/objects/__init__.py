"""Objects that the benchmarks write as files."""
