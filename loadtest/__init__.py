"""Load tests, the lab, fault drills and benchmarks. Deliberately unsafe code exists only here."""
