"""Health checks, heartbeats and metrics."""
