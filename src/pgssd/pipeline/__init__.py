"""The job, its stages and its results."""
