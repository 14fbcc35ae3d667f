"""Maps that hold one tile at a time, in the backward pass too."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

MAX_OUTPUT_BYTES = 2**34


def tile_size() -> int:
    """Numbers in a tile: what fits a CPU's cache, or what keeps an accelerator busy."""
    return 2**19 if jax.default_backend() == "cpu" else 2**24


def length(tree: Any) -> int:
    return jax.tree.leaves(tree)[0].shape[0]


def split(tree: Any, size: int, mode: str = "edge") -> Any:
    """Pad the leading axis and fold it into equal tiles of at most `size`."""
    total = length(tree)
    count = -(-total // max(size, 1))
    size = -(-total // count)

    def fold(leaf: jax.Array) -> jax.Array:
        padding = [(0, count * size - total)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding, mode).reshape(count, size, *leaf.shape[1:])

    return jax.tree.map(fold, tree)


def map_tiles(function: Callable[[Any], Any], items: Any, size: int) -> Any:
    """Apply a function of a batch to `size` items at a time."""
    total = length(items)
    if total <= max(size, 1):
        return function(items)
    out = lax.map(jax.checkpoint(function, prevent_cse=False), split(items, size))
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:total], out)


def patch(
    function: Callable[[Any], Any], items: Any, pending: jax.Array, answers: Any, size: int
) -> Any:
    """`answers`, with `function` of a batch of items in their place where `pending`.

    Its time follows the number of those, so JAX cannot differentiate it in reverse.
    """
    total = len(pending)
    size = max(min(size, total), 1)
    (index,) = jnp.nonzero(pending, size=total + size, fill_value=pending.argmax())

    def batch(k: jax.Array, answers: Any) -> Any:
        chosen = lax.dynamic_slice_in_dim(index, k * size, size)
        fresh = function(jax.tree.map(lambda leaf: leaf[chosen], items))
        return jax.tree.map(lambda old, new: old.at[chosen].set(new), answers, fresh)

    return lax.fori_loop(0, -(-pending.sum() // size), batch, answers)


def mend(function: Callable[[Any], Any], items: Any, pending: jax.Array, answers: Any) -> Any:
    """`patch` for a function of one item, in a form that JAX can differentiate."""

    def batch(item: Any) -> Any:
        items, pending, answers = item
        fresh = lax.cond(
            batch_max(pending.any()), lambda: map_items(function, items), lambda: answers
        )
        return jax.tree.map(lambda new, old: jnp.where(pending, new.T, old.T).T, fresh, answers)

    order = jnp.argsort(~pending)
    ordered = jax.tree.map(lambda leaf: leaf[order], (items, pending, answers))
    mended = map_tiles(batch, ordered, max(len(pending) // 1024, 16))
    return jax.tree.map(lambda leaf: leaf.at[order].set(leaf, unique_indices=True), mended)


def map_items(function: Callable[[Any], Any], items: Any) -> Any:
    """`vmap` in tiles, sized from the arrays that `function` makes for one item."""
    batched = jax.vmap(jax.jit(function))  # The jit lets Python run `function` only once.
    if length(items) <= 1:
        return batched(items)
    mark = 999_983  # An axis of this length is the batch.
    marked = jax.tree.map(lambda a: jax.ShapeDtypeStruct((mark, *a.shape[1:]), a.dtype), items)
    program = jax.make_jaxpr(batched)(marked)
    check_size(sum(a.size * a.dtype.itemsize for a in program.out_avals) // mark * length(items))
    shapes = set(_shapes(program))
    each = max([math.prod(s) // mark for s in shapes if mark in s] + [1])
    shared = max([math.prod(s) for s in shapes if mark not in s] + [1])
    # Work that all items share is redone for each tile, so a tile should outweigh it.
    return map_tiles(batched, items, max(tile_size(), 2 * shared) // each)


def vmap_in_tiles(function: Callable[[Any], Any], at_once: Callable[[Any], int]) -> Any:
    """The same function, but under `vmap` it takes only `at_once(item)` items at a time."""
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def _(size: int, batched: Any, items: Any) -> Any:
        items = jax.tree.map(
            lambda leaf, flag: leaf if flag else jnp.broadcast_to(leaf, (size, *jnp.shape(leaf))),
            items,
            batched[0],
        )
        count = at_once(jax.tree.map(lambda leaf: leaf[0], items))
        out = map_tiles(jax.vmap(function), items, count) if count > 1 else lax.map(wrapped, items)
        return out, jax.tree.map(lambda _: True, out)

    return wrapped


def check_size(size: int) -> None:
    if size > MAX_OUTPUT_BYTES:
        raise ValueError(
            f"The output would take {size / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_OUTPUT_BYTES >> 30} GiB. Ask for fewer points or draws at a time."
        )


def _shapes(program: Any) -> Iterator[tuple[int, ...]]:
    """The shape of every array that a jaxpr computes, at any depth."""
    for equation in getattr(program, "eqns", ()):
        yield from (getattr(out.aval, "shape", ()) for out in equation.outvars)
        for inner in jax.tree.leaves(equation.params):
            yield from _shapes(inner)


@jax.custom_batching.custom_vmap
def batch_max(value: jax.Array) -> jax.Array:
    """The identity, but under `vmap` the batch's maximum, so that a branch on it stays one."""
    return value


@batch_max.def_vmap
def _(size: int, batched: Any, value: jax.Array) -> tuple[jax.Array, bool]:
    return batch_max(value.max(0)), False
