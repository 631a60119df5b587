"""Temporary servers and test data, shared by the tests, the lab, the drills and the benchmarks."""
