"""How long steps report their progress."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Called with the units of work done and their total."""


def silent(done: int, total: int) -> None:
    """Report nothing."""
