"""Threads, worker processes, progress and atomic writes."""
