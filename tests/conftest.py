import os

# The tests' time goes into compiling, for inputs too small to gain from LLVM's optimiser.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import pytest


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
