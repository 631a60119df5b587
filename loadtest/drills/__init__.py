"""Fault drills: inject one real fault during a sale under load, then check the invariants. Start at `run`."""
