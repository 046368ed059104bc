"""The report, as PDF."""
