"""Maps that hold one tile at a time, in the backward pass too."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcde.engine.modes import usual_modes

MAX_OUTPUT_BYTES = 2**34
SMALLEST_COST = 2048  # Even an item that meets few rows may hold a table.


def tile_size() -> int:
    """Numbers in a tile: what fits a CPU's cache, or what keeps an accelerator busy."""
    return 2**19 if jax.default_backend() == "cpu" else 2**24


def length(tree: Any) -> int:
    return jax.tree.leaves(tree)[0].shape[0]


def split(tree: Any, size: int, mode: str = "edge", **options: Any) -> Any:
    """Pad the leading axis and fold it into equal tiles of at most `size`."""
    total = length(tree)
    count = -(-total // max(size, 1))
    size = -(-total // count)

    def fold(leaf: jax.Array) -> jax.Array:
        padding = [(0, count * size - total)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding, mode, **options).reshape(count, size, *leaf.shape[1:])

    return jax.tree.map(fold, tree)


def map_tiles(function: Callable[[Any], Any], items: Any, size: int, needed: Any = None) -> Any:
    """Apply a function of a batch to `size` items at a time.

    Tiles that lie beyond the first `needed` items are skipped, and answer 1.
    """
    total = length(items)
    if total <= max(size, 1):
        return function(items)
    tiles, function = split(items, size), jax.checkpoint(function, prevent_cse=False)
    if needed is None:
        out = lax.map(function, tiles)
    else:

        def skip(tile: Any) -> Any:
            return jax.tree.map(jnp.ones_like, jax.eval_shape(function, tile))

        starts = jnp.arange(0, total, jax.tree.leaves(tiles)[0].shape[1])
        out = lax.map(lambda t: lax.cond(t[0] < needed, function, skip, t[1]), (starts, tiles))
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:total], out)


def map_items(function: Callable[[Any], Any], items: Any, cost: int, needed: Any = None) -> Any:
    """`vmap` in tiles, for a function that works on `cost` numbers for each item."""
    size = min(tile_size() // max(cost, 1), tile_size() // SMALLEST_COST)
    return map_tiles(jax.vmap(function), items, size, needed)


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


def fall_back(function: Callable[[Any], Any], items: Any, pending: jax.Array, answers: Any) -> Any:
    """`patch` in a form that JAX can differentiate, at the price of a sort."""

    def batch(item: Any) -> Any:
        items, pending, answers = item
        fresh = lax.cond(batch_max(pending.any()), lambda: function(items), lambda: answers)
        return jax.tree.map(lambda new, old: jnp.where(pending, new.T, old.T).T, fresh, answers)

    order = jnp.argsort(~pending)
    ordered = jax.tree.map(lambda leaf: leaf[order], (items, pending, answers))
    mended = map_tiles(batch, ordered, max(len(pending) // 1024, 16))
    return jax.tree.map(lambda leaf: leaf.at[order].set(leaf, unique_indices=True), mended)


def vmap_in_tiles(
    function: Callable[[Any], Any],
    at_once: Callable[[Any], int],
    together: Callable[[Any, int], Any],
) -> Any:
    """The same function. Under `vmap`, `together` takes `at_once(item)` items at a time."""
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    @usual_modes()
    def _(size: int, batched: Any, items: Any) -> Any:
        items = jax.tree.map(
            lambda leaf, flag: leaf if flag else jnp.broadcast_to(leaf, (size, *jnp.shape(leaf))),
            items,
            batched[0],
        )
        count = at_once(jax.tree.map(lambda leaf: leaf[0], items))
        out = together(items, count) if count > 1 else lax.map(wrapped, items)
        return out, jax.tree.map(lambda _: True, out)

    return wrapped


def check_size(size: int) -> None:
    if size > MAX_OUTPUT_BYTES:
        raise ValueError(
            f"The output would take {size / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_OUTPUT_BYTES >> 30} GiB. Ask for fewer points or draws at a time."
        )


@jax.custom_batching.custom_vmap
def batch_max(value: jax.Array) -> jax.Array:
    """The identity, but under `vmap` the batch's maximum, so that a branch on it stays one."""
    return value


@batch_max.def_vmap
def _(size: int, batched: Any, value: jax.Array) -> tuple[jax.Array, bool]:
    return batch_max(value.max(0)), False
