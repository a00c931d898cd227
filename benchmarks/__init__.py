"""Measures the figures in docs/benchmarks.md by running the real commands: python -m benchmarks --help."""
