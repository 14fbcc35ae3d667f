import os

import jax
import pytest

# The tests' time goes into compiling, for inputs too small to gain from LLVM's optimiser.
FLAGS = "--xla_backend_optimization_level=0"
FLAGS += " --xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11))
os.environ.setdefault("XLA_FLAGS", FLAGS)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
