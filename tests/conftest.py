import os
from pathlib import Path

import jax
import pytest

from jaxcde.engine.compiling import HASTE

# The tests' time goes into compiling, for inputs too small to gain from LLVM's optimiser.
os.environ.setdefault("XLA_FLAGS", " ".join(f"--{k}={v}".lower() for k, v in HASTE.items()))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(autouse=True)
def _few_programs():
    """Each compiled program maps memory, and Linux stops a process at 65,530 maps."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_text().count("\n") > 35_000:
        jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
