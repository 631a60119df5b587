"""The lock on one Redis, Sentinel or Cluster."""
