"""Which back end runs a sum, and how a batch of sums is run."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcde.engine import xla
from jaxcde.engine.problem import Problem, Terms
from jaxcde.engine.tiles import length, map_tiles, tile_size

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


run = jax.custom_batching.custom_vmap(_run)


@run.def_vmap
def _(size: int, batched: Any, problem: Problem) -> tuple[list[Terms], Any]:
    """Take as many problems at once as fill a tile, so that memory does not grow with the batch."""
    leaves, tree = jax.tree.flatten(problem)
    stacked = [
        leaf if flag else jnp.broadcast_to(leaf, (size, *leaf.shape))
        for leaf, flag in zip(leaves, jax.tree.leaves(batched))
    ]
    one = tree.unflatten([leaf[0] for leaf in stacked])
    count = 1 if _uses_mosaic(one) else tile_size() // (length(one.queries) * length(one.rows))
    if count <= 1:
        out = lax.map(run, tree.unflatten(stacked))
    else:
        out = map_tiles(jax.vmap(_run), tree.unflatten(stacked), count)
    return out, jax.tree.map(lambda _: True, out)
