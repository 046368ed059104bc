"""Training in several processes, as torchrun starts them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import distributed

from pgssd.models.devices import choose_device


@dataclass(frozen=True)
class Processes:
    """This process's device, and its rank among `count`."""

    device: torch.device
    rank: int = 0
    count: int = 1

    def wait(self) -> None:
        if self.count > 1:
            distributed.barrier()


@contextmanager
def join_processes(device_name: str) -> Iterator[Processes]:
    device = choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Processes(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    # The time-out has to outlast the preparation of a cohort.
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=6))
    try:
        yield Processes(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
