"""Races the samples against the fastest peers. See docs/benchmarks.md."""
