"""Files in groups of bounded size."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def in_batches(sized: Iterable[tuple[Item, int]], *, most_items: int, most_bytes: int) -> Iterator[list[Item]]:
    """The items in their order. One that is larger than `most_bytes` is a batch of its own."""
    batch: list[Item] = []
    total = 0
    for item, size in sized:
        if batch and (total + size > most_bytes or len(batch) == most_items):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch
