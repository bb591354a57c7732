"""Analyses, studies and benchmarks. Run one with `python -m experiments.NAME`."""
