"""Comparing denoisers on simulated studies with a known truth."""
