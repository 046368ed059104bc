"""Choosing where networks run."""

import re

import torch

from pgssd.errors import Refusal


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is the GPU if there is one, and otherwise the CPU."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        return torch.device("cuda" if count else "cpu")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise Refusal(f"There is no device {name!r}. Give --device auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= count:
        raise Refusal(f"There is no device {name}: torch finds {count} GPUs. Give --device cpu or auto.")
    return device
