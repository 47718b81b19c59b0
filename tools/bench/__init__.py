"""Benchmarks. Each measures Steadyhand and a peer implementation in the same run."""
