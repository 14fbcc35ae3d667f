"""Which back end runs a sum, and how a batch of sums is run."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcde.engine import nearby, wide, xla
from jaxcde.engine.devices import sharded_map
from jaxcde.engine.lattice import FEWEST_ROWS
from jaxcde.engine.problem import Problem, Terms
from jaxcde.engine.tiles import length, map_tiles, tile_size, vmap_in_tiles

ENGINES = ("auto", "xla", "mosaic", "lattice")
MOSAIC_ROWS = 4096  # Fewer queries leave most of the chip idle.
MOSAIC_COLUMNS = 128  # Of a wide pair. More would not fit in shared memory.
STREAM_SIZE = 6144  # A smaller search would not win back the longer compilation.
PADDED_STREAM_SIZE = 1024  # A padded one would, since streams skip the padding.
FEWEST_BATCHED = 8  # So would this many problems under `vmap`, whose queries make one long vector.
BATCHED_TILES = 4


def exact_rows() -> int:
    """The most rows whose exact loss takes about half a second."""
    return 2**15 if jax.default_backend() == "cpu" else 2**20


def searched_rows() -> int:
    """The most rows whose search sums over all pairs at every step."""
    return exact_rows() // 8


def learned_rows() -> int:
    """The most rows that the search of a learned model sees."""
    return min(exact_rows(), 2**18)


def lattice_pays(rows: int, pairs: float, axes: int, nodes: int) -> bool:
    """Whether a lattice of so many smooth axes and nodes beats an exact sum over so many pairs."""
    least = FEWEST_ROWS * (1 if jax.default_backend() == "cpu" else 8) * (8 if axes > 2 else 1)
    return rows > least and pairs >= max(least**2, 128 * nodes)


def mosaic_obstacle(problem: Problem) -> str | None:
    """Why the Mosaic kernel cannot run this problem, if it cannot."""
    if jax.__version_info__ < (0, 11):
        return "it needs JAX 0.11 or newer"
    if any(leaf.dtype != jnp.float32 for leaf in jax.tree.leaves((problem.queries, problem.rows))):
        return "it runs in float32 only"
    columns = problem.rows[0].shape[1] if wide.applies(problem) else 0
    if columns > MOSAIC_COLUMNS or not _in_vectors(wide.narrow(problem) if columns else problem):
        return "the model has too many columns or levels for it"
    return None


def _in_vectors(problem: Problem) -> bool:
    return all(leaf.ndim == 1 for leaf in jax.tree.leaves((problem.queries, problem.rows)))


def on_hopper() -> bool:
    device = jax.devices()[0]
    return "NVIDIA" in device.device_kind and float(device.compute_capability) >= 9


def _mosaic_sweep(problem: Problem) -> Any:
    from jaxcde.engine import mosaic, mosaic_wide  # Pallas is slow to import.

    return (mosaic_wide if wide.applies(problem) else mosaic).sweep(problem)


def _uses_mosaic(problem: Problem) -> bool:
    obstacle = mosaic_obstacle(problem)
    if problem.engine == "mosaic" and obstacle:
        raise ValueError(f'engine="mosaic" cannot be used: {obstacle}. Pass engine="auto".')
    if problem.engine == "auto":
        # The kernel for a wide pair has not run on hardware, so only its name selects it.
        proven = not (obstacle or wide.applies(problem))
        return proven and length(problem.queries) >= MOSAIC_ROWS and on_hopper()
    return problem.engine == "mosaic"


def _xla_sweep(problem: Problem) -> Any:
    if wide.applies(problem):
        return wide.sweep(problem)
    least = STREAM_SIZE if problem.count is None else PADDED_STREAM_SIZE
    large = min(length(problem.queries), length(problem.rows)) > least or problem.batched
    on_cpu = jax.default_backend() == "cpu"
    return (xla.stream if _in_vectors(problem) and large and on_cpu else xla.sweep)(problem)


def _sums(problem: Problem) -> list[Terms]:
    sweep: Any
    if not _uses_mosaic(problem):
        sweep = _xla_sweep
    elif not on_hopper():  # It was named, to be lowered or interpreted.
        sweep = _mosaic_sweep
    else:  # This computation may yet run on the CPU.
        sweep = functools.partial(lax.platform_dependent, cuda=_mosaic_sweep, default=_xla_sweep)
    if wide.applies(problem):
        return wide.solve(problem, sweep)
    return xla.repair(problem, xla.unshifted(sweep(problem)))


def _run(problem: Problem) -> list[Terms]:
    def part(problem: Problem, queries: Any) -> list[Terms]:
        return _sums(problem.restricted(queries))

    out = []
    sums = (
        nearby.sums(problem)
        if problem.shortlist
        else sharded_map(part, problem, problem.labelled())
    )
    for shift, values in sums:
        # A first sum of size 1 keeps derivatives of ratios and logarithms in range.
        size = jnp.where(values[0] == 0, 1, jnp.abs(values[0]))
        out.append(Terms(shift + jnp.log(size), [(value.T / size).T for value in values]))
    return out


def _at_once(problem: Problem) -> int:
    pairs = length(problem.queries) * length(problem.rows)
    return 1 if problem.shortlist or _uses_mosaic(problem) else BATCHED_TILES * tile_size() // pairs


def _together(problems: Problem, count: int) -> list[Terms]:
    many = length(problems.rows) >= FEWEST_BATCHED
    return map_tiles(jax.vmap(_run), problems.replace(batched=many), count)


run = vmap_in_tiles(_run, _at_once, _together)
