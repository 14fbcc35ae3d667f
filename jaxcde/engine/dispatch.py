"""Which back end runs a sum, and how a batch of sums is run."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxcde.engine import xla
from jaxcde.engine.problem import Problem, Terms
from jaxcde.engine.tiles import length, tile_size, vmap_in_tiles

ENGINES = ("auto", "xla", "mosaic")
MOSAIC_ROWS = 4096  # Fewer queries leave most of the chip idle.
STREAM_SIZE = 6144  # A smaller search would not win back the longer compilation.


def mosaic_obstacle(problem: Problem) -> str | None:
    """Why the Mosaic kernel cannot run this problem, if it cannot."""
    leaves = jax.tree.leaves((problem.queries, problem.rows))
    if jax.__version_info__ < (0, 11):
        return "it needs JAX 0.11 or newer"
    if any(leaf.dtype != jnp.float32 for leaf in leaves):
        return "it runs in float32 only"
    if any(leaf.ndim != 1 for leaf in leaves):
        return "the model has too many columns or levels for it"
    return None


def on_hopper() -> bool:
    device = jax.devices()[0]
    return "NVIDIA" in device.device_kind and float(device.compute_capability) >= 9


def _mosaic_sweep(problem: Problem) -> list[list[jax.Array]]:
    from jaxcde.engine import mosaic  # Pallas is slow to import.

    return mosaic.sweep(problem)


def _uses_mosaic(problem: Problem) -> bool:
    obstacle = mosaic_obstacle(problem)
    if problem.engine == "mosaic" and obstacle:
        raise ValueError(f'engine="mosaic" cannot be used: {obstacle}. Pass engine="auto".')
    if problem.engine == "auto":
        return not obstacle and length(problem.queries) >= MOSAIC_ROWS and on_hopper()
    return problem.engine == "mosaic"


def _run(problem: Problem) -> list[Terms]:
    if not _uses_mosaic(problem):
        narrow = all(leaf.ndim == 1 for leaf in jax.tree.leaves((problem.queries, problem.rows)))
        large = min(length(problem.queries), length(problem.rows)) >= STREAM_SIZE
        on_cpu = jax.default_backend() == "cpu"
        sums = (xla.stream if narrow and large and on_cpu else xla.sweep)(problem)
    elif problem.engine == "mosaic":
        sums = _mosaic_sweep(problem)
    else:  # The caller may have put this computation on the CPU.
        sums = lax.platform_dependent(problem, cuda=_mosaic_sweep, default=xla.sweep)
    out = []
    for shift, values in xla.repair(problem, sums):
        # A first sum of size 1 keeps derivatives of ratios and logarithms in range.
        size = jnp.where(values[0] == 0, 1, jnp.abs(values[0]))
        out.append(Terms(shift + jnp.log(size), [value / size for value in values]))
    return out


def _at_once(problem: Problem) -> int:
    pairs = length(problem.queries) * length(problem.rows)
    return 1 if _uses_mosaic(problem) else tile_size() // pairs


run = vmap_in_tiles(_run, _at_once)
