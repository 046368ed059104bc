"""What `import monai` needs where MONAI Deploy is installed."""

import ctypes
import warnings
from contextlib import suppress
from functools import cache
from importlib import metadata


@cache
def preload() -> None:
    """Load the CUDA runtime from its wheel.

    `import monai` imports Holoscan when it is installed, and Holoscan links to that library even without a GPU.
    """
    warnings.filterwarnings("ignore", message="Current stack size", category=RuntimeWarning)
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("nvidia-cuda-runtime") or ():
            if file.name == "libcudart.so.13":
                ctypes.CDLL(str(file.locate()), ctypes.RTLD_GLOBAL)
