"""Sampling, expiry, holds and erasure."""
