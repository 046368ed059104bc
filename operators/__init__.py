"""One MONAI Deploy operator per stage of the job. Importing this package readies the process for Holoscan."""

import os
import resource

from pgssd.runtime.cuda_runtime import preload

_STACK_BYTES = 32 * 2**20

_soft, _hard = resource.getrlimit(resource.RLIMIT_STACK)
if 0 <= _soft < _STACK_BYTES and not 0 <= _hard < _STACK_BYTES:  # no limit is -1
    resource.setrlimit(resource.RLIMIT_STACK, (_STACK_BYTES, _hard))
os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "ERROR")
preload()
