import gc
import os

import jax
import pytest

from jaxcde.engine import programs

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
gc.set_threshold(100_000)  # Tracing makes many objects, and frees few.
LEVEL = "xla_backend_optimization_level"


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the tests marked `study` too")


def pytest_configure(config):
    # The older code generator compiles in half the time. Later releases of JAX lack it.
    if jax.__version_info__ < (0, 11) and not config.getoption("--all"):
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


def marked(item, name):
    """A marker with arguments applies only to the cases that have one of them as a parameter."""
    case = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = {
        getattr(value, "stem", value) for value in case if isinstance(value, str | os.PathLike)
    }
    return any(not mark.args or names & set(mark.args) for mark in item.iter_markers(name))


def pytest_collection_modifyitems(config, items):
    for item in items:
        if marked(item, "study") and not config.getoption("--all"):
            item.add_marker(pytest.mark.skip(reason="a long study: `make test-all` runs it"))


@pytest.fixture(autouse=True)
def _optimiser(request, monkeypatch):
    """Most tests' time goes into compiling, for inputs too small to gain from LLVM's optimiser."""
    quick = not marked(request.node, "optimised")
    jax.config.update("jax_disable_most_optimizations", quick)
    if quick:
        monkeypatch.setitem(programs.FOR_FEW_ROWS, LEVEL, 0)


@pytest.fixture(autouse=True)
def _strict_promotion(request):
    """Users may set it, so the public calls must bear it. Private ones need not."""
    strict = not (marked(request.node, "lenient") or marked(request.node, "study"))
    with (
        jax.numpy_rank_promotion("raise" if strict else "allow"),
        jax.numpy_dtype_promotion("strict" if strict else "standard"),
    ):
        yield


@pytest.fixture
def recompile(monkeypatch):
    """For after a constant is patched, which programs that are already compiled would not see."""
    return lambda: monkeypatch.setattr(programs, "_kept", type(programs._kept)())


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
