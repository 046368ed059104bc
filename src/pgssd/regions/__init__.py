"""Measurements in the regions that a user has drawn, and their tables."""
