"""A real NVIDIA card, for the tests that CI cannot run.

`BOINCWRAP_TEST_CUDA_PREFIX` names a conda environment whose torch can use this machine's card.
"""

import os
from pathlib import Path

import pytest

VARIABLE = "BOINCWRAP_TEST_CUDA_PREFIX"
ASSIGNED = {"gpu_type": "NVIDIA", "gpu_device_num": 0}  # as `init_data.xml` says it

needed = pytest.mark.skipif(
    not os.environ.get(VARIABLE), reason=f"this test needs a GPU, and an environment in ${VARIABLE}"
)


def prefix():
    return Path(os.environ[VARIABLE]).absolute()
