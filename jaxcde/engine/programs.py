"""Compiled programs: few shapes, so that calls share them, and a bound on how many are kept.

A plain call, with nothing traced, pads its rows on the host and trims its answers there. Inside a
transformation the caller's shapes stand as they are.
"""

import collections
import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxcde.engine.arrays import plain, rearranged
from jaxcde.engine.modes import usual_modes
from jaxcde.engine.tiles import length

# A program's memory, and its share of the 65,530 maps that Linux gives a process, follow the lines
# of its text. A default fit has about 9,000, which take 50 MB.
LINES_KEPT = 100_000
TRACED_LINES = 1000  # The charge for a program that a transformation compiles, if any does.
SMALL, LARGE = 2**10, 2**14  # Rows.
COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}  # Up to twice as fast, with AVX-512.
# On few rows these compile a quarter faster and run no slower.
FOR_FEW_ROWS = {
    "xla_backend_optimization_level": 1,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}

_kept: collections.OrderedDict[Any, tuple[Callable[..., Any], int]] = collections.OrderedDict()
_lock = threading.Lock()


def program(*static: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jit`, which forgets the programs that have gone unused the longest."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        @usual_modes()
        def call(*arguments: Any) -> Any:
            leaves, tree = jax.tree.flatten([a for k, a in enumerate(arguments) if k not in static])
            shapes = tuple((getattr(a, "shape", ()), getattr(a, "dtype", None)) for a in leaves)
            outermost = plain(leaves)  # Only such a `jit` takes options.
            key = function, outermost, tuple(arguments[k] for k in static), tree, shapes
            if (entry := _kept.get(key)) is None:
                # JAX keeps a program while its function lives, so each gets one of its own.
                own = functools.wraps(function)(lambda *arguments: function(*arguments))
                options = _options(shapes) if outermost else None
                jitted = jax.jit(own, static_argnums=static, compiler_options=options)
                lines = jitted.lower(*arguments).as_text().count("\n") if outermost else 0
                entry = jitted, lines or TRACED_LINES
            _keep(key, entry)
            return entry[0](*arguments)

        return call

    return decorate


def _options(shapes: Any) -> dict[str, Any]:
    few = all(max(shape, default=0) <= SMALL for shape, _ in shapes)
    on_cpu = jax.default_backend() == "cpu"
    return COMPILER_OPTIONS | (FOR_FEW_ROWS if few and on_cpu else {})


def _keep(key: Any, entry: tuple[Callable[..., Any], int]) -> None:
    with _lock:
        fresh = _kept.pop(key, None) is None
        while fresh and _kept and entry[1] + sum(n for _, n in _kept.values()) > LINES_KEPT:
            _kept.popitem(last=False)
        _kept[key] = entry


def rounded_up(count: int, sizes: int, step: int) -> int:
    """To one of so many `sizes` between two powers of two, and to a multiple of `step`."""
    step = max(step, 2 ** (count - 1).bit_length() // (2 * sizes))
    return -(-count // step) * step


def padded_size(rows: int, coarse: bool = False) -> int:
    """`coarse` suits a program that is slow to compile, and whose time is linear in the rows."""
    if coarse and rows <= LARGE:
        return rounded_up(rows, 2 if rows <= 2 * SMALL else 4, 64)
    return rounded_up(rows, 8 if rows <= LARGE else 16, 32)


def padded_count(points: int) -> int:
    return (
        points
        if points <= 2
        else rounded_up(points, 4 if points <= LARGE else 16, 4 if points <= 4 else 8)
    )


def padded(tree: Any, axis: int = 0) -> Any:
    """In a plain call, the last item repeats up to a `padded_count`."""

    def pad(leaf: Any) -> Any:
        count = leaf.shape[axis]
        return leaf.take(np.arange(padded_count(count)), axis, mode="clip")

    return rearranged(pad, tree) if plain(tree) else tree


def over_items(function: Callable[[Any], Any], items: Any) -> Any:
    """`function` of a padded batch of items, with the answers for the padding dropped."""
    count = length(items)
    return rearranged(lambda leaf: leaf[:count], function(padded(items)))
