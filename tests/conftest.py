import os

import jax
import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(autouse=True)
def _optimiser(request):
    """Most tests' time goes into compiling, for inputs too small to gain from LLVM's optimiser."""
    jax.config.update("jax_disable_most_optimizations", "optimised" not in request.keywords)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
