"""Payments, refunds and their providers."""
