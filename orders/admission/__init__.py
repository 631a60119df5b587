"""Admission policy: passes, rate limits, the proof-of-work challenge and the waiting room."""
