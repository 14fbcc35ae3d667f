"""Several devices: each holds all the rows, and takes its share of the queries."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

WHOLE = PartitionSpec()


def home(*trees: Any) -> NamedSharding | None:
    """Whole copies on the mesh of the first concrete array that has one."""
    for leaf in jax.tree.leaves(trees, is_leaf=lambda node: isinstance(node, list | dict)):
        concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
        if concrete and isinstance(leaf.sharding, NamedSharding):
            mesh = leaf.sharding.mesh
            if jax.sharding.get_abstract_mesh().empty:  # Closures may not hold explicit ones.
                mesh = Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))
            return NamedSharding(mesh, WHOLE)
    return None


def replicated(array: Any) -> Any:
    """A sharded array in whole on each of its devices, and so in every process."""
    if isinstance(array, jax.core.Tracer):
        sharding = jax.typeof(array).sharding
        split = any(sharding.spec)  # Only explicit axes show in a type.
        return jax.sharding.reshard(array, NamedSharding(sharding.mesh, WHOLE)) if split else array
    if (sharding := home(array)) is None:
        return array
    with jax.ensure_compile_time_eval():
        return jax.device_put(array, sharding)


def _mesh_of(*trees: Any) -> Any:
    """The mesh of these arrays, if it has several devices that are ours to use."""
    mesh = max((jax.typeof(a).sharding.mesh for a in jax.tree.leaves(trees)), key=lambda m: m.size)
    taken = mesh.manual_axes or jax.sharding.get_abstract_mesh().manual_axes
    return None if taken or mesh.size < 2 else mesh


def sharded_map(function: Callable[[Any, Any], Any], shared: Any, items: Any) -> Any:
    """`function(shared, items)`, with each device that holds those taking a part of the items."""
    mesh, total = _mesh_of(shared, items), len(jax.tree.leaves(items)[0])
    if mesh is None or total < 2:
        return function(shared, items)
    size = -(-total // mesh.size)

    def part(shared: Any, items: Any) -> Any:
        chosen = jnp.minimum(lax.axis_index(mesh.axis_names) * size + jnp.arange(size), total - 1)
        out = function(shared, jax.tree.map(lambda leaf: leaf[chosen], items))
        return jax.tree.map(lambda a: lax.all_gather(a, mesh.axis_names, tiled=True)[:total], out)

    mapped = jax.shard_map(part, mesh=mesh, in_specs=WHOLE, out_specs=WHOLE, check_vma=False)
    return mapped(shared, items)
